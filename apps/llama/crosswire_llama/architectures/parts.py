"""Reads the settings that architectures have in common."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from crosswire_llama.architectures.config import Attention, Block, Config, Mixture
from crosswire_llama.architectures.rope import parameters_of, rope_of
from crosswire_llama.architectures.settings import Settings
from crosswire_llama.checkpoint import ModelError

MOST_LAYERS = 4096
WIDEST_HEAD = 1 << 16
"""Both are far beyond any model. The settings are read before any tensor confirms them."""
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
_ACTIVATIONS = "silu", "gelu_pytorch_tanh"


def layers(s: Settings) -> range:
    if (count := s.size("num_hidden_layers")) > MOST_LAYERS:
        raise ModelError(f"the model claims {count} layers, and no model has so many")
    return range(count)


def layers_of_kind(s: Settings, kind: str, usual: Callable[[int], bool]) -> list[bool]:
    """Which layers have this kind of attention, rather than full attention."""
    listed = s.of_kind("layer_types", list)
    if not listed:
        return [usual(index) for index in layers(s)]
    if len(listed) != len(layers(s)) or not all(each in (kind, FULL) for each in listed):
        raise s.refusal("layer_types", f"{kind!r} or {FULL!r} for each layer")
    return [each == kind for each in listed]


def attention(s: Settings, rope: Mapping[str, Any] | None = None, **features: Any) -> Attention:
    """``rope`` takes the place of the model's own parameters of the rotary embedding."""
    heads = s.size("num_attention_heads")
    kv_heads = s.size("num_key_value_heads", heads)
    width = s.size("head_dim", s.size("hidden_size") // heads)
    if heads % kv_heads or width > WIDEST_HEAD:
        raise ModelError(f"no model has {heads} heads of width {width} over {kv_heads} key heads")
    biases = dict.fromkeys(["biased", "biased_output"], s.flag("attention_bias"))
    turning = rope_of(s, parameters_of(s) if rope is None else rope, width)
    return Attention(heads, kv_heads, width, turning, **biases | features)


def dense(s: Settings) -> dict[str, Any]:
    """The fields of a block with one feed-forward network."""
    return {"hidden": s.size("intermediate_size"), "biased": s.flag("mlp_bias")}


def mixture(s: Settings, hidden: str, **features: Any) -> Mixture:
    """``hidden`` names the setting that has an expert's width."""
    experts = s.count("num_local_experts") or s.size("num_experts")
    chosen = s.count("top_k_experts") or s.size("num_experts_per_tok")
    if chosen > experts:
        raise ModelError(f"a token cannot take {chosen} of the model's {experts} experts")
    return Mixture(experts, chosen, s.size(hidden), **features)


def model(s: Settings, blocks: Iterable[Block], **features: Any) -> Config:
    activation = s.of_kind("hidden_activation", str) or s.of_kind("hidden_act", str) or "silu"
    if activation not in _ACTIVATIONS:
        known = " and ".join(_ACTIVATIONS)
        raise ModelError(f"the activation {activation!r} is not supported, only {known}")
    return Config(
        width=s.size("hidden_size"),
        vocabulary=s.size("vocab_size"),
        context=s.size("max_position_embeddings"),
        blocks=tuple(blocks),
        eps=s.number("rms_norm_eps"),
        tied=s.flag("tie_word_embeddings"),
        activation=activation,
        **features,
    )
