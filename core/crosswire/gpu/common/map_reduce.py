"""Map-reduces: elementwise steps, then reductions or scans, then elementwise steps again.

A `MapReduce` says what to compute, and holds no shape. A `MapReduceCall` lays it over operands,
as the loops that are kept and those that it runs along. A plain ``sum`` is the case without steps.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.common.steps import evaluate
from crosswire.gpu.launching import Operand
from crosswire.lang import Value, cast, compile_time
from crosswire.plugin import Call, Device, DType, Program, Shape, Spec, dtypes
from crosswire.plugin.layout import NARROW_REACH, Loops, broadcast_strides, fold, memory_order
from crosswire.plugin.program import Builder
from crosswire.plugin.spec import row_major


class Reduction(NamedTuple):
    """One total of a map-reduce. A scan gives it at every element, and has sums and products."""

    name: str
    """That of an op of the ``reduce`` family."""
    dtype: DType
    may_overflow: bool = True
    """False for a mean whose prologue has seen to it that the sum stays in range."""


@dataclass(frozen=True)
class MapReduce:
    """Neither of its programs has a reduction. An ``index`` step counts in the whole shape."""

    prologue: Program
    """From the inputs at one element to a term for each of the ``reductions``."""
    reductions: tuple[Reduction, ...]
    epilogue: Program
    """From the inputs, and then the results of the ``reductions``, to the outputs. After a
    reduction, it sees the inputs at the first element that was reduced."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.prologue, self.reductions, self.epilogue))

    @cached_property
    def counts(self) -> bool:
        """Whether a step is the element's position."""
        return self.prologue.counts or self.epilogue.counts

    @cached_property
    def searches(self) -> bool:
        """Whether a reduction gives a position."""
        return any(reduction.name.startswith("arg") for reduction in self.reductions)

    @cached_property
    def read_before(self) -> tuple[int, ...]:
        """The inputs that the prologue reads."""
        return self._read_by(self.prologue)

    @cached_property
    def read_after(self) -> tuple[int, ...]:
        """The inputs that the epilogue reads."""
        return self._read_by(self.epilogue)

    @cached_property
    def term_dtypes(self) -> tuple[DType, ...]:
        """The dtype that each reduction is given."""
        return tuple([self.prologue.dtypes[value] for value in self.prologue.outputs])

    @compile_time
    def terms(self, inputs: Mapping[int, Value], position: Callable[[], Value]) -> list[Any]:
        """Run the prologue in a kernel, on the inputs by their numbers."""
        values = evaluate(self.prologue, self.prologue.outputs, inputs, position)
        return [values[number] for number in self.prologue.outputs]

    @compile_time
    def outputs(
        self, inputs: Mapping[int, Value], results: Sequence[Value], position: Callable[[], Value]
    ) -> list[Any]:
        """Run the epilogue in a kernel. The results are first rounded to their dtypes."""
        known = dict(inputs)
        for number, result in enumerate(results, len(self.prologue.inputs)):
            known[number] = cast(result, self.epilogue.inputs[number])
        values = evaluate(self.epilogue, self.epilogue.outputs, known, position)
        return [values[number] for number in self.epilogue.outputs]

    def _read_by(self, program: Program) -> tuple[int, ...]:
        count = len(self.prologue.inputs)
        return tuple([number for number in program.needed(program.outputs) if number < count])


class MapReduceCall(NamedTuple):
    """A map-reduce and its operands.

    Both nests have strides for the inputs, then the outputs, then the ``index`` step if there is
    one. If a search does not run in row-major order, the last strides count its positions.
    """

    device: Device
    program: MapReduce
    specs: tuple[Spec, ...]
    """Of the inputs and then the outputs."""
    kept: Loops
    along: Loops
    lead: int
    """The operand whose memory the loops follow: the largest that the prologue reads."""
    index_dtype: DType
    correction: float = 0
    """Of ``var`` and ``std``."""

    @property
    def operands(self) -> list[Operand]:
        """The ``specs``, for a launch."""
        return [Operand(k, spec.dtype, spec.scalar) for k, spec in enumerate(self.specs)]

    @property
    def in_order(self) -> bool:
        """Whether a search's result is its position in the loops ``along``."""
        return len(self.along.strides) == len(self.specs) + self.program.counts


@cache
def plain(name: str, given: DType, result: DType) -> MapReduce:
    """One reduction or scan of one input, and nothing else."""
    epilogue = Program((given, result), (), (1,))
    return MapReduce(Program((given,), (), (0,)), (Reduction(name, result),), epilogue)


@lru_cache(maxsize=1024)
def of_one_pass(program: Program) -> MapReduce:
    """A program in which no reduction needs another, cut at its reductions."""
    (totals,), inputs = program.passes, range(len(program.inputs))
    steps = [program.step(number) for number in totals]
    return MapReduce(
        _part(program, inputs, [step.args[0] for step in steps]),
        tuple([Reduction(step.op, step.dtype, may_overflow=False) for step in steps]),
        _part(program, [*inputs, *totals], program.outputs),
    )


def map_reduce_call(
    call: Call, program: MapReduce, shape: Shape, axes: Sequence[int]
) -> MapReduceCall:
    """The program along some sorted axes of the shape that a call's inputs broadcast to.

    An output broadcasts to that shape too, or else it is contiguous and lacks those axes.
    """
    strides = [broadcast_strides(spec, shape) for spec in call.inputs]
    for out in call.outputs:
        if out.ndim == len(shape):
            strides.append(broadcast_strides(out, shape))
        else:
            strides.append(row_major(tuple([1 if a in axes else n for a, n in enumerate(shape)])))
            strides[-1] = tuple([0 if a in axes else s for a, s in enumerate(strides[-1])])
    if program.counts:
        strides.append(row_major(shape))
    first_output = len(call.inputs)
    arrays = [k for k in program.read_before if not call.inputs[k].scalar] or [first_output]
    lead = arrays[0] if len(arrays) == 1 else max(arrays, key=lambda k: _reach(shape, strides[k]))
    others = [axis for axis, length in enumerate(shape) if length > 1 and axis not in axes]
    # An input that is broadcast across the results is in the cache, so the stores matter more.
    guide = lead if all(strides[lead][axis] for axis in others) else first_output
    order = memory_order(strides[lead], [axis for axis in axes if shape[axis] > 1])
    if program.searches and order != sorted(order):
        places = row_major(tuple([n if a in axes else 1 for a, n in enumerate(shape)]))
        strides.append(tuple([s if a in axes else 0 for a, s in enumerate(places)]))
    return MapReduceCall(
        call.device,
        program,
        (*call.inputs, *call.outputs),
        fold(shape, strides, memory_order(strides[guide], others)),
        fold(shape, strides, order),
        lead,
        index_dtype(call) if math.prod(shape) < NARROW_REACH else dtypes.int64,
        call.params.get("correction", 0),
    )


def _reach(shape: Shape, strides: Shape) -> int:
    """How many different elements an operand has."""
    return math.prod([length for length, stride in zip(shape, strides, strict=True) if stride])


def _part(program: Program, known: Sequence[int], targets: Sequence[int]) -> Program:
    """The program whose inputs are some values of another, and whose outputs are some more."""
    builder = Builder([program.dtypes[number] for number in known])
    renumbered = {number: k for k, number in enumerate(known)}
    for number in program.needed(targets, known):
        step = program.step(number)
        args = tuple([renumbered[arg] for arg in step.args])
        renumbered[number] = builder.add(step._replace(args=args))
    return builder.finish(*[renumbered[number] for number in targets])
