"""A tiny model of each architecture, which the transformers library makes, saves and runs."""

import json

import numpy as np

import crosswire as cw
from crosswire_llama import sources
from crosswire_llama.batch import Batch, CacheSize, Chunk
from crosswire_llama.network import Network

TOKENS = np.random.default_rng(0).integers(3, 256, 80).tolist()
"""More than a page, and than every window and original context below."""
CACHE = CacheSize(pages=7, state_rows=4)
SIZES = {
    "vocab_size": 259,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "pad_token_id": 0,
    "bos_token_id": 256,
    "eos_token_id": 257,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED_EXPERT = {"shared_expert_intermediate_size": 64}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 24, "max_window_layers": 1}
GRANITE = {
    "attention_multiplier": 0.4,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
    "tie_word_embeddings": True,
}
QWEN_3_5 = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 8,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]},
}
GEMMA_3 = {
    "num_hidden_layers": 6,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 24,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    },
}
GEMMA_4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 24,
    "final_logit_softcapping": 3.0,
    "layer_types": ["sliding_attention", "full_attention"],
}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
}
MINISTRAL_ROPE = {"llama_4_scaling_beta": 0.5, "mscale": 1.0, "mscale_all_dim": 1.0}

MODELS = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", {"sliding_window": 24, "head_dim": 32}),
    "ministral": (
        "ministral3",
        {
            "head_dim": 16,
            "rope_parameters": YARN
            | MINISTRAL_ROPE
            | {"rope_theta": 100.0, "beta_fast": 4.0, "beta_slow": 1.0},
        },
    ),
    "mixtral": ("mixtral", EXPERTS),
    "phi3": (
        "phi3",
        {
            "sliding_window": 24,
            "original_max_position_embeddings": 32,
            "rope_parameters": LONG_ROPE,
        },
    ),
    "granite": ("granite", GRANITE),
    "granite-moe": ("granitemoe", GRANITE | EXPERTS),
    "qwen2": ("qwen2", {"rope_parameters": YARN | {"rope_theta": 100.0}}),
    "qwen2-window": ("qwen2", QWEN_WINDOW),
    "qwen2-moe": ("qwen2_moe", QWEN_EXPERTS | SHARED_EXPERT),
    "qwen2-moe-window": ("qwen2_moe", QWEN_EXPERTS | SHARED_EXPERT | QWEN_WINDOW),
    "qwen3": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "qwen3-moe": ("qwen3_moe", QWEN_EXPERTS | {"head_dim": 32, "norm_topk_prob": True}),
    "qwen3-moe-window": ("qwen3_moe", QWEN_EXPERTS | QWEN_WINDOW | {"mlp_only_layers": [0]}),
    "qwen3.5": ("qwen3_5_text", QWEN_3_5),
    "qwen3.5-moe": ("qwen3_5_moe_text", QWEN_3_5 | QWEN_EXPERTS | SHARED_EXPERT),
    "gemma3": ("gemma3_text", GEMMA_3),
    "gemma4": (
        "gemma4_text",
        GEMMA_4
        | {"num_hidden_layers": 4, "layer_types": GEMMA_4["layer_types"] * 2}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 259},
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA_4
        | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
        | {"num_global_key_value_heads": 1, "enable_moe_block": True}
        | {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
    ),
    "gpt-oss": (
        "gpt_oss",
        EXPERTS
        | {"head_dim": 16, "sliding_window": 24}
        | {"rope_parameters": YARN | {"rope_theta": 100.0, "truncate": False}},
    ),
}
"""The ``model_type`` and the settings of each. GGUF files record no window for Mistral or Qwen."""


def random_model(name, **changes):
    import transformers

    kind, settings = MODELS[name]
    settings = json.loads(json.dumps(SIZES | settings | changes))
    config = transformers.AutoConfig.for_model(kind, **settings)
    return randomised(transformers.AutoModelForCausalLM, config)


def randomised(maker, config):
    """Every weight matters: none is left at 0 or 1, and a product keeps the size of its input."""
    import torch

    model = maker.from_config(config, attn_implementation="eager", experts_implementation="eager")
    torch.manual_seed(0)
    for key, weight in model.state_dict().items():
        if weight.ndim == 1:
            weight.copy_(weight * (weight == 1) + 0.3 * torch.randn_like(weight))
        else:
            # Large enough for gpt-oss's experts to reach their limit.
            gain = 4 if config.model_type == "gpt_oss" and key.endswith("gate_up_proj") else 1
            weight.normal_(0, gain * weight.shape[-1] ** -0.5)
    return model.eval().requires_grad_(False)


def their_logits(model, tokens=TOKENS):
    import torch

    return model(torch.tensor([tokens])).logits[0].numpy()


def read(path, quantize=None):
    return sources.read(str(path), quantize)[0]


def network_of(checkpoint, device, dtype=cw.float32, experts=None):
    layers = device if isinstance(device, list) else [device] * checkpoint.config.layers
    experts = [experts] * len(layers) if experts else layers
    return Network(checkpoint, layers, experts, CACHE, dtype)


def run(network, chunks, shape, wrap=lambda function: function):
    """The logits of each chunk, from one pass in which they are padded to a shape."""

    def step(*arrays):
        x = network.hidden(Batch(*arrays))
        return cw.reshape(network.logits(cw.reshape(x, (-1, x.shape[-1]))), (*shape, -1))

    logits = cw.to_numpy(wrap(step)(*Batch.of(chunks, network.device, shape, 3).arrays()))
    assert np.isfinite(logits).all()
    return [logits[row, : len(chunk.tokens)] for row, chunk in enumerate(chunks)]


def our_logits(network, sizes=((45, 48), (34, 48), (1, 1)), **options):
    """For `TOKENS`, in chunks of some lengths, each with the length that it is padded to."""
    start, logits = 0, []
    for count, padded in sizes:
        chunk = Chunk(TOKENS[start : start + count], start, [5, 2], 1, len(TOKENS))
        logits += run(network, [chunk], (1, padded), **options)
        start += count
    return np.concatenate(logits)
