"""What the kernels of all programs share: the facts compiled into one, and access to operands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from crosswire.plugin import DType, Program
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire.plugin.layout import Loops
from crosswire_cpu.common.nest import FAR, Frame, Nest, Offsets, Stride, lane_strides
from crosswire_cpu.common.operations import Values, evaluate
from crosswire_cpu.common.values import Value, minimum
from crosswire_cpu.device import target
from crosswire_cpu.device.compile import compiled
from crosswire_cpu.fused.walks import Schedule, schedule

BYTE_NS, INSTRUCTION_NS, GATHER_NS = 0.012, 0.12, 0.3
"""Rough times, with the data in cache, of a byte, a vector instruction and a gathered element."""
AHEAD_BYTES = 2048
"""How far ahead masked loads prefetch, as some processors' own prefetchers ignore them."""
MOST_GATHERED = 16
"""Lanes. Gathering more at once only makes the code longer."""
CHOICES_KEPT = 1024
SHORT_PROGRAM = 24
"""Instructions, on average, in one walk. Longer ones keep a core busy without being unrolled."""


class Form(NamedTuple):
    """All that is compiled into a kernel. Its operands: the inputs, the outputs, and an index."""

    program: Program
    across: int
    along: int
    """How many loops run across the rows, and along one."""
    strides: tuple[Stride, ...]
    constant: tuple[bool, ...]
    """Whether each operand stays in place along a row."""
    split: bool = False
    """Rows are cut into segments, and each walk is a stage."""
    keeping: bool = False
    """Costly values are kept from one walk to the next."""
    between_rows: tuple[Stride, ...] = ()
    """The strides from row to row of the operands that stay in place along one."""
    details: tuple[int, ...] = ()
    """What one kind of kernel needs besides."""

    @property
    def schedule(self) -> Schedule:
        return schedule(self.program, self.constant, self.keeping)

    @property
    def dtypes(self) -> list[DType]:
        """Those of the operands in memory."""
        program = self.program
        return [*program.inputs, *[program.dtypes[value] for value in program.outputs]]


def constant_operands(along: Loops) -> tuple[bool, ...]:
    return tuple([not any(strides) for strides in along.strides])


def vector_shape(plan: Schedule, strides: Sequence[Stride]) -> tuple[int, int]:
    """The lanes of a vector, and how many vectors a loop takes at once."""
    if None in strides:
        return min(plan.lanes, MOST_GATHERED), 1
    if plan.calls_numpy:
        return plan.lanes, 256 // target.VECTOR_BYTES  # Enough work to pay for the call.
    return plan.lanes, 4 if plan.instructions <= SHORT_PROGRAM * len(plan.walks) else 1


def element_ns(form: Form, loops: Loops) -> float:
    """About how long an element takes, with the lanes in the innermost of these loops."""
    plan, strides, length = form.schedule, lane_strides(loops), loops.shape[-1]
    lanes, _ = vector_shape(plan, strides)
    sizes = [d.itemsize for d, fixed in zip(form.dtypes, form.constant, strict=False) if not fixed]
    gathers = strides.count(None) + 2 * sum([abs(steps[-1]) >= FAR for steps in loops.strides])
    vector = (plan.instructions + 2) * INSTRUCTION_NS + gathers * lanes * GATHER_NS
    return vector * -(-length // lanes) / length + sum(sizes) * BYTE_NS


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

        def write(name: str) -> object:
            writer = cls(name, form)
            writer.write()
            writer.code.leave()
            return writer.module

        return compiled(cls.__module__, (cls.__name__, form), write)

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

    def band(self, number: Value, width: Value) -> tuple[Offsets, Value]:
        """Where a band of rows starts, and how many it has. It lies in the innermost loop."""
        length = self.across.shape[-1]
        bands = (length - 1) // width + 1
        left, outer = number % bands * width, self.across.outer().at(number // bands, self.origin)
        return self.across.moved(outer, left), minimum(width, length - left)

    def point(self, offsets: Offsets) -> Place:
        """One element."""
        return Place(self, offsets, [1] * len(offsets), 1, None)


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
        pointer = self.writer.pointers[operand] + offset
        if isinstance(stride, int) and stride > 0 and self.mask is not None:
            self.prefetch(operand, AHEAD_BYTES // pointer.dtype.itemsize)
        return pointer.load(self.lanes, self.mask, stride)

    def prefetch(self, operand: int, ahead: Value | int) -> None:
        """Ask for the lines of a contiguous operand, so many elements on."""
        pointer = self.writer.pointers[operand] + self.offsets[operand] + ahead
        span = self.lanes * cast(int, self.strides[operand])
        for element in range(0, span, CACHE_LINE // pointer.dtype.itemsize):
            (pointer + element).prefetch()

    def store(self, outputs: dict[int, int], values: Values) -> None:
        for operand, number in outputs.items():
            pointer = self.writer.pointers[operand] + self.offsets[operand]
            pointer.store(values[number].splat(self.lanes), self.mask, self.strides[operand])
