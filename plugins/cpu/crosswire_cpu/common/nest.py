"""Nested loops over strided operands: as a kernel is given them, and as it walks them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple, TypeAlias

from crosswire.plugin import DType
from crosswire.plugin.dtypes import int16, int32, int64
from crosswire.plugin.layout import Loops
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, minimum
from crosswire_cpu.device import target
from crosswire_cpu.device.compile import new_module

Offsets: TypeAlias = list[Value]
"""How many elements into each operand."""
Stride: TypeAlias = int | None
"""An operand's stride from lane to lane, where that is compiled in."""

COMPILED_STRIDES = (0, 1, -1, 2)
"""These take a plain load, and at most one shuffle."""
FAR = 16
"""From this stride on, each lane has a cache line to itself."""


def flattened(loops: Loops) -> tuple[int, ...]:
    """The words that `Frame.nest` reads."""
    return sum(loops.strides, loops.shape)


def lane_strides(loops: Loops) -> tuple[Stride, ...]:
    """Each operand's stride in the innermost loop."""
    return tuple([s[-1] if s[-1] in COMPILED_STRIDES else None for s in loops.strides])


def reordered(loops: Loops, order: Sequence[int]) -> Loops:
    """Some of the loops, in this order. With none, one loop of length 1."""
    if not order:
        return Loops((1,), ((0,),) * len(loops.strides))
    shape, *strides = [tuple([row[k] for k in order]) for row in (loops.shape, *loops.strides)]
    return Loops(shape, tuple(strides))


def innermost(loops: Loops, axis: int) -> Loops:
    """The same loops, with one of them moved to the inside."""
    depth = len(loops.shape)
    return (
        loops
        if axis == depth - 1
        else reordered(loops, [*range(axis), *range(axis + 1, depth), axis])
    )


def sketch(loops: Loops) -> Loops:
    """Loops that stand for all of about these lengths, so that one choice of kernel serves them."""
    shape = [n if n <= 16 else 3 << (n.bit_length() - 2) for n in loops.shape]
    strides = [
        tuple([s if s in COMPILED_STRIDES else 3 if abs(s) < FAR else FAR for s in steps])
        for steps in loops.strides
    ]
    return Loops(tuple(shape), tuple(strides))


class Run(NamedTuple):
    """A stretch of an innermost loop, from ``first`` to ``last``."""

    offsets: Offsets
    position: Value
    """That of the loop's element 0, counted through the whole nest."""
    first: Value
    last: Value


class Nest:
    """Loops whose lengths and strides are known when the kernel runs."""

    def __init__(self, code: Code, shape: list[Value], strides: list[list[Value]]) -> None:
        self.code, self.shape, self.strides = code, shape, strides

    def outer(self, depth: int = 1) -> Nest:
        """Without so many of the innermost loops."""
        return Nest(self.code, self.shape[:-depth], [s[:-depth] for s in self.strides])

    def at(self, position: Value, offsets: Offsets) -> Offsets:
        """The offsets, moved on to a position counted through all the loops."""
        for axis in reversed(range(len(self.shape))):
            index = position % self.shape[axis] if axis else position
            offsets = self.moved(offsets, index, axis)
            position //= self.shape[axis]
        return offsets

    def moved(self, offsets: Offsets, index: Value, axis: int = -1) -> Offsets:
        """The offsets, moved along one loop."""
        return [o + index * s[axis] for o, s in zip(offsets, self.strides, strict=True)]

    @contextmanager
    def runs(self, start: Value, stop: Value, offsets: Offsets) -> Iterator[Run]:
        """A loop over the stretches that make up the positions from ``start`` to ``stop``."""
        code, length = self.code, self.shape[-1]
        if len(self.shape) == 1:
            yield Run(offsets, code.number(0), start, stop)
            return
        line = Variable(start // length)
        first = Variable(start % length)
        with code.repeat() as until:
            base, left = self.outer().at(line.value, offsets), line.value % self.shape[-2]
            # Only the outer loops cost a division.
            with code.loop(0, self.shape[-2] - left) as index:
                position = line.value * length
                until(position >= stop)
                last = minimum(length, stop - position)
                yield Run(self.moved(base, index, -2), position, first.value, last)
                line.value, first.value = line.value + 1, code.number(0)


class Frame:
    """A kernel that is being written. Its words start with the addresses of its operands."""

    def __init__(self, name: str, operands: Sequence[DType]) -> None:
        self.module = new_module()
        self.code = Code(self.module, name, 4)
        words, self.start, self.stop, self._workspace = self.code.args
        self._words = map(Pointer.at(words, int64).__getitem__, count())
        self.pointers = [self.pointer(dtype) for dtype in operands]

    def word(self) -> Value:
        """The next argument."""
        return next(self._words)

    def pointer(self, dtype: DType) -> Pointer:
        return Pointer.at(self.word(), dtype)

    def workspace(self, dtype: DType) -> Pointer:
        return Pointer.at(self._workspace + self.word(), dtype)

    def nest(self, depth: int, operands: int) -> Nest:
        shape, *strides = [[self.word() for _ in range(depth)] for _ in range(operands + 1)]
        return Nest(self.code, shape, strides)

    def sweep(
        self,
        first: Value,
        last: Value,
        lanes: int,
        unroll: int,
        body: Callable[[Value, int, Value | None], object],
    ) -> None:
        """Write ``body(index, lanes, count)`` for long vectors, then for those at the end.

        A ``count`` that is not None says how many lanes are in range, or more.
        """
        widths = [lanes * unroll]
        if unroll > 1 and not target.has("avx512bw"):
            widths.append(lanes)  # Masks are slow there, so they are kept for the very end.
        for width in widths:
            end = last - ((last - first) & (width - 1))
            with self.code.loop(first, end, width) as index:
                body(index, width, None)
            first = end
        if lanes > 1:
            with self.code.loop(first, last, lanes) as index:
                body(index, lanes, last - index)

    def mask(self, count: Value | None, lanes: int) -> Value | None:
        """The first ``count`` lanes."""
        if count is None:
            return None
        counting = self.code.counting(lanes, int32 if lanes <= 16 else int16)
        return counting < minimum(count, lanes)
