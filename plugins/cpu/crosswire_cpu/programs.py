"""What the kernels of all programs share: the facts compiled into one, and access to operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crosswire.plugin import DType, Program
from crosswire.plugin.layout import Loops
from crosswire_cpu import target
from crosswire_cpu.compile import compiled
from crosswire_cpu.memory import CACHE_LINE
from crosswire_cpu.nest import Frame, Nest, Offsets, Stride, lane_strides
from crosswire_cpu.operations import Values, evaluate
from crosswire_cpu.values import Value, minimum
from crosswire_cpu.walks import Schedule, schedule

BYTE_NS, INSTRUCTION_NS, GATHER_NS = 0.012, 0.12, 0.3
"""Rough times, with the data in cache, of a byte, a vector instruction and a gathered element."""
AHEAD_BYTES = 2048
"""How far ahead masked loads prefetch, as some processors' own prefetchers ignore them."""
MOST_GATHERED = 16
"""Lanes. Gathering more at once only makes the code longer."""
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
    vector = (plan.instructions + 2) * INSTRUCTION_NS + strides.count(None) * lanes * GATHER_NS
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

        return compiled(cls.__module__.rpartition(".")[2], (cls.__name__, form), write)

    def write(self) -> None:
        raise NotImplementedError

    def evaluate(
        self, targets: Sequence[int], known: Values, read: Callable[[int], Value]
    ) -> Values:
        return evaluate(self.code, self.program, targets, known, read)

    def hoisted(
        self, targets: Sequence[int], known: Values, place: "Place", skipped: Sequence[int] = ()
    ) -> Values:
        """The known values, and those on the way to ``targets`` that are the same along a row."""
        needed = self.program.needed(targets, [*known, *skipped])
        return self.evaluate([n for n in needed if n in self.plan.uniform], known, place.read)

    def place(
        self, nest: Nest, offsets: Offsets, index: Value, lanes: int, count: Value | None
    ) -> "Place":
        """A vector of elements, so far along the innermost loop of a nest."""
        given = zip(self.form.strides, nest.strides, strict=True)
        strides = [running[-1] if fixed is None else fixed for fixed, running in given]
        offsets = [offset + index * s for offset, s in zip(offsets, strides, strict=True)]
        return Place(self, offsets, strides, lanes, self.mask(count, lanes))

    def band(self, number: Value, width: Value) -> tuple[Offsets, Value]:
        """Where a band of rows starts, and how many it has. It lies in the innermost loop."""
        length = self.across.shape[-1]
        bands = (length - 1) // width + 1
        left, outer = number % bands * width, self.across.outer().at(number // bands, self.origin)
        return self.across.moved(outer, left), minimum(width, length - left)

    def point(self, offsets: Offsets) -> "Place":
        """One element."""
        return Place(self, offsets, [1] * len(offsets), 1, None)


@dataclass
class Place:
    """The same elements of every operand."""

    frame: Frame
    offsets: Offsets
    strides: Sequence[Value | int]
    lanes: int
    mask: Value | None

    def read(self, operand: int) -> Value:
        offset, stride = self.offsets[operand], self.strides[operand]
        if operand == len(self.frame.pointers):
            return offset + self.frame.code.counting(self.lanes) * stride
        pointer = self.frame.pointers[operand] + offset
        if isinstance(stride, int) and stride > 0 and self.mask is not None:
            self.prefetch(operand, AHEAD_BYTES // pointer.dtype.itemsize)
        return pointer.load(self.lanes, self.mask, stride)

    def prefetch(self, operand: int, ahead: Value | int) -> None:
        """Ask for the lines of a contiguous operand, so many elements on."""
        pointer = self.frame.pointers[operand] + self.offsets[operand] + ahead
        for element in range(0, self.lanes, CACHE_LINE // pointer.dtype.itemsize):
            (pointer + element).prefetch()

    def store(self, outputs: dict[int, int], values: Values) -> None:
        for operand, number in outputs.items():
            pointer = self.frame.pointers[operand] + self.offsets[operand]
            pointer.store(values[number].splat(self.lanes), self.mask, self.strides[operand])
