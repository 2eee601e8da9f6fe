"""Translates the fields of a GGUF file into the settings that the architectures are read from."""

from collections.abc import Callable, Mapping
from typing import Any

from crosswire_llama.architectures import families
from crosswire_llama.architectures.config import Config
from crosswire_llama.architectures.parts import FULL, LINEAR, SLIDING, layers
from crosswire_llama.architectures.settings import Settings
from crosswire_llama.checkpoint import ModelError, Tensor

_FIELDS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "sliding_window": "attention.sliding_window",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "attention_multiplier": "attention.scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "final_logit_softcapping": "final_logit_softcapping",
    "num_kv_shared_layers": "attention.shared_kv_layers",
    "hidden_size_per_layer_input": "embedding_length_per_layer_input",
    "local_head_dim": "attention.key_length_swa",
    "sliding_layers": "attention.sliding_window_pattern",
    "recurrent_layers": "attention.recurrent_layers",
    "full_attention_interval": "full_attention_interval",
    "draft_layers": "nextn_predict_layers",
    "linear_conv_kernel_dim": "ssm.conv_kernel",
    "linear_key_head_dim": "ssm.state_size",
    "linear_num_key_heads": "ssm.group_count",
    "linear_num_value_heads": "ssm.time_step_rank",
    "linear_values": "ssm.inner_size",
    "rope_theta": "rope.freq_base",
    "rope_local_base_freq": "rope.freq_base_swa",
    "rotary_dim": "rope.dimension_count",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
}
_ROPE_FIELDS = (
    ("rope_type", "rope.scaling.type"),
    ("factor", "rope.scale_linear"),
    ("factor", "rope.scaling.factor"),
    ("attention_factor", "rope.scaling.attn_factor"),
    ("attention_factor", "rope.scaling.yarn_attn_factor"),
    ("beta_fast", "rope.scaling.yarn_beta_fast"),
    ("beta_slow", "rope.scaling.yarn_beta_slow"),
    ("truncate", "rope.scaling.yarn_truncate"),
    ("mscale_all_dim", "rope.scaling.yarn_log_multiplier"),
    ("llama_4_scaling_beta", "attention.temperature_scale"),
)
ROPE_TENSORS = {
    "rope_freqs": "rope_freqs",
    "rope_factors_short": "short_factor",
    "rope_factors_long": "long_factor",
}
_BIASES = {"attention_bias": "blk.0.attn_q.bias", "mlp_bias": "blk.0.ffn_down.bias"}
_GEMMA_27B_LAYERS = 62

Tensors = Mapping[str, Tensor]


def config_of(metadata: Mapping[str, Any], tensors: Tensors) -> Config:
    """Some settings have no field, and show only in the tensors that a file has."""
    architecture = str(metadata.get("general.architecture"))
    if architecture not in _ARCHITECTURES:
        known = ", ".join(sorted(_ARCHITECTURES))
        raise ModelError(f"the architecture {architecture!r} is not supported, only {known}")
    names = {name: f"{architecture}.{field}" for name, field in _FIELDS.items()}
    values = {name: metadata[field] for name, field in names.items() if field in metadata}
    values |= {flag: tensor in tensors for flag, tensor in _BIASES.items()}
    values["tie_word_embeddings"] = "output" not in tensors
    values["rope_scaling"] = _rope(metadata, architecture, tensors)
    embeddings = tensors.get("token_embd")
    values["vocab_size"] = embeddings.shape[0] if embeddings else 1
    describe, implied = _ARCHITECTURES[architecture]
    settings = Settings({"rope_theta": 10_000} | values, names)
    return describe(settings | implied(settings, tensors))


def _rope(metadata: Mapping[str, Any], architecture: str, tensors: Tensors) -> dict[str, Any]:
    fields = [(name, f"{architecture}.{field}") for name, field in _ROPE_FIELDS]
    rope = {name: metadata[field] for name, field in fields if field in metadata}
    rope |= {key: tensors[n].values().tolist() for n, key in ROPE_TENSORS.items() if n in tensors}
    kind = "longrope" if "long_factor" in rope else rope.get("rope_type", "linear")
    unscaled = kind == "none" or (kind == "linear" and not rope.get("factor"))
    return {"mscale": 1} | rope | {"rope_type": "default" if unscaled else kind}


def _layer_types(s: Settings, name: str, kind: str) -> dict[str, Any]:
    return {"layer_types": [kind if each else FULL for each in s.of_kind(name, list)]}


def _nothing(s: Settings, tensors: Tensors) -> dict[str, Any]:
    return {}


def _qwen_mixture(s: Settings, tensors: Tensors) -> dict[str, Any]:
    """Older files leave out the widths of the experts."""
    widths = {"moe_intermediate_size": "_exps", "shared_expert_intermediate_size": "_shexp"}
    plain = [index for index in layers(s) if f"blk.{index}.ffn_down" in tensors]
    return {"mlp_only_layers": plain, "qkv_bias": s.flag("attention_bias")} | {
        setting: tensor.shape[-1]
        for setting, suffix in widths.items()
        if (tensor := tensors.get(f"blk.0.ffn_down{suffix}"))
    }


def _qwen_3_mixture(s: Settings, tensors: Tensors) -> dict[str, Any]:
    return _qwen_mixture(s, tensors) | {"norm_topk_prob": True}


def _qwen_3_5(s: Settings, tensors: Tensors) -> dict[str, Any]:
    """The last blocks may be a draft model for speculation, which is not used."""
    count = s.size("num_hidden_layers") - s.count("draft_layers")
    return {
        "num_hidden_layers": count,
        "layer_types": _layer_types(s, "recurrent_layers", LINEAR)["layer_types"][:count],
        "linear_value_head_dim": s.size("linear_values") // s.size("linear_num_value_heads"),
        "tiled_value_heads": True,
    }


def _gemma_3(s: Settings, tensors: Tensors) -> dict[str, Any]:
    """No field has the scale of the queries, in which the largest model differs."""
    largest = s.size("num_hidden_layers") == _GEMMA_27B_LAYERS
    scalar = s.size("hidden_size") // s.size("num_attention_heads") if largest else None
    pattern = s.values.get("sliding_layers") if s.count("sliding_window") else 1
    listed = isinstance(pattern, list)
    return {
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": scalar or s.size("head_dim"),
    } | (
        _layer_types(s, "sliding_layers", SLIDING)
        if listed
        else {"sliding_window_pattern": pattern}
    )


def _gemma_4(s: Settings, tensors: Tensors) -> dict[str, Any]:
    sliding = s.of_kind("sliding_layers", list)
    own = [{"head_dim": s.size("local_head_dim" if each else "head_dim")} for each in sliding]
    for name in ("intermediate_size", "num_key_value_heads"):
        if isinstance(listed := s.values.get(name), list):
            own = [layer | {name: size} for layer, size in zip(own, listed, strict=False)]
    first_full = sliding.index(False) if False in sliding else 0
    return _layer_types(s, "sliding_layers", SLIDING) | {
        "hidden_activation": "gelu_pytorch_tanh",
        "per_layer_config": {str(index): layer for index, layer in enumerate(own)},
        "attention_k_eq_v": f"blk.{first_full}.attn_v" not in tensors,
        "enable_moe_block": s.count("num_local_experts") > 0,
        "rotary_dim": None,
    }


def _gpt_oss(s: Settings, tensors: Tensors) -> dict[str, Any]:
    return {"rope_scaling": {"truncate": False} | s.of_kind("rope_scaling", dict)}


_ARCHITECTURES: dict[
    str, tuple[Callable[[Settings], Config], Callable[[Settings, Tensors], dict[str, Any]]]
] = {
    "llama": (families.mistral, _nothing),
    "mistral3": (families.mistral, _nothing),
    "phi3": (families.mistral, _nothing),
    "granite": (families.granite, _nothing),
    "granitemoe": (families.granite, _nothing),
    "qwen2": (families.qwen_2, _nothing),
    "qwen2vl": (families.qwen_2, _nothing),
    "qwen2moe": (families.qwen_2_mixture, _qwen_mixture),
    "qwen3": (families.qwen_3, _nothing),
    "qwen3vl": (families.qwen_3, _nothing),
    "qwen3vlmoe": (families.qwen_3_mixture, _qwen_3_mixture),
    "qwen3moe": (families.qwen_3_mixture, _qwen_3_mixture),
    "qwen35": (families.qwen_3_5, _qwen_3_5),
    "qwen35moe": (families.qwen_3_5, _qwen_3_5),
    "gemma3": (families.gemma_3, _gemma_3),
    "gemma4": (families.gemma_4, _gemma_4),
    "gpt-oss": (families.gpt_oss, _gpt_oss),
}
"""The function that describes each, and one that gives the settings that its files only imply."""
