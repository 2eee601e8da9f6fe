"""Tokens as int8 with a scale for each block of 32, and their products with blocks of weights.

A rounded token is a run of int32 words, in shared or in global memory:

========= ============== ========================================================================
section   words          holds
========= ============== ========================================================================
halves    4 for a block  twice: the first 16 columns of every block, and then the last 16
summaries 2 for a block  its float32 scale, and ``first + last * 2**16`` for the sums of its halves
factor    1              a float32 that multiplies all the token's results, if it has a norm
========= ============== ========================================================================

Of a norm, only the weights apply before the rounding. The root mean square is in the factor.
"""

import operator
from functools import partial
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.common.joins import each_sum
from crosswire.gpu.common.vectors import load_vector
from crosswire.gpu.quant.blocks import EACH_BYTE, HALF, QUAD, QUADS, Block
from crosswire.lang import Pointer, Team, Value
from crosswire.plugin.dtypes import float32, int16, int32, uint32
from crosswire.plugin.quant import BLOCK

LOADED_AT_ONCE = 32
"""The elements of a token and of its norm that a work-item has in flight together."""
LEAST_INVERTIBLE = 2.0**-126
ROUNDER = 1.5 * 2**23
"""Adding this leaves the nearest integer in the low bits of a float32."""
SHRINK = 2.0**-80
"""After this factor, no sum of squares of float32 values overflows."""


def token_words(cols: int) -> int:
    """The length of a rounded token, padded to 16 bytes."""
    return cols // BLOCK * (QUADS + 2) // 4 * 4 + 4


def squares_of(values: list[Value]) -> list[Any]:
    """Their sum of squares, and the same after `SHRINK` in case that overflows."""
    return [sum([(x * by) ** 2 for x in values]) for by in (1, SHRINK)]


def norm_factor(squares: list[Value], cols: int, eps: Value) -> Any:
    """The inverse of a token's root mean square, from all its `squares_of`."""
    (plain, shrunk), fits = squares, lang.apply("isfinite", squares[0])
    mean = lang.where(fits, plain / cols + eps, shrunk / cols)
    return lang.rsqrt(mean) * lang.where(fits, 1.0, SHRINK)


def as_bytes(values: list[Any], team: Team) -> tuple[list[Any], Any]:
    """A team rounds a block. Each member gets its own values as quads of int8, and the scale."""
    # As integers, magnitudes keep their order, and NaN is the greatest.
    top = max([x.view(uint32) & 0x7FFFFFFF for x in values])
    top = team.reduce(top, partial(lang.apply, "maximum")).view(float32)
    scale = lang.apply("maximum", top * (1 / 127), LEAST_INVERTIBLE)
    inverse = lang.approximate_reciprocal(scale)
    bytes_ = [lang.fma(x, inverse, ROUNDER).view(uint32) & 255 for x in values]
    quads = [bytes_[i : i + QUAD] for i in range(0, len(values), QUAD)]
    return [(a | b << 8 | c << 16 | d << 24).view(int32) for a, b, c, d in quads], scale


class Activations(NamedTuple):
    """One block of a rounded token."""

    halves: list[list[Any]]
    sums: tuple[Any, Any]
    scale: Any

    def times(self, block: Block) -> Any:
        """The product with a `Block.loaded`."""
        coding, dots = block.coding, []
        for half in lang.unrolled(2):
            # Codes in the upper half of their bytes stay there, and their sum is shifted instead.
            shift = 4 if coding.bits == 4 and half == 1 and not coding.table else 0
            dot = self.sums[half] * (-coding.zero << shift)
            for i, quad in enumerate(self.halves[half]):
                codes = block.codes(half * HALF + i, signed=True) << shift
                dot = lang.dot4(codes, quad, dot, unsigned_a=shift + coding.bits == 8)
            dots.append(dot >> shift)
        return block.applied(dots, self.sums) * self.scale


class Rounded(NamedTuple):
    """Where a rounded token lies."""

    words: Pointer
    blocks: int

    def half(self, block: Any, half: Any) -> Pointer:
        return (self.words + block * HALF).computed() + half * (self.blocks * HALF)

    def summary(self, block: Any) -> Pointer:
        return (self.words + block * 2).computed() + self.blocks * QUADS

    def factor(self) -> Pointer:
        return self.summary(self.blocks).view(float32)

    def load(self, block: Any, skip: int) -> Activations:
        """Block ``block + skip``."""
        halves = [(self.half(block, half) + skip * HALF).load(HALF) for half in (0, 1)]
        scale, both = (self.summary(block) + skip * 2).load(2)
        first = both.astype(int16).astype(int32)
        return Activations(halves, (first, both - first >> 16), scale.view(float32))


class Rounding:
    """A whole work-group rounds one token. Four work-items share a block, if they can shuffle.

    Making it starts the first loads, so that they are ahead of any that the caller then starts.
    """

    @lang.compile_time
    def __init__(self, x: Pointer, norm: Pointer | None, cols: int) -> None:
        self.sources, self.cols = [x] if norm is None else [x, norm], cols
        self.team = Team(min(4, lang.target().sub_group))
        self.count = BLOCK // self.team.size
        self.turn = self.count * lang.group_size()
        """The columns that the group takes with one load of each work-item."""
        turns = max(1, LOADED_AT_ONCE // (self.count * len(self.sources)))
        self.batch = min(turns * self.turn, cols)
        self.early = self._load(0)

    @lang.function
    def _load(self, start: Any) -> list[Any]:
        """Work-items past the end repeat the last columns."""
        own, last = start + lang.local_id() * self.count, self.cols - self.count
        columns = [min(own + skip, last) for skip in range(0, self.batch, self.turn)]
        return [[load_vector(x + column, self.count) for x in self.sources] for column in columns]

    def finish(self, target: Rounded, eps: Value) -> None:
        """The caller needs a barrier before it reads ``target``."""
        loaded, squares = self.early, [lang.cast(0, float32)] * 2
        for start in lang.loop(0, self.cols, self.batch, unroll=1):
            for turn, (given, *norm) in enumerate(loaded):
                column = start + turn * self.turn + lang.local_id() * self.count
                values = [x.astype(float32) for x in given]
                if norm:
                    more = [lang.where(column < self.cols, x, 0) for x in squares_of(values)]
                    squares = each_sum(squares, more)
                    values = [x * by for x, by in zip(values, norm[0], strict=True)]
                self._round(values, column, target)
            if start + self.batch < self.cols:
                loaded = self._load(start + self.batch)
        if self.sources[1:]:
            squares = Team(lang.group_size()).reduce(squares, each_sum, to_all=False)
            if lang.local_id() == 0:
                target.factor()[0] = norm_factor(squares, self.cols, eps)

    def _round(self, values: list[Any], column: Value, target: Rounded) -> None:
        quads, scale = as_bytes(values, self.team)
        first, both = self.team.member * self.count // QUAD, 0
        for q, quad in enumerate(quads):
            both += lang.dot4(EACH_BYTE, quad, 0) * lang.where(first + q < HALF, 1, 1 << 16)
        both = self.team.reduce(both, operator.add)
        if column < self.cols:
            for q in lang.unrolled(0, len(quads), HALF):
                half = target.half(column // BLOCK, (first + q) // HALF)
                (half + first % HALF).store(quads[q : q + HALF])
            if self.team.member == 0:
                target.summary(column // BLOCK).store([scale.view(int32), both])
