"""The architectures by ``model_type``, and what transformers assumes where a file is silent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from crosswire_llama.architectures import families
from crosswire_llama.architectures.config import Config
from crosswire_llama.architectures.settings import Settings
from crosswire_llama.checkpoint import ModelError

_SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "max_position_embeddings",
)
_USUAL = {"rms_norm_eps": 1e-6, "rope_theta": 10_000, "hidden_act": "silu"}


@dataclass(frozen=True)
class ModelType:
    """``gguf`` is the architecture's name in GGUF files, and ``sizes`` are the usual `_SIZES`."""

    describe: Callable[[Settings], Config]
    gguf: str
    sizes: tuple[int | None, ...]
    others: Mapping[str, Any] = field(default_factory=dict)
    norms_from_zero: bool = False
    """A norm's weights are stored as their difference from 1."""

    def config(self, values: Mapping[str, Any]) -> Config:
        usual = {**_USUAL, **dict(zip(_SIZES, self.sizes, strict=True)), **self.others}
        given = {k: v for k, v in values.items() if v is not None or k != "rope_parameters"}
        return self.describe(Settings(usual | given))


def _experts(count: int, chosen: int, hidden: int | None = None, shared: int = 0) -> dict[str, Any]:
    """Qwen's settings, which give an expert's width, have another name for the count."""
    if hidden is None:
        return {"num_local_experts": count, "num_experts_per_tok": chosen}
    widths = {"moe_intermediate_size": hidden, "shared_expert_intermediate_size": shared}
    return {"num_experts": count, "num_experts_per_tok": chosen, **widths}


def _yarn(factor: int, original: int, **others: Any) -> dict[str, Any]:
    stretch = {"factor": factor, "original_max_position_embeddings": original}
    return {"rope_parameters": {"rope_type": "yarn", **stretch, **others}}


_LLAMA = 32_000, 4096, 11_008, 32, 32, None, None, 2048
_MISTRAL = 32_000, 4096, 14_336, 32, 32, 8, None, 131_072
_FINE_EPS = {"rms_norm_eps": 1e-5}
_QWEN = {"sliding_window": 4096, "max_window_layers": 28}
_QWEN_2_VL = {"rope_theta": 1e6} | _FINE_EPS | _QWEN
_QWEN_3_5 = {
    "partial_rotary_factor": 0.25,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}
_GEMMA = {"hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True, "rope_theta": 1e6}
_GEMMA_4_ROPE = {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}

MODEL_TYPES = {
    "llama": ModelType(families.llama, "llama", _LLAMA),
    "mistral": ModelType(families.mistral, "llama", _MISTRAL, {"sliding_window": 4096}),
    "ministral3": ModelType(
        families.mistral,
        "llama",
        (131_072, 4096, 14_336, 34, 32, 8, 128, 262_144),
        _FINE_EPS
        | _yarn(16, 16_384, rope_theta=1e6, mscale=1, mscale_all_dim=1, llama_4_scaling_beta=0.1),
    ),
    "mixtral": ModelType(
        families.mistral, "llama", _MISTRAL, {"rope_theta": 1e6} | _FINE_EPS | _experts(8, 2)
    ),
    "phi3": ModelType(
        families.mistral,
        "phi3",
        (32_064, 3072, 8192, 32, 32, None, None, 4096),
        {"original_max_position_embeddings": 4096} | _FINE_EPS,
    ),
    "granite": ModelType(families.granite, "granite", _LLAMA),
    "granitemoe": ModelType(families.granite, "granitemoe", _LLAMA, _experts(8, 2)),
    "qwen2": ModelType(
        families.qwen_2, "qwen2", (151_936, 4096, 22_016, 32, 32, 32, None, 32_768), _QWEN
    ),
    "qwen2_moe": ModelType(
        families.qwen_2_mixture,
        "qwen2moe",
        (151_936, 2048, 5632, 24, 16, 16, None, 32_768),
        {"qkv_bias": True} | _QWEN | _experts(60, 4, 1408, 5632),
    ),
    "qwen3": ModelType(
        families.qwen_3, "qwen3", (151_936, 4096, 22_016, 32, 32, 32, 128, 32_768), _QWEN
    ),
    "qwen3_moe": ModelType(
        families.qwen_3_mixture,
        "qwen3moe",
        (151_936, 2048, 6144, 24, 32, 4, None, 32_768),
        _QWEN | _experts(128, 8, 768),
    ),
    "qwen3_5_text": ModelType(
        families.qwen_3_5,
        "qwen35",
        (248_320, 4096, 12_288, 32, 16, 4, 256, 32_768),
        _QWEN_3_5,
        norms_from_zero=True,
    ),
    "qwen3_5_moe_text": ModelType(
        families.qwen_3_5,
        "qwen35moe",
        (248_320, 2048, None, 40, 16, 2, 256, 32_768),
        _QWEN_3_5 | _experts(256, 8, 512, 512),
        norms_from_zero=True,
    ),
    "gemma3_text": ModelType(
        families.gemma_3,
        "gemma3",
        (262_208, 2304, 9216, 26, 8, 4, 256, 131_072),
        _GEMMA | {"sliding_window": 4096, "query_pre_attn_scalar": 256},
        norms_from_zero=True,
    ),
    "gemma4_text": ModelType(
        families.gemma_4,
        "gemma4",
        (262_144, 2304, 9216, 30, 8, 4, 256, 131_072),
        _GEMMA
        | {"sliding_window": 512, "hidden_size_per_layer_input": 256}
        | {"rope_parameters": _GEMMA_4_ROPE},
    ),
    "gpt_oss": ModelType(
        families.gpt_oss,
        "gpt-oss",
        (201_088, 2880, 2880, 36, 64, 8, 64, 131_072),
        {"rope_theta": 150_000, "sliding_window": 128, "attention_bias": True}
        | _FINE_EPS
        | _experts(128, 4)
        | _yarn(32, 4096, truncate=False),
    ),
}
MODEL_TYPES |= {
    "qwen2_vl_text": replace(MODEL_TYPES["qwen2"], others=_QWEN_2_VL),
    "qwen2_5_vl_text": replace(MODEL_TYPES["qwen2"], others=_QWEN_2_VL),
    "qwen3_vl_text": replace(MODEL_TYPES["qwen3"], others={"rope_theta": 500_000}),
    "qwen3_vl_moe_text": replace(
        MODEL_TYPES["qwen3_moe"],
        others={"rope_theta": 500_000, "norm_topk_prob": True} | _experts(60, 4, 1408),
    ),
    "gemma4_unified_text": replace(
        MODEL_TYPES["gemma4_text"],
        others=_GEMMA | {"sliding_window": 1024, "rope_parameters": _GEMMA_4_ROPE},
    ),
}
_TEXT_TYPES = {"mistral3": "mistral"} | {
    name.removesuffix("_text"): name for name in MODEL_TYPES if name.endswith("_text")
}
"""Models that see or hear too, and the usual type of the language model within."""


def language_model(values: Mapping[str, Any]) -> tuple[ModelType, dict[str, Any]]:
    """The type and the settings of the language model that a ``config.json`` describes."""
    whole, text = Settings(values), dict(values)
    kind = whole.of_kind("model_type", str)
    if kind in _TEXT_TYPES:
        text |= {"model_type": _TEXT_TYPES[kind]} | whole.of_kind("text_config", dict)
        # Either level may tie the output. A stored output that differs from the embeddings wins.
        if values.get("tie_word_embeddings", kind == "mistral3") is True:
            text["tie_word_embeddings"] = True
        kind = Settings(text).of_kind("model_type", str)
    if kind not in MODEL_TYPES:
        known = ", ".join(sorted(n for n in MODEL_TYPES | _TEXT_TYPES if not n.endswith("_text")))
        raise ModelError(f"the architecture {kind!r} is not supported, only {known}")
    return MODEL_TYPES[kind], text
