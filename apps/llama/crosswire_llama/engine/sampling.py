"""Picks a token for each row of a batch, on the device, with each row's own settings.

A token is drawn as the largest of the logits plus Gumbel noise times the temperature.
The noise is a hash of the request's seed, the position and the token, so it depends on nothing else
in the batch. Logits that differ by rounding then seldom change the token, as they would with a
cumulative distribution.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import crosswire as cw
from crosswire_llama.checkpoint import HostArray
from crosswire_llama.requests import MOST_ALTERNATIVES, Sampling

COLDEST, HOTTEST = 1e-30, 1e30
"""Temperatures are kept between these, so that they are finite and above 0 in float32."""
NO_TOKEN = -1
"""Picked where the logits are not finite. As an index it is in range, so steps may run ahead."""
FEW_CANDIDATES = 128
"""Where no row's top-k is larger, only so many logits of each row are sorted."""
FEWEST_SHIFTS = 256
"""The list of biases and penalties is padded to this times a power of four, for few traces."""


class Draw(NamedTuple):
    """What decides the next token of one sequence, besides its logits."""

    sampling: Sampling
    key: tuple[int, int]
    """Two 32-bit words that follow from the seed."""
    position: int
    shifts: Mapping[int, float]
    """What is added to some tokens' logits."""
    allowed: HostArray | None
    """The bit mask of a `Constraint`."""


@dataclass(frozen=True)
class Sampler:
    """The stages that some row of a batch needs. The others leave such a row as it is."""

    draws: bool = False
    candidates: int = 0
    """The logits of each row that are sorted for top-k and top-p."""
    shifts: int = 0
    """The length of the list of biases and penalties."""
    masks: bool = False
    scores: bool = False

    @classmethod
    def of(cls, draws: Sequence[Draw], vocabulary: int) -> "Sampler":
        warm = [d.sampling for d in draws if d.sampling.temperature]
        widest = max((s.top_k or vocabulary for s in warm if s.top_k or s.top_p < 1), default=0)
        shifts, room = sum(len(d.shifts) for d in draws), FEWEST_SHIFTS
        while room < shifts:
            room *= 4
        few = min(FEW_CANDIDATES, vocabulary)
        return cls(
            draws=bool(warm),
            candidates=widest and (few if widest <= few else vocabulary),
            shifts=shifts and room,
            masks=any(d.allowed is not None for d in draws),
            scores=any(d.sampling.logprobs is not None for d in draws),
        )

    def settings(self, draws: Sequence[Draw], vocabulary: int) -> dict[str, HostArray]:
        """The arrays that `pick` takes, with a row for each draw."""

        def column(values: Sequence[Any], dtype: Any) -> HostArray:
            return np.array(values, dtype)[:, None]

        arrays, each = {}, [d.sampling for d in draws]
        if self.draws:
            warmth = [min(s.temperature, HOTTEST) for s in each]
            arrays["temperature"] = column(warmth, np.float32)
            arrays["key"] = np.array([(*d.key, d.position) for d in draws], np.uint32)
        if self.candidates:
            arrays["top_k"] = column([min(s.top_k, vocabulary) for s in each], np.int32)
            arrays["top_p"] = column([s.top_p for s in each], np.float32)
        if self.shifts:
            places = [row * vocabulary + t for row, d in enumerate(draws) for t in d.shifts]
            amounts = [amount for d in draws for amount in d.shifts.values()]
            padding = self.shifts - len(places)
            arrays["places"] = np.array(places + [-1] * padding, np.int32)
            arrays["amounts"] = np.array(amounts + [0] * padding, np.float32)
        if self.masks:
            arrays["allowed"] = masks = np.full((len(draws), -(-vocabulary // 32)), -1, np.int32)
            for mask, draw in zip(masks, draws, strict=True):
                if draw.allowed is not None:
                    mask[: len(draw.allowed)] = draw.allowed[: len(mask)]
                    mask[len(draw.allowed) :] = 0
        return arrays

    def pick(self, logits: cw.Array, settings: Mapping[str, cw.Array], step: cw.Array) -> cw.Array:
        """A token for each row, ``step`` positions after those of the draws."""
        finite = cw.isfinite(cw.max(logits, axis=1))  # A NaN counts as the largest.
        tokens = cw.arange(logits.shape[1], dtype=cw.int32, device=logits.device)
        if self.shifts:
            shifts = cw.zeros(logits.size + 1, dtype=cw.float32, device=logits.device)
            shifts[settings["places"]] = settings["amounts"]
            logits = logits + cw.reshape(shifts[:-1], logits.shape)
        if self.masks:
            words = cw.take(settings["allowed"], tokens >> 5, axis=1)
            logits = cw.where((words >> (tokens & 31)) & 1 == 1, logits, -cw.inf)
        if self.candidates:
            logits = cw.where(logits >= self._least_kept(logits, settings), logits, -cw.inf)
        if self.draws:
            logits = logits + settings["temperature"] * _gumbel(settings["key"], step, tokens)
        return cw.where(finite, cw.astype(cw.argmax(logits, axis=1), cw.int32), NO_TOKEN)

    def _least_kept(self, logits: cw.Array, settings: Mapping[str, cw.Array]) -> cw.Array:
        """The least logit of each row that top-k and then top-p leave."""
        top_k, top_p, temperature = (settings[n] for n in ("top_k", "top_p", "temperature"))
        if self.candidates < logits.shape[1]:
            best, _ = cw.top_k(logits, self.candidates)
        else:
            best = cw.sort(logits, axis=1, descending=True)
        ranks = cw.arange(self.candidates, dtype=cw.int32, device=logits.device)
        within = (ranks < top_k) | (top_k == 0)
        odds = cw.where(
            within, cw.exp((best - best[:, :1]) / cw.maximum(temperature, COLDEST)), 0.0
        )
        totals = cw.cumulative_sum(odds, axis=1)
        needed = (totals - odds < top_p * totals[:, -1:]) | (ranks == 0) | (top_p == 1)
        least = cw.min(cw.where(within & needed, best, cw.inf), axis=1, keepdims=True)
        return cw.where((top_k == 0) & (top_p == 1), -cw.inf, least)


def scored(logits: cw.Array, picked: cw.Array) -> tuple[cw.Array, cw.Array]:
    """For each row, the picked token and then the likeliest ones, with their log probabilities."""
    _, likeliest = cw.top_k(logits, min(MOST_ALTERNATIVES, logits.shape[1]))
    tokens = cw.concat([picked[:, None], cw.astype(likeliest, cw.int32)], axis=1)
    return tokens, cw.take_along_axis(cw.nn.log_softmax(logits), tokens, axis=1)


def _gumbel(key: cw.Array, step: cw.Array, tokens: cw.Array) -> cw.Array:
    words = _mixed(key[:, :2] + _mixed(key[:, 2:] + cw.astype(step, cw.uint32)))
    bits = _mixed(_mixed(cw.astype(tokens, cw.uint32) ^ words[:, :1]) + words[:, 1:])
    # Unlikely tokens win where this number is tiny, and there float32 keeps all of its bits.
    uniform = cw.minimum((cw.astype(bits, cw.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    return -cw.log(-cw.log1p(-uniform))


def _mixed(x: cw.Array) -> cw.Array:
    """MurmurHash3's finaliser, in which each bit of a word changes half of the result's bits."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)
