"""From logits to tokens, on the device."""

from collections.abc import Container, Iterator, Sequence

import crosswire as cw
from crosswire_llama.model import Llama

COLDEST = 1e-30
"""A lower temperature would be 0 in float32."""


class Sampler:
    """Picks the likeliest token at temperature 0. Else it draws one, after top-k and then top-p."""

    def __init__(
        self,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        device: cw.Device | None = None,
    ) -> None:
        self.temperature, self.top_k, self.top_p = temperature, top_k, top_p
        self._rng = cw.random.default_rng(seed, device=device)
        self._draw = cw.jit(self._drawn)

    def __call__(self, logits: cw.Array) -> cw.Array:
        return self._draw(logits) if self.temperature else cw.argmax(logits)

    def _drawn(self, logits: cw.Array) -> cw.Array:
        logits = (logits - cw.max(logits)) / max(self.temperature, COLDEST)
        if not self.top_k and self.top_p == 1:
            return self._rng.categorical(logits)
        best, tokens = cw.top_k(logits, min(self.top_k or logits.size, logits.size))
        before = cw.cumulative_sum(cw.nn.softmax(best), include_initial=True)[:-1]
        return tokens[self._rng.categorical(cw.where(before <= self.top_p, best, -cw.inf))]


def generate(
    model: Llama, prompt: Sequence[int], sample: Sampler, most: int, stops: Container[int] = ()
) -> Iterator[int]:
    """The tokens that follow, until a stop token, ``most`` of them, or the end of the context."""
    logits = model.feed(prompt)
    for left in reversed(range(min(most, model.context - model.length + 1))):
        token = sample(logits)
        if (number := int(token)) in stops:
            return
        yield number
        if left:
            logits = model.step(token)
