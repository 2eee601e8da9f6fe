"""Nested loops over strided operands: as a kernel is given them, and as it walks them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from crosswire.plugin.layout import Loops
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.values import Value, minimum

Offsets: TypeAlias = list[Value]
"""How many elements into each operand."""
Stride: TypeAlias = int | None
"""An operand's stride from lane to lane, where that is compiled in."""

COMPILED_STRIDES = range(-1, 7)
"""These take plain loads and shuffles, which beat a gather up to here."""


def flattened(loops: Loops) -> tuple[int, ...]:
    """The words that `frame.Frame.nest` reads."""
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

    def moved(self, offsets: Offsets, index: Value | int, axis: int = -1) -> Offsets:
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
