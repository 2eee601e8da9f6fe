"""Writes a tiny model as GGUF, with the fields, names and orders of llama.cpp's converter."""

import gguf
import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

SIZES = {
    "block_count": 2,
    "context_length": 128,
    "embedding_length": 64,
    "feed_forward_length": 96,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "rope.freq_base": 10_000.0,
}
COARSE = {"attention.layer_norm_rms_epsilon": 1e-5}
WIDE = {"attention.key_length": 32}
WINDOW = {"attention.sliding_window": 24}
STRETCHED = {"rope.freq_base": 100.0, "rope.scaling.original_context_length": 32}
YARN = STRETCHED | {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
EXPERTS = {"expert_count": 4, "expert_used_count": 2}
NARROW_EXPERTS = EXPERTS | {"expert_feed_forward_length": 32}
SHARED = NARROW_EXPERTS | {"expert_shared_feed_forward_length": 64}
GRANITE = {
    "attention.scale": 0.4,
    "embedding_scale": 3.0,
    "residual_scale": 0.5,
    "logit_scale": 2.0,
}
QWEN_3_5 = WIDE | {
    "rope.freq_base": 100.0,
    "rope.dimension_count": 8,
    "ssm.conv_kernel": 4,
    "ssm.state_size": 4,
    "ssm.group_count": 2,
    "ssm.time_step_rank": 4,
    "ssm.inner_size": 32,
    "full_attention_interval": 4,
    "attention.recurrent_layers": [True, False],
}
GEMMA_4 = {
    **WIDE,
    **WINDOW,
    "rope.freq_base": 1e6,
    "rope.freq_base_swa": 10_000.0,
    "rope.dimension_count": 32,
    "final_logit_softcapping": 3.0,
    "attention.key_length_swa": 16,
    "attention.sliding_window_pattern": [True, False],
}
FIELDS = {
    "llama": ("llama", {}),
    "ministral": (
        "mistral3",
        {**COARSE, **YARN, "rope.scaling.yarn_beta_fast": 4.0}
        | {"rope.scaling.yarn_log_multiplier": 1.0, "attention.temperature_scale": 0.5},
    ),
    "mixtral": ("llama", COARSE | EXPERTS | {"rope.freq_base": 1e6}),
    "phi3": (
        "phi3",
        {**COARSE, **STRETCHED, **WINDOW}
        | {"rope.dimension_count": 12, "rope.scaling.attn_factor": 1.4**0.5},
    ),
    "granite": ("granite", GRANITE),
    "granite-moe": ("granitemoe", GRANITE | EXPERTS),
    "qwen2": ("qwen2", YARN),
    "qwen2-moe": ("qwen2moe", SHARED),
    "qwen3": ("qwen3", WIDE),
    "qwen3-moe": ("qwen3moe", WIDE | NARROW_EXPERTS),
    "qwen3.5": ("qwen35", QWEN_3_5),
    "qwen3.5-moe": ("qwen35moe", QWEN_3_5 | SHARED),
    "gemma3": (
        "gemma3",
        {**WIDE, **WINDOW, "block_count": 6, "rope.freq_base": 1000.0, "rope.freq_base_swa": 100.0}
        | {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0},
    ),
    "gemma4": (
        "gemma4",
        GEMMA_4
        | {"block_count": 4, "attention.sliding_window_pattern": [True, False] * 2}
        | {"attention.shared_kv_layers": 2, "embedding_length_per_layer_input": 32}
        | {"feed_forward_length": [96, 96, 192, 192]},
    ),
    "gemma4-moe": ("gemma4", GEMMA_4 | NARROW_EXPERTS | {"attention.head_count_kv": [2, 1]}),
    "gpt-oss": (
        "gpt-oss",
        {**COARSE, **YARN, **WINDOW, **EXPERTS, "rope.scaling.yarn_truncate": False},
    ),
}
"""The architecture and the fields of each model."""
TOKENIZER = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": [*sorted(ByteLevel.alphabet()), "<s>", "</s>", "th"],
    "tokenizer.ggml.merges": ["t h"],
}


def _join(layer, name, *parts, axis=-2):
    if parts[0] in layer:
        layer[name] = np.concatenate([layer.pop(part) for part in parts], axis)


def _value_heads_in_turn(x, axis=0, first=0):
    """From two runs of two heads, which begin at an index."""
    before, heads = np.split(np.moveaxis(x, axis, 0), [first])
    turned = heads.reshape(2, 2, -1, *heads.shape[1:]).swapaxes(0, 1).reshape(heads.shape)
    return np.moveaxis(np.concatenate([before, turned]), 0, axis)


def _as_converted(architecture, layer):
    if architecture in ("llama", "mistral3", "granite", "granitemoe"):
        for name in layer.keys() & {"attn_q", "attn_k", "attn_q.bias", "attn_k.bias"}:
            x = layer[name]
            layer[name] = x.reshape(-1, 2, 8, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
    if architecture == "phi3":
        _join(layer, "attn_qkv", "attn_q", "attn_k", "attn_v")
        _join(layer, "ffn_up", "ffn_gate", "ffn_up")
    if architecture == "gemma4":
        _join(layer, "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
    if architecture in ("gpt-oss", "qwen35", "qwen35moe"):
        layer["post_attention_norm"] = layer.pop("ffn_norm")
    if "ssm_a" in layer:
        for name in ("attn_gate", "ssm_a", "ssm_dt.bias", "ssm_alpha", "ssm_beta"):
            layer[name] = _value_heads_in_turn(layer[name])
        for name in ("attn_qkv", "ssm_conv1d"):
            layer[name] = _value_heads_in_turn(layer[name], first=16)
        layer["ssm_out"] = _value_heads_in_turn(layer["ssm_out"], axis=1)
        if architecture == "qwen35":
            _join(layer, "attn_qkv_gate", "attn_qkv", "attn_gate")
            _join(layer, "ssm_beta_alpha", "ssm_beta", "ssm_alpha")
    elif "attn_gate" in layer:
        heads = [layer.pop(name).reshape(4, 32, 64) for name in ("attn_q", "attn_gate")]
        layer["attn_q"] = np.concatenate(heads, axis=1).reshape(-1, 64)
    return layer


def converted(name, checkpoint):
    """The fields and the tensors of a model's file, from the checkpoint of its folder."""
    architecture, fields = FIELDS[name]
    values = {key: tensor.values() for key, tensor in checkpoint.tensors.items()}
    tensors = {key: x for key, x in values.items() if not key.startswith("blk.")}
    for prefix in (f"blk.{index}." for index in range(checkpoint.config.layers)):
        layer = {k.removeprefix(prefix): x for k, x in values.items() if k.startswith(prefix)}
        tensors |= {prefix + k: x for k, x in _as_converted(architecture, layer).items()}
    if architecture == "gemma4":
        tensors["rope_freqs"] = np.float32([1] * 4 + [1e30] * 12)
    if architecture == "phi3":
        tensors["rope_factors_short"] = np.linspace(1, 1.5, 6, dtype=np.float32)
        tensors["rope_factors_long"] = np.linspace(1, 6, 6, dtype=np.float32)
    bare = ".bias", ".scale", ".ssm_a"
    return (
        {f"{architecture}.{key}": value for key, value in (SIZES | fields).items()},
        {key if key.endswith(bare) else f"{key}.weight": x for key, x in tensors.items()},
    )


def write_gguf(path, fields, tensors, **options):
    """Tensors of bytes are taken to be MXFP4."""
    writer = gguf.GGUFWriter(path, next(iter(fields)).partition(".")[0], **options)
    for key, value in (fields | TOKENIZER).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for key, x in tensors.items():
        packed = gguf.GGMLQuantizationType.MXFP4 if x.dtype == np.uint8 else None
        writer.add_tensor(key, np.ascontiguousarray(x), raw_dtype=packed)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
