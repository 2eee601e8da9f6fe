"""Models of well-known shapes with random weights, for benchmarks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_llama.architectures.config import Attention, Block, Config, Mixture, Rope
from crosswire_llama.architectures.rope import plain_frequencies
from crosswire_llama.checkpoint import Checkpoint, HostArray, Matrix, Tensor
from crosswire_llama.weights.quantizing import fitting

DISTINCT_ROWS = 256
DISTINCT_EXPERTS = 4


def shape(
    width: int,
    feed_forward: int | Mixture,
    layers: int,
    heads: tuple[int, int, int],
    vocabulary: int,
    normed: bool = False,
    tied: bool = False,
) -> Config:
    """Layers that are all alike. ``heads`` are those of queries and of keys, and their width."""
    rope = Rope(tuple(plain_frequencies(500_000, heads[2])))
    mixer = Attention(*heads, rope, normed=normed)
    if isinstance(feed_forward, Mixture):
        block = Block(mixer, mixture=feed_forward)
    else:
        block = Block(mixer, feed_forward)
    return Config(width, vocabulary, 131_072, (block,) * layers, tied=tied)


SHAPES = {
    "135M": shape(576, 1536, 30, (9, 3, 64), 49152),
    "1B": shape(2048, 8192, 16, (32, 8, 64), 128256),
    "8B": shape(4096, 14336, 32, (32, 8, 128), 128256),
    "13B": shape(5120, 13824, 40, (40, 40, 128), 32000),
    "70B": shape(8192, 28672, 80, (64, 8, 128), 32000),
    "1B-A400M": shape(1024, Mixture(32, 8, 512), 24, (16, 8, 64), 49155, tied=True),
    "30B-A3B": shape(2048, Mixture(128, 8, 768), 48, (32, 4, 128), 151936, normed=True),
}


@dataclass(frozen=True)
class _Repeating(Tensor):
    """Weights in which a few rows or experts come again and again, in memory of their own."""

    def joined(self, others: Sequence[Tensor]) -> Tensor:
        shape = super().joined(others).shape
        return _Repeating(self.format, shape, partial(_blocks, self.format, shape))

    def load(self, device: cw.Device, dtype: Any = None) -> Matrix:
        period = DISTINCT_ROWS if len(self.shape) == 2 else DISTINCT_EXPERTS
        whole, rest = divmod(self.shape[0], period)
        counts = [period] * whole + [rest] * bool(rest)
        return cw.quant.concat(
            [_pattern(self.format, (n, *self.shape[1:]), device) for n in counts], axis=0
        )


@cache
def _pattern(format: str, shape: tuple[int, ...], device: cw.Device) -> cw.quant.QuantizedArray:
    return cw.quant.from_gguf(_blocks(format, shape), format, shape, device)


def _blocks(format: str, shape: tuple[int, ...]) -> HostArray:
    return cw.quant.random_blocks(format, (math.prod(shape[:-1]), shape[-1]), seed=sum(shape))


def _router(shape: tuple[int, ...], seed: int) -> HostArray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32) * shape[-1] ** -0.5


def random_checkpoint(name: str, format: str | None = None) -> Checkpoint:
    """A model of `SHAPES` with every matrix in one format, which is quick to make on any device."""
    config = SHAPES[name]
    chosen = format or ("Q4_K" if fitting("Q4_K", config.width) == "Q4_K" else "Q4_0")

    def tensor(seed: int, name: str, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 1:
            return Tensor("F32", shape, partial(np.ones, shape, np.float32))
        if name.endswith("ffn_gate_inp"):
            return Tensor("F32", shape, partial(_router, shape, seed))
        return _Repeating(chosen, shape, partial(_blocks, chosen, shape))

    shapes = enumerate(config.shapes())
    return Checkpoint(config, {name: tensor(i, name, shape) for i, (name, shape) in shapes})
