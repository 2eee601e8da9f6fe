"""The ways in which models are stored: with other senses, in parts, packed, or to be quantised."""

import json
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import crosswire as cw
from crosswire_llama import sources
from crosswire_llama.architectures.model_types import MODEL_TYPES
from crosswire_llama.checkpoint import Checkpoint, ModelError, Tensor
from crosswire_llama.weights import quantizing

from .tiny_files import converted, write_gguf
from .tiny_models import MODELS, SIZES, network_of, our_logits, randomised, read, their_logits

REFERENCE = cw.device("reference")
SIGHT = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "depth": 1}
SIGHT |= {"num_attention_heads": 2, "num_heads": 2, "image_size": 28, "patch_size": 14}

pytestmark = pytest.mark.xdist_group("architectures")


def assert_gives(path, right):
    ours = our_logits(network_of(read(path), REFERENCE), [(20, 20)])
    np.testing.assert_allclose(ours, right[:20], rtol=0, atol=3e-4)


@pytest.fixture
def changed(saved, tmp_path):
    """A copy of a model's folder, with other settings, or with a function of its tensors."""

    def copy(name, tensors=dict, **settings):
        path = shutil.copytree(saved(name).folder, tmp_path / name, dirs_exist_ok=True)
        config = json.loads((path / "config.json").read_text()) | settings
        (path / "config.json").write_text(json.dumps(config))
        save_file(tensors(load_file(path / "model.safetensors")), path / "model.safetensors")
        return path

    return copy


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        pytest.param("gemma3", "gemma3", marks=pytest.mark.slow),
        ("mistral3", "mistral"),
        ("qwen3_5_moe", "qwen3.5-moe"),
    ],
)
def test_the_language_model_is_taken_from_one_that_also_sees(save, kind, text):
    transformers = pytest.importorskip("transformers")
    settings = {"model_type": MODELS[text][0]} | SIZES | json.loads(json.dumps(MODELS[text][1]))
    config = transformers.AutoConfig.for_model(kind, text_config=settings, vision_config=SIGHT)
    whole = save(randomised(transformers.AutoModelForImageTextToText, config))
    assert_gives(whole.folder, whole.logits)


def test_an_output_of_its_own_overrules_tied_embeddings_and_a_copy_is_left_out(saved, changed):
    assert_gives(changed("llama", tie_word_embeddings=True), saved("llama").logits)
    path = changed("qwen3", lambda t: t | {"lm_head.weight": t["model.embed_tokens.weight"]})
    assert "output" not in read(path).tensors


def test_older_settings_of_gemma_give_the_same_model(saved, changed):
    rope = {"rope_theta": 1000, "rope_local_base_freq": 100, "rope_parameters": None}
    scaling = {"rope_type": "linear", "factor": 8}
    path = changed("gemma3", **rope, rope_scaling=scaling, layer_types=None)
    assert read(path).config == read(saved("gemma3").folder).config


@pytest.mark.parametrize("kind", sorted({kind for kind, _ in MODELS.values()}))
def test_what_the_settings_leave_out_is_as_in_transformers(kind):
    defaults = pytest.importorskip("transformers").AutoConfig.for_model(kind)
    listed = json.loads(defaults.to_json_string())
    assert MODEL_TYPES[kind].config({}) == MODEL_TYPES[kind].config(listed)


def test_a_gguf_file_in_parts_is_found_from_any_of_them(saved, tmp_path, monkeypatch):
    contents = converted("mixtral", read(saved("mixtral").folder))
    write_gguf(tmp_path / "m.gguf", *contents, split_max_tensors=10)
    first, second, third = sorted(tmp_path.glob("*.gguf"))
    assert_gives(second, saved("mixtral").logits)
    asked = []
    monkeypatch.setattr(sources, "_downloaded", lambda _, *files: asked.extend(files) or tmp_path)
    read(f"owner/tiny/{first.name}")
    assert asked == [first.name, second.name, third.name]
    third.unlink()
    with pytest.raises(ModelError, match=r"m-00003-of-00003\.gguf is missing"):
        read(first)
    with pytest.raises(ModelError, match="one of 3 parts, which must keep the names"):
        read(first.rename(tmp_path / "renamed.gguf"))


def test_a_draft_model_in_the_same_file_is_left_out(saved, tmp_path):
    fields, tensors = converted("qwen3.5", read(saved("qwen3.5").folder))
    fields |= {"qwen35.block_count": 3, "qwen35.nextn_predict_layers": 1}
    fields["qwen35.attention.recurrent_layers"] = [True, False, False]
    tensors["blk.2.nextn.enorm.weight"] = np.ones(64, np.float32)
    assert_gives(write_gguf(tmp_path / "m.gguf", fields, tensors), saved("qwen3.5").logits)


def test_experts_in_mxfp4_stay_packed_from_both_kinds_of_file(saved, changed, tmp_path):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    unpack = pytest.importorskip("transformers.integrations.mxfp4").convert_moe_packed_tensors
    floats = {}

    def packed(tensors):
        for key in [key for key in tensors if key.endswith("_proj")]:
            experts, inputs, outputs = tensors.pop(key).shape
            shape = experts, outputs, inputs // 32
            codes = tensors[f"{key}_blocks"] = rng.integers(0, 256, (*shape, 16), np.uint8)
            scales = tensors[f"{key}_scales"] = rng.integers(121, 125, shape, np.uint8)
            floats[key] = unpack(torch.tensor(codes), torch.tensor(scales), dtype=torch.float32)
        return tensors

    path = changed("gpt-oss", packed, quantization_config={"quant_method": "mxfp4"})
    model = type(saved("gpt-oss").model).from_pretrained(saved("gpt-oss").folder)
    model.requires_grad_(False).load_state_dict(floats, strict=False)
    for each in (path, write_gguf(tmp_path / "m.gguf", *converted("gpt-oss", read(path)))):
        assert read(each).tensors["blk.1.ffn_up_exps"].format == "MXFP4"
        assert_gives(each, their_logits(model))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mixtral", {"num_experts_per_tok": 5}, "cannot take 5 of the model's 4 experts"),
        ("mixtral", {"num_local_experts": 3}, r"has shape \(4, 96, 64\), but the sizes give \(3,"),
        ("qwen3", {"quantization_config": {"quant_method": "awq"}}, "quantised by 'awq'"),
        ("qwen3.5", {"layer_types": ["mamba"] * 2}, "layer_types must be 'linear_attention' or"),
        ("gemma3", {"use_bidirectional_attention": True}, "cannot continue a text"),
        ("gemma4", {"num_kv_shared_layers": 3}, "few enough to leave a layer of each kind"),
        ("phi3", {"head_dim": 8}, "short_factor must be 3 positive numbers"),
    ],
)
def test_settings_that_cannot_be_run_are_refused_by_name(changed, name, settings, message):
    with pytest.raises(ModelError, match=message):
        read(changed(name, **settings))


@pytest.mark.parametrize("name", ["qwen3.5-moe", "gemma4", "gpt-oss", "phi3"])
def test_no_value_of_the_wrong_kind_gives_another_error(saved, name):
    settings = json.loads((saved(name).folder / "config.json").read_text())
    for key in settings:
        for value in ("1", [[1]], {"0": 1}, np.nan, -1, 0, None):
            try:
                config = MODEL_TYPES[MODELS[name][0]].config(settings | {key: value})
            except ModelError:
                continue
            assert all(type(n) is int and n > 0 for _, shape in config.shapes() for n in shape)


def test_a_missing_expert_is_named(changed):
    path = changed("mixtral", lambda t: {k: x for k, x in t.items() if "experts.1.w2" not in k})
    with pytest.raises(ModelError, match=r"some experts of .*w2\.weight are missing"):
        read(path)


@pytest.mark.parametrize("name", ["qwen2-moe", pytest.param("gemma4", marks=pytest.mark.slow)])
def test_quantising_at_load_keeps_the_logits_close(saved, name, monkeypatch):
    monkeypatch.setattr(quantizing, "MOST_AT_ONCE", 8192)
    checkpoint, right = read(saved(name).folder, "q8_0"), saved(name).logits
    network = network_of(checkpoint, cw.devices()[0])
    assert network.embedding.format == "Q8_0"
    errors = np.linalg.norm(our_logits(network, [(80, 80)], wrap=cw.jit) - right, axis=1)
    assert 1e-4 < np.median(errors / np.linalg.norm(right, axis=1)) < 0.1


def test_sensitive_tensors_and_narrow_rows_get_the_finer_formats_of_llama_cpp():
    sizes = {"hidden_size": 256, "intermediate_size": 96, "num_attention_heads": 2}
    config = MODEL_TYPES["granitemoe"].config(sizes | {"num_local_experts": 4})
    floats = {name: Tensor("BF16", shape, None) for name, shape in config.shapes()}
    tensors = quantizing.quantized(Checkpoint(config, floats), "Q4_K").tensors
    finer = [i for i in range(32) if tensors[f"blk.{i}.attn_v"].format == "Q6_K"]
    assert finer == [0, 1, 2, 3, 6, 9, 12, 15, 18, 21, 24, 27, 28, 29, 30, 31]
    formats = {
        "token_embd": "Q4_K",
        "output": "Q6_K",
        "blk.0.ffn_up_exps": "Q4_K",
        "blk.0.ffn_down_exps": "Q8_0",
        "blk.4.ffn_down_exps": "Q5_0",
        "blk.0.ffn_gate_inp": "BF16",
        "blk.0.attn_norm": "BF16",
    }
    assert {name: tensors[name].format for name in formats} == formats
    assert tensors["output"].nbytes == 32_000 * gguf.GGML_QUANT_SIZES[14][1]


def test_a_model_that_is_yet_to_be_downloaded_is_quantised_too(saved, monkeypatch):
    monkeypatch.setattr(sources, "_downloaded", lambda *_: saved("mixtral").folder)
    promised = read("owner/tiny", "Q4_K_M")
    formats = [{n: t.format for n, t in c.tensors.items()} for c in (promised, promised.download())]
    assert formats[0] == formats[1] and formats[0]["blk.0.attn_q"] == "Q5_0"


def test_what_cannot_be_quantised_is_named(saved, changed):
    with pytest.raises(ModelError, match="cannot quantise to 'Q9': choose from"):
        read(saved("llama").folder, "Q9")
    path = changed("llama", lambda t: t | {"lm_head.weight": t["lm_head.weight"] * np.nan})
    with pytest.raises(ModelError, match="weights are damaged"):
        network_of(read(path, "Q8_0"), cw.devices()[0])
