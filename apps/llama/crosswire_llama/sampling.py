"""From a prompt to tokens. They are picked on the device, which can so run ahead of the host."""

import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import crosswire as cw
from crosswire_llama.checkpoint import NotFiniteError
from crosswire_llama.model import Llama

COLDEST = 1e-30
"""A lower temperature would be 0 in float32."""
NO_TOKEN = -1
"""Picked where the logits are not finite. As an index it is in range, so steps may run ahead."""
BURST_SECONDS = 0.03
"""Steps are queued for about this long before their tokens are read, as a card idles for 0.3 ms
at each read."""


@dataclass(frozen=True)
class Sampler:
    """Picks the likeliest token at temperature 0. Else it draws one, after top-k and then top-p."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0

    def __call__(self, logits: cw.Array, chance: cw.Array) -> cw.Array:
        """``chance`` is a random number above 0, and at most 1."""
        if not self.temperature:
            best = cw.argmax(logits)  # A NaN counts as the largest.
            return cw.where(cw.isfinite(logits[best]), best, NO_TOKEN)
        top = cw.max(logits)
        logits, tokens = (logits - top) / max(self.temperature, COLDEST), None
        if self.top_k or self.top_p < 1:
            logits, tokens = cw.top_k(logits, min(self.top_k or logits.size, logits.size))
        totals = cw.cumulative_sum(cw.nn.softmax(logits))
        kept = cw.min(cw.where((totals >= self.top_p) & (totals > 0), totals, totals[-1]))
        picked = cw.argmax(cw.astype(totals >= chance * kept, cw.int32))
        return cw.where(cw.isfinite(top), picked if tokens is None else tokens[picked], NO_TOKEN)


class Generator:
    """Continues a model's sequence. A seed fixes the random number of each position, so the tokens
    do not depend on how far the device runs ahead."""

    def __init__(self, model: Llama, sampler: Sampler, seed: int | None = None) -> None:
        self.model, self.sampler = model, sampler
        chances = 1 - np.random.default_rng(seed).random(model.context + 1, np.float32)
        self._chances = cw.asarray(chances, device=model.device)
        self._tokens = cw.zeros(model.context + 1, dtype=cw.int32, device=model.device)
        self._pick = cw.jit(self._picked, static=True)
        self._step = cw.jit(self._stepped, static=True)
        self._burst = 1

    def generate(
        self, prompt: Sequence[int], most: int, stops: Container[int] = ()
    ) -> Iterator[int]:
        """The tokens that follow, until a stop token, ``most`` of them, or the context's end."""
        model = self.model
        self._pick(model.feed(prompt))
        start, end = model.length, min(model.length + most, model.context + 1)
        tokens = self._read(start)[: end - start]
        while tokens:
            for token in tokens:
                if token == NO_TOKEN:
                    raise NotFiniteError
                if token in stops:
                    return model.rewind(start)
                start += 1
                yield token
            tokens = self._run(min(self._burst, end - start)) if start < end else []

    def _run(self, steps: int) -> list[int]:
        began = time.perf_counter()
        self.model.reserve(steps)
        for _ in range(steps):
            self._step()
        tokens = self._read(self.model.length + 1 - steps)
        self._burst = max(1, int(steps * BURST_SECONDS / (time.perf_counter() - began)))
        return tokens

    def _read(self, start: int) -> list[int]:
        return cw.to_numpy(self._tokens[start : self.model.length + 1]).tolist()

    def _picked(self, logits: cw.Array) -> None:
        position = self.model.position
        self._tokens[position] = self.sampler(logits, self._chances[position])

    def _stepped(self) -> None:
        self._picked(self.model.step(self._tokens[self.model.position]))
