"""Tokens a second, for a real model or for random weights of a well-known shape."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_llama.checkpoint import Checkpoint, Config, Matrix, Tensor
from crosswire_llama.model import Llama
from crosswire_llama.sampling import Generator, Sampler

LONG = 131_072
SHAPES = {
    "135M": Config(576, 1536, 30, 9, 3, 49152, 64, LONG),
    "1B": Config(2048, 8192, 16, 32, 8, 128256, 64, LONG),
    "8B": Config(4096, 14336, 32, 32, 8, 128256, 128, LONG),
    "13B": Config(5120, 13824, 40, 40, 40, 32000, 128, LONG),
    "70B": Config(8192, 28672, 80, 64, 8, 32000, 128, LONG),
}
DISTINCT_ROWS = 256
K_BLOCK = 256
"""A row in one of the K formats holds a multiple of this."""
WARM_UPS = 4
"""Calls before a function is timed: `jit` records its kernels in the first few."""


@dataclass(frozen=True)
class _Repeating(Tensor):
    """A matrix in which the rows that ``read`` gives come again and again, in memory of its own."""

    def load(self, device: cw.Device, dtype: Any = None) -> Matrix:
        return cw.quant.concat([_pattern(self, device)] * (self.shape[0] // _period(self.shape)))


def _period(shape: tuple[int, ...]) -> int:
    return math.gcd(shape[0], DISTINCT_ROWS)


@cache
def _pattern(tensor: _Repeating, device: cw.Device) -> cw.quant.QuantizedArray:
    shape = _period(tensor.shape), tensor.shape[1]
    return cw.quant.from_gguf(tensor.read(), tensor.format, shape, device)


def random_checkpoint(config: Config, format: str | None = None) -> Checkpoint:
    """A model with every matrix in one format, which is quick to make on any device."""
    chosen = format or ("Q4_0" if config.width % K_BLOCK else "Q4_K")

    @cache
    def tensor(shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 1:
            return Tensor("F32", shape, 4 * shape[0], partial(np.ones, shape, np.float32))
        rows = cw.quant.random_blocks(chosen, (_period(shape), shape[1]))
        return _Repeating(chosen, shape, shape[0] * rows.shape[1], lambda: rows)

    tensors = {name: tensor(shape) for name, shape in config.shapes(tied=False)}
    return Checkpoint(config, tensors, config.frequencies(500_000))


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
