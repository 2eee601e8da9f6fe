"""Tokens a second, through the engine that serves real requests.

Every sequence has random tokens of its own, so no two share a page of the cache or choose the same
experts. Each figure is the median of some runs, after others that are not timed.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np

from crosswire_llama.engine import Engine, TokenStream
from crosswire_llama.requests import Sampling

WARM_UPS = 3
"""Runs before the timed ones: `jit` traces and captures its kernels in the first few."""


class Timer:
    """Times ``parallel`` sequences at once, each of which begins with ``depth`` cached tokens."""

    def __init__(self, engine: Engine, parallel: int, depth: int, repeats: int) -> None:
        self._engine, self._repeats = engine, repeats
        self._rng = np.random.default_rng([parallel, depth])
        self._starts = [self._random(depth) for _ in range(parallel)]

    def prompt_rate(self, count: int) -> float:
        """For reading prompts of ``count`` tokens, up to the first token of each reply."""

        def rate() -> float:
            seconds, read = self._run(count, 1)
            return read / seconds

        return self._median(rate)

    def generation_rate(self, count: int) -> float:
        """For ``count`` greedy tokens of each sequence. The time to its first is taken off."""
        whole = self._median(lambda: self._run(1, 1 + count)[0])
        return len(self._starts) * count / (whole - self._median(lambda: self._run(1, 1)[0]))

    def request_rate(self, prompt: int, count: int) -> float:
        """Generated tokens over the whole time of simultaneous requests, prompts included."""
        return len(self._starts) * count / self._median(lambda: self._run(prompt, count)[0])

    def _run(self, prompt: int, count: int) -> tuple[float, int]:
        """The seconds that it takes, and the prompts' tokens that the cache did not hold."""
        prompts = [start + self._random(prompt) for start in self._starts]
        began = time.perf_counter()
        replies = [TokenStream(self._engine, p, Sampling(max_tokens=count)) for p in prompts]
        TokenStream.start(*replies)
        for reply in replies:
            list(reply)
        seconds = time.perf_counter() - began
        return seconds, sum(len(r.request.prompt) - r.request.reused for r in replies)

    def _median(self, measure: Callable[[], float]) -> float:
        return statistics.median([measure() for _ in range(WARM_UPS + self._repeats)][WARM_UPS:])

    def _random(self, count: int) -> list[int]:
        return self._rng.integers(0, self._engine.network.config.vocabulary, count).tolist()
