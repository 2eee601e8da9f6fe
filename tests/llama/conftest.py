"""A tiny Llama with random weights, as a folder and as GGUF files."""

import json

import numpy as np
import pytest

import crosswire as cw

gguf = pytest.importorskip("gguf")
cli = pytest.importorskip("crosswire_llama.cli")

SETTINGS = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 259,
    "max_position_embeddings": 700,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "eos_token_id": 257,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}
TEMPLATE = (
    "{% for m in messages %}{{ bos_token + m.role + ':' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"
)
LAYER = {
    "input_layernorm": (128,),
    "self_attn.q_proj": (128, 128),
    "self_attn.k_proj": (64, 128),
    "self_attn.v_proj": (64, 128),
    "self_attn.o_proj": (128, 128),
    "post_attention_layernorm": (128,),
    "mlp.gate_proj": (192, 128),
    "mlp.up_proj": (192, 128),
    "mlp.down_proj": (128, 192),
}


def tokens():
    from tokenizers.pre_tokenizers import ByteLevel

    return [*sorted(ByteLevel.alphabet()), "<s>", "</s>", "th"]


def weights():
    shapes = {f"model.layers.{i}.{name}": s for i in range(3) for name, s in LAYER.items()}
    shapes |= {"model.embed_tokens": (259, 128), "model.norm": (128,), "lm_head": (259, 128)}
    rng = np.random.default_rng(0)
    return {
        f"{name}.weight": np.float32(rng.normal(len(shape) == 1, shape[-1] ** -0.5, shape))
        for name, shape in shapes.items()
    }


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    path = tmp_path_factory.mktemp("llama")
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens())}, [("t", "h")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.save(str(path / "tokenizer.json"))
    options = {"chat_template": TEMPLATE, "bos_token": "<s>", "eos_token": {"content": "</s>"}}
    (path / "tokenizer_config.json").write_text(json.dumps(options))
    (path / "config.json").write_text(json.dumps(SETTINGS))
    save_file(weights(), path / "model.safetensors", {"format": "pt"})
    return path


@pytest.fixture
def write_gguf(tmp_path):
    """Writes the same model, with matrices in a format, and with fields or tensors changed."""

    def write(format="F32", architecture="llama", fields=(), **changed):
        path = tmp_path / f"{format}.gguf"
        writer = gguf.GGUFWriter(path, architecture)
        usual = {
            "llama.embedding_length": 128,
            "llama.feed_forward_length": 192,
            "llama.block_count": 3,
            "llama.attention.head_count": 2,
            "llama.attention.head_count_kv": 1,
            "llama.context_length": 700,
            "llama.attention.layer_norm_rms_epsilon": 1e-5,
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.tokens": tokens(),
            "tokenizer.ggml.token_type": [1] * 256 + [3, 3, 1],
            "tokenizer.ggml.merges": ["t h"],
            "tokenizer.ggml.bos_token_id": 256,
            "tokenizer.ggml.eos_token_id": 257,
            "tokenizer.chat_template": TEMPLATE,
        }
        for key, value in {**usual, **dict(fields)}.items():
            if value:
                writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 3)
        tensors = {names.get_name(key, [".weight"]): x for key, x in weights().items()}
        # Llama 3's scaling, as the converter of llama.cpp stores it.
        smooth = np.clip((64 / (2 * np.pi * 10000 ** (np.arange(32) / 32)) - 1) / 3, 0, 1)
        tensors["rope_freqs.weight"] = np.float32(1 / ((1 - smooth) / 8 + smooth))
        for name, x in (tensors | changed).items():
            if "attn_q" in name or "attn_k" in name:
                x = x.reshape(-1, 2, 32, 128).swapaxes(1, 2).reshape(x.shape)
            # As in the usual mixes, the values have more bits.
            chosen = "Q8_0" if format[0] == "Q" and "attn_v" in name else format
            kind = gguf.GGMLQuantizationType[chosen if x.ndim == 2 else "F32"]
            writer.add_tensor(name, gguf.quantize(x, kind), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    return write


@pytest.fixture
def command(capsys):
    """Runs ``crosswire-llama``, and gives its status, output and messages."""

    def run(*words):
        capsys.readouterr()
        return cli.main([*map(str, words)]), *capsys.readouterr()

    return run


@pytest.fixture
def pair():
    """Two unlike devices."""
    return [*cw.devices(), cw.device("reference")][:2]


@pytest.fixture(scope="session")
def logits_of():
    """Feeds one sequence to a new network in chunks, and gives the logits after each token."""
    from crosswire_llama.batch import Batch, CacheSize, Chunk, pages_for
    from crosswire_llama.network import Network

    def logits_of(checkpoint, devices, tokens, cuts=(), dtype=cw.float32):
        pages = range(pages_for(len(tokens)), 0, -1)
        network = Network(checkpoint, devices, devices, CacheSize(len(pages) + 1, 2), dtype)
        step = cw.jit(
            lambda *arrays: network.logits(network.hidden(Batch(*arrays))[0]), static=True
        )
        parts = []
        for start, stop in zip([0, *cuts], [*cuts, len(tokens)], strict=True):
            chunk = Chunk(tokens[start:stop], start, pages, 1)
            batch = Batch.of([chunk], network.device, (1, stop - start), len(pages))
            parts.append(cw.to_numpy(step(*batch.arrays())))
        return np.concatenate(parts)

    return logits_of
