"""The rotary embedding's frequencies, and the ways to stretch them over a longer context."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from crosswire_llama.architectures.config import Rope
from crosswire_llama.architectures.settings import Settings
from crosswire_llama.checkpoint import HostArray, ModelError

_ORIGINAL = "original_max_position_embeddings"


def plain_frequencies(base: float, width: int) -> HostArray:
    """The angle of each pair for one position, before any scaling."""
    return base ** -(np.arange(0, width, 2) / width)


def parameters_of(settings: Settings) -> Mapping[str, Any]:
    """They have an older name and a newer one."""
    return settings.of_kind("rope_scaling", dict) or settings.of_kind("rope_parameters", dict)


def rope_of(settings: Settings, parameters: Mapping[str, Any], head_width: int) -> Rope:
    """What ``parameters`` leave out may stand among the ``settings``."""
    rope = settings | parameters
    original = settings.count(_ORIGINAL) or rope.count(_ORIGINAL)
    rope |= {_ORIGINAL: original or rope.size("max_position_embeddings")}
    kind = parameters.get("rope_type", parameters.get("type", "default"))
    if not isinstance(kind, str) or kind not in _SCALINGS:
        raise ModelError(f"the rope scaling {kind!r} is not supported")
    share = 1 if kind == "proportional" else rope.number("partial_rotary_factor", 1)
    width = rope.count("rotary_dim") or int(head_width * share)
    if width % 2 or not 0 < width <= head_width:
        raise ModelError(
            f"a rotary embedding cannot turn {width} of {head_width} elements in pairs"
        )
    frequencies = plain_frequencies(rope.number("rope_theta"), width)
    if "rope_freqs" in parameters:  # A GGUF file holds some scalings as these divisors.
        frequencies = _divided(frequencies, rope, "rope_freqs")
    return _SCALINGS[kind](frequencies, rope)


def _divided(frequencies: HostArray, rope: Settings, name: str) -> HostArray:
    divisors = rope.of_kind(name, list)
    if len(divisors) != frequencies.size:
        raise rope.refusal(name, f"{frequencies.size} positive numbers")
    return frequencies / [Settings({name: each}).number(name) for each in divisors]


def _unscaled(frequencies: HostArray, rope: Settings) -> Rope:
    return Rope(tuple(frequencies))


def _linear(frequencies: HostArray, rope: Settings) -> Rope:
    return Rope(tuple(frequencies / rope.number("factor")))


def _proportional(frequencies: HostArray, rope: Settings) -> Rope:
    """Only the fastest pairs turn."""
    turning = int(rope.number("partial_rotary_factor", 1) * frequencies.size)
    turns = np.arange(frequencies.size) < turning
    return Rope(tuple(frequencies * turns / rope.number("factor", 1)))


def _llama_3(frequencies: HostArray, rope: Settings) -> Rope:
    """Pairs that turned often within the original context keep their speed. Others are slowed."""
    turns = frequencies * rope.size(_ORIGINAL) / (2 * np.pi)
    bounds = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    return Rope(tuple(frequencies * np.interp(turns, bounds, (1 / rope.number("factor"), 1))))


def _stretch(rope: Settings) -> float:
    return rope.number("factor", rope.size("max_position_embeddings") / rope.size(_ORIGINAL))


def _yarn(frequencies: HostArray, rope: Settings) -> Rope:
    """As `_llama_3`, with a ramp over the pairs' indices, and with larger queries and keys."""
    pairs, original, factor = frequencies.size, rope.size(_ORIGINAL), _stretch(rope)
    if (base := rope.number("rope_theta")) <= 1:
        raise rope.refusal("rope_theta", "above 1")

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(original / (2 * math.pi * times), base)

    def growth(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    low = pair_that_turns(rope.amount("beta_fast") or 32)
    high = pair_that_turns(rope.amount("beta_slow") or 1)
    if rope.values.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * pairs - 1)
    slowed = np.clip((np.arange(pairs) - low) / (high - low or 1e-3), 0, 1)
    above, below = rope.amount("mscale"), rope.amount("mscale_all_dim")
    magnitude = growth(above) / growth(below) if above and below else growth(1)
    return Rope(
        tuple(frequencies * (1 - slowed + slowed / factor)),
        rope.number("attention_factor", magnitude),
        short_context=original,
        query_growth=rope.amount("llama_4_scaling_beta"),
    )


def _long_rope(frequencies: HostArray, rope: Settings) -> Rope:
    """Each pair has a divisor for short contexts, and one for long ones."""
    original = rope.size(_ORIGINAL)
    magnitude = math.sqrt(1 + math.log(max(_stretch(rope), 1), max(original, 2)))
    return Rope(
        tuple(_divided(frequencies, rope, "short_factor")),
        rope.number("attention_factor", magnitude),
        tuple(_divided(frequencies, rope, "long_factor")),
        original,
    )


_SCALINGS: dict[str, Callable[[HostArray, Settings], Rope]] = {
    "default": _unscaled,
    "dynamic": _unscaled,  # It sets in only beyond the model's context.
    "mrope": _unscaled,  # Its three axes of position are equal in text.
    "linear": _linear,
    "proportional": _proportional,
    "llama3": _llama_3,
    "yarn": _yarn,
    "longrope": _long_rope,
    "su": _long_rope,
}
