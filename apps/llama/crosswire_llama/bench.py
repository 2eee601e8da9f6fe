"""Tokens a second, for a real model or for random weights of a well-known shape."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import crosswire as cw
from crosswire_llama.model import Llama
from crosswire_llama.sampling import Generator, Sampler

WARM_UPS = 4
"""Calls before a function is timed: `jit` records its kernels in the first few."""


def prompt_rate(model: Llama, count: int, repeats: int) -> float:
    """For a prompt of ``count`` random tokens after those that the model holds."""
    tokens = random_tokens(model, count)
    return count / _seconds(model, lambda: cw.synchronize(model.feed(tokens)), repeats)


def generation_rate(model: Llama, count: int, repeats: int) -> float:
    """For ``count`` greedy tokens after a prompt of one, made as ``run`` makes them."""
    generator = Generator(model, Sampler())

    def generate(count: int = count) -> None:
        list(generator.generate([0], count))

    return count / _seconds(model, generate, repeats, partial(generate, min(count, 4)))


def random_tokens(model: Llama, count: int) -> list[int]:
    return np.random.default_rng(0).integers(0, model.config.vocabulary, count).tolist()


def _seconds(
    model: Llama, work: Callable[[], None], repeats: int, warm: Callable[[], None] | None = None
) -> float:
    depth, times = model.length, []
    for run in [warm or work] * WARM_UPS + [work] * repeats:
        cw.synchronize()
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        model.rewind(depth)
    return statistics.median(times[WARM_UPS:])
