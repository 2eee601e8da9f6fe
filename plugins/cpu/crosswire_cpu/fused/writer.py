"""The base of the kernels of all programs, and their access to operands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire_cpu.common.frame import Frame
from crosswire_cpu.common.loops import Nest, Offsets, Stride
from crosswire_cpu.common.operations import Values, evaluate
from crosswire_cpu.common.values import Value, minimum, where
from crosswire_cpu.device.compile import compiled
from crosswire_cpu.fused.form import Form, vector_shape

AHEAD_BYTES = 16 << 10
"""How far ahead a stream is fetched. The processor's own guesses are too near to hide the wait for
memory: with this, ``bench reduce`` is a fifth faster. From half to twice as far, it is the same."""

Distances: TypeAlias = dict[int, Value]
"""Elements, by operand."""


class Writer(Frame):
    """Writes one kind of kernel. Its words go on with the loops across the rows and along them."""

    def __init__(self, name: str, form: Form) -> None:
        super().__init__(name, form.dtypes)
        self.form, self.program, self.plan = form, form.program, form.schedule
        self.lanes, self.unroll = vector_shape(self.plan, form.strides)
        self.origin = [self.code.number(0)] * len(form.strides)
        self.across = self.nest(form.across, len(form.strides))
        self.along = self.nest(form.along, len(form.strides))

    @classmethod
    def function(cls, form: Form) -> int:
        """The address of the kernel."""
        return compiled(_module, cls, form)

    def write(self) -> None:
        raise NotImplementedError

    def place(
        self,
        nest: Nest,
        offsets: Offsets,
        index: Value,
        lanes: int,
        count: Value | None,
        compiled_strides: Sequence[Stride] | None = None,
    ) -> Place:
        """A vector of elements, so far along the innermost loop of a nest."""
        given = zip(compiled_strides or self.form.strides, nest.strides, strict=True)
        strides = [running[-1] if fixed is None else fixed for fixed, running in given]
        offsets = [offset + index * s for offset, s in zip(offsets, strides, strict=True)]
        return Place(self, offsets, strides, lanes, count)

    @property
    def streams(self) -> list[int]:
        """The operands whose vectors go forward through whole cache lines."""
        return [o for o in range(len(self.pointers)) if (self.form.strides[o] or 0) > 0]

    def near(self, operand: int) -> Value:
        """`AHEAD_BYTES`, in an operand's elements."""
        return self.code.number(AHEAD_BYTES // self.pointers[operand].dtype.itemsize)

    def ahead(self) -> Distances:
        """How far on to prefetch each stream, for lanes that lie along the rows."""
        length, distances = self.along.shape[-1], {}
        for operand in self.streams:
            distances[operand] = near = self.near(operand)
            if outer := [*self.across.strides[operand], *self.along.strides[operand][:-1]]:
                # What follows a short line in memory may never be read.
                later_line = (near // length + 1) * outer[-1]
                distances[operand] = where(length < 2 * near, later_line, near)
        return distances

    def band(self, number: Value, width: Value) -> tuple[Offsets, Value]:
        """Where a band of rows starts, and how many it has. It lies in the innermost loop."""
        length = self.across.shape[-1]
        bands = (length - 1) // width + 1
        left, outer = number % bands * width, self.across.outer().at(number // bands, self.origin)
        return self.across.moved(outer, left), minimum(width, length - left)

    def point(self, offsets: Offsets) -> Place:
        """One element."""
        return Place(self, offsets, [1] * len(offsets), 1, None)


def _module(kind: type[Writer], form: Form, name: str) -> object:
    writer = kind(name, form)
    writer.write()
    writer.code.leave()
    return writer.module


@dataclass
class Place:
    """The same elements of every operand: a vector of them, or its first ``count``."""

    writer: Writer
    offsets: Offsets
    strides: Sequence[Value | int]
    lanes: int
    count: Value | None

    def __post_init__(self) -> None:
        self.mask = self.writer.mask(self.count, self.lanes)

    def evaluate(self, targets: Iterable[int], known: Values) -> Values:
        return evaluate(self.writer.code, self.writer.program, targets, known, self)

    def hoisted(self, targets: Iterable[int], known: Values, skipped: Iterable[int] = ()) -> Values:
        """The known values, and those on the way to ``targets`` that are the same along a row."""
        needed = self.writer.program.needed(targets, [*known, *skipped])
        return self.evaluate(self.writer.plan.uniform.intersection(needed), known)

    def used(self, lanes: int) -> Value | int:
        if self.count is None:
            return lanes
        return minimum(self.count, self.lanes) * (lanes // self.lanes)

    def read(self, operand: int) -> Value:
        offset, stride = self.offsets[operand], self.strides[operand]
        if operand == len(self.writer.pointers):
            return offset + self.writer.code.counting(self.lanes) * stride
        return (self.writer.pointers[operand] + offset).load(self.lanes, self.mask, stride)

    def prefetch(self, distances: Distances) -> None:
        """Ask for the cache lines that this vector of each stream has, so many elements on."""
        for operand, distance in distances.items():
            pointer = self.writer.pointers[operand] + self.offsets[operand] + distance
            span = self.lanes * cast(int, self.strides[operand])
            for element in range(0, span, CACHE_LINE // pointer.dtype.itemsize):
                (pointer + element).prefetch()

    def store(self, outputs: dict[int, int], values: Values) -> None:
        for operand, number in outputs.items():
            pointer = self.writer.pointers[operand] + self.offsets[operand]
            pointer.store(values[number].splat(self.lanes), self.mask, self.strides[operand])
