"""Nodes that can run as one program, and the rules by which they join.

Every operand of a region is seen in the region's shape, which has no axis of length 1. A value
stays inside the kernel if it is read through the very view that it was written through.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

from crosswire.kernels import moments
from crosswire.ops.fused import FUSED
from crosswire.plugin import Call, DType, Program, Shape, Spec, Step, dtypes
from crosswire.plugin.layout import broadcast_strides, restrided
from crosswire.plugin.program import ROW_REDUCTIONS, Builder
from crosswire.plugin.spec import RECENT_SPECS
from crosswire.runtime.dispatch import SIGNATURES_KEPT
from crosswire.schedule.graph import Buffer, Compute, Operand, Ref, Scalar, narrowed
from crosswire.schedule.passes.cheaper import cheaper

MOST_STEPS = 256
MOST_OPERANDS = 32
SHORT_ROW = 4096
"""Elements. Such a row stays in registers or cache, so one more pass along it costs little."""
MOST_PASSES_IF_SHORT = 64
MOST_PASSES = 4
LONGEST_SPREAD = 1 << 18
"""Elements. A variance takes three passes in a program, which pays while a row stays in a cache."""

Value: TypeAlias = tuple[Ref, int, int]
"""What a region writes that something outside it uses: its view, the walks along a row that it
takes, and how many uses are left."""
_Part = TypeVar("_Part", "Member", "Region")
_FIRST, _SPEC, _DTYPE = itemgetter(0), attrgetter("spec"), attrgetter("dtype")


@dataclass(eq=False, slots=True)
class Member:
    """A node as a program, with its operands in the shape of a region."""

    node: Compute
    program: Program
    inputs: tuple[Operand, ...]
    outputs: tuple[Ref, ...]
    shape: Shape
    axis: int | None
    per_row: bool = False
    """It has one element for each row of the region."""

    @property
    def rewritten(self) -> bool:
        """Whether it has fewer operands to read than its node."""
        own = self.node.inputs
        return self.inputs is not own and [*map(type, self.inputs)] != [*map(type, own)]

    def seen_as(self, shape: Shape, rows_along: int | None) -> Member | None:
        """In another shape: with the same elements, or with one for each row along an axis."""
        per_row = rows_along is not None
        if per_row and self.program.counts:
            return None
        operands: list[Any] = []
        for x in (*self.inputs, *self.outputs):
            if type(x) is Ref:
                if (spec := _fitted(x.spec, shape, rows_along)) is None:
                    return None
                x = x.seen_as(spec)
            operands.append(x)
        count = len(self.inputs)
        inputs, outputs = tuple(operands[:count]), tuple(operands[count:])
        return Member(self.node, self.program, inputs, outputs, shape, None, per_row)


@dataclass(eq=False, slots=True)
class Region:
    """Members in an order in which they can run. It grows in place."""

    shape: Shape
    axis: int | None
    members: list[Member]
    inputs: dict[Operand, None]
    values: dict[Buffer, Value]
    steps: int = 0
    passes: int = 0
    """The most that any member's result takes."""

    @property
    def reads(self) -> set[Buffer]:
        return {x.buffer for x in self.inputs if type(x) is Ref}

    def add(self, member: Member, touches: Mapping[Buffer, int]) -> None:
        """``touches`` counts the uses of each buffer in the whole graph."""
        values, passes = self.values, 0
        for x in member.inputs:
            if type(x) is Ref and x.buffer in values:
                ref, taken, users = values[x.buffer]
                if users > 1:
                    values[x.buffer] = ref, taken, users - 1
                else:
                    del values[x.buffer]
                if taken > passes:
                    passes = taken
            else:
                self.inputs[x] = None
        if member.axis is not None:
            passes += len(member.program.passes)
            self.axis, self.passes = member.axis, max(self.passes, passes)
        for out in member.outputs:
            values[out.buffer] = out, passes, touches[out.buffer] - 1
        self.members.append(member)
        self.steps += len(member.program.steps)

    def admits(self, member: Member, touches: Mapping[Buffer, int]) -> bool:
        """Whether one kernel can do its work and that of an `aligned` member."""
        values, axis = self.values, self.axis if member.axis is None else member.axis
        if self.steps + len(member.program.steps) > MOST_STEPS:
            return False
        for x in member.inputs:
            if type(x) is Ref and x.buffer in values and values[x.buffer][0] != x:
                return False
        # Upper bounds settle most cases, without the copy that the exact answer takes.
        operands = len(self.inputs) + len(values) + len(member.inputs) + len(member.outputs)
        if operands <= MOST_OPERANDS and (
            axis is None
            or (
                self.passes + len(member.program.passes) <= _most_passes(self.shape[axis])
                and _are_dense(member.outputs)
                and self._stores_densely()
            )
        ):
            return True
        trial = self.extended(member, touches)
        return len(trial.inputs) + len(trial.values) <= MOST_OPERANDS and (
            axis is None
            or (trial.passes <= _most_passes(self.shape[axis]) and trial._stores_densely())
        )

    def extended(self, member: Member, touches: Mapping[Buffer, int]) -> Region:
        """The operands and totals that `add` would leave. Its only member is the new one."""
        inputs, values = self.inputs.copy(), self.values.copy()
        trial = Region(self.shape, self.axis, [], inputs, values, self.steps, self.passes)
        trial.add(member, touches)
        return trial

    def _stores_densely(self) -> bool:
        return _are_dense(map(_FIRST, self.values.values()))

    def seen_as(self, shape: Shape, rows_along: int | None) -> Region | None:
        """This region without reductions in another shape, if every member can be seen so."""
        members = [seen for m in self.members if (seen := m.seen_as(shape, rows_along))]
        if len(members) < len(self.members):
            return None

        def view(x: Any) -> Any:
            spec = _fitted(x.spec, shape, rows_along) if type(x) is Ref else None
            return x.seen_as(spec) if spec else x

        values = {b: (view(ref), taken, users) for b, (ref, taken, users) in self.values.items()}
        inputs = dict.fromkeys(map(view, self.inputs))
        return Region(shape, None, members, inputs, values, self.steps)


def _most_passes(length: int) -> int:
    return MOST_PASSES_IF_SHORT if length <= SHORT_ROW else MOST_PASSES


def _are_dense(refs: Iterable[Ref]) -> bool:
    for ref in refs:  # noqa: SIM110 - a generator would take twice as long
        if not (ref.spec.contiguous or narrowed(ref.spec).contiguous):
            return False
    return True


def fusable(call: Call) -> bool:
    """Whether a call can be said as a program."""
    return _as_program(call) is not None


def member_of(
    node: Compute, fills: Mapping[Buffer, Scalar], moderate: Container[Buffer] = ()
) -> Member:
    """A fusable node in its own shape. A buffer filled with a number becomes that number.

    ``moderate`` has buffers whose sums cannot overflow, so that a mean needs no second sum.
    """
    form = _as_program(node.call)
    assert form is not None
    program, shape, axis, input_specs, output_specs = form
    inputs, outputs = node.inputs, node.outputs
    if input_specs:
        inputs = _seen_as(inputs, input_specs)
    if output_specs:
        outputs = _seen_as(outputs, output_specs)
    if fills and not fills.keys().isdisjoint(node.reads):
        inputs = tuple([fills.get(x.buffer, x) if type(x) is Ref else x for x in inputs])
    if len(inputs) == 2 and (simpler := cheaper(node)):
        program, inputs = simpler, inputs[:1]
    elif node.call.op.name == "mean" and node.reads[0] in moderate:
        program = _plain_mean(*program.inputs, outputs[0].spec.dtype)
    return Member(node, program, inputs, outputs, shape, axis)


def _seen_as(operands: Sequence[Any], specs: Sequence[Spec]) -> tuple[Any, ...]:
    return tuple([x if x.spec is s else x.seen_as(s) for x, s in zip(operands, specs)])  # noqa: B905


def region_of(member: Member, touches: Mapping[Buffer, int]) -> Region:
    """The region of one member."""
    region = Region(member.shape, None, [], {}, {})
    region.add(member, touches)
    return region


def aligned(first: Region, rest: Region | None, last: Member) -> tuple[Region, Member] | None:
    """One region of ``first`` and ``rest``, and the member that reads both, in one shape.

    ``rest`` and ``last`` are aligned already. None of the three is changed.
    """
    if first.members[0].node.device is not last.node.device:
        return None
    shape, axis = last.shape, rest.axis if rest and last.axis is None else last.axis
    if first.shape != shape:
        if axis is None and (fitted := _following(first, rest, last)):
            rest, last = fitted
        elif first.axis is None and (seen := _seen_in(first, shape, axis)):
            first = seen
        else:
            return None
    elif not (axis is None or first.axis is None or first.axis == axis):
        return None
    if rest is None:
        return first, last
    both = Region(
        first.shape,
        rest.axis if first.axis is None else first.axis,
        first.members + rest.members,
        first.inputs | rest.inputs,
        first.values | rest.values,
        first.steps + rest.steps,
        max(first.passes, rest.passes),
    )
    return both, last


def _following(
    first: Region, rest: Region | None, last: Member
) -> tuple[Region | None, Member] | None:
    """``rest`` and ``last`` in the shape of ``first``."""
    if (member := _seen_in(last, first.shape, first.axis)) is None:
        return None
    region = rest and _seen_in(rest, first.shape, first.axis)
    return (region, member) if region or not rest else None


def _seen_in(part: _Part, shape: Shape, axis: int | None) -> _Part | None:
    """In another region's shape: with the same elements, or with one for each row."""
    own, size = math.prod(part.shape), math.prod(shape)
    if own == size:
        return part.seen_as(shape, None)
    return part.seen_as(shape, axis) if axis is not None and own * shape[axis] == size else None


@lru_cache(maxsize=RECENT_SPECS)
def _fitted(spec: Spec, shape: Shape, rows_along: int | None) -> Spec | None:
    if rows_along is None:
        return _reshaped(spec, shape)
    rows = _reshaped(spec, (*shape[:rows_along], 1, *shape[rows_along + 1 :]))
    return rows and _spread(rows, shape)


def _reshaped(spec: Spec, shape: Shape) -> Spec | None:
    if spec.contiguous:
        return Spec(spec.device, spec.dtype, shape)
    strides = restrided(spec, shape)
    return None if strides is None else Spec(spec.device, spec.dtype, shape, strides)


def _spread(spec: Spec, shape: Shape) -> Spec:
    if spec.shape == shape:
        return spec
    return Spec(spec.device, spec.dtype, shape, broadcast_strides(spec, shape))


class _Form(NamedTuple):
    program: Program
    shape: Shape
    axis: int | None
    inputs: Sequence[Spec]
    outputs: Sequence[Spec]
    """The specs in that shape. Either is empty if it would be the call's own."""


@lru_cache(maxsize=SIGNATURES_KEPT)
def _as_program(call: Call) -> _Form | None:
    program, full, outputs = call.program, call.shape, call.outputs
    axes = (call.params["axis"],) if program and program.reduces else ()
    if call.op.family == "reduce" and (program := _reduction(call)):
        full, axes = call.inputs[0].shape, call.params["axis"]
        rows = tuple([1 if a in axes else n for a, n in enumerate(full)])
        outputs = (Spec(call.device, outputs[0].dtype, rows),)
    elif call.op.name == "matmul" and all(spec.ndim == 1 for spec in call.inputs):
        program, full, axes = _dot(call), call.inputs[0].shape, (0,)
    if program is None or any(dtype.kind == "c" for dtype in program.dtypes):
        return None
    kept = [a for a, length in enumerate(full) if length > 1]
    along = [i for i, a in enumerate(kept) if a in axes]
    shape, axis = tuple([full[a] for a in kept]), along[0] if along else None
    if program.reduces:
        if not along or along[-1] - along[0] >= len(along):
            return None
        first, end = along[0], along[-1] + 1
        shape = (*shape[:first], math.prod(shape[first:end]), *shape[end:])
    specs = [
        s if s.scalar else _reshaped(_spread(s, full), shape) for s in (*call.inputs, *outputs)
    ]
    found = tuple([spec for spec in specs if spec])
    if len(found) < len(specs):
        return None
    read, written = found[: len(call.inputs)], found[len(call.inputs) :]
    read, written = () if read == call.inputs else read, () if written == call.outputs else written
    return _Form(program, shape, axis, read, written)


def _reduction(call: Call) -> Program | None:
    (x,), (out,), name = call.inputs, call.outputs, call.op.name
    length, working = x.size // out.size, dtypes.widened(out.dtype)
    if name in ROW_REDUCTIONS and out.dtype != dtypes.bool_:
        f, short = Builder([x.dtype]), moments.are_short(out.size, length)
        value, room = f.cast(0, working), moments.headroom(length)
        value = moments.mean(f, value, x.dtype, short, room) if name == "mean" else f(name, value)
        return f.finish(f.cast(value, out.dtype))
    if name not in ("var", "std") or length > LONGEST_SPREAD:
        return None
    f = Builder([x.dtype])
    value, per_unit = moments.centred(f, f.cast(0, working), x.dtype, moments.headroom(length))
    squares = f("square", f("subtract", value, f("mean", value)))
    if correction := call.params["correction"]:
        variance = f("divide", f("sum", squares), f.constant(length - correction, working))
    else:  # Without the length as a constant, one kernel serves every length.
        variance = f("mean", squares)
    return f.finish(f.cast(moments.spread(f, name, variance, per_unit), out.dtype))


@cache
def _plain_mean(given: DType, wanted: DType) -> Program:
    f = Builder([given])
    return f.finish(f.cast(f("mean", f.cast(0, dtypes.widened(wanted))), wanted))


def _dot(call: Call) -> Program:
    f, wanted = Builder(spec.dtype for spec in call.inputs), call.outputs[0].dtype
    product = f("multiply", *[f.cast(value, dtypes.widened(wanted)) for value in (0, 1)])
    return f.finish(f.cast(f("sum", product), wanted))


def as_node(region: Region) -> Compute:
    """The one node that does the work of a region."""
    numbers: dict[Operand, int] = {}
    inputs = []
    for x in region.inputs:
        numbers[x] = len(numbers)
        inputs.append(x.narrowed if type(x) is Ref else x)
    wiring: list[Program | int] = []
    names: list[str] = []
    count, pinned = len(numbers), False
    for member in region.members:
        node = member.node
        wiring.append(member.program)
        for x in member.inputs:
            wiring.append(numbers[x])
        for out in member.outputs:
            numbers[out], count = count, count + 1
        names += node.fused or (node.call.op.name,)
        pinned |= node.pinned
    outputs = []
    for ref, _, _ in region.values.values():
        wiring.append(numbers[ref])
        outputs.append(ref.narrowed)
    read, written = tuple(map(_SPEC, inputs)), tuple(map(_SPEC, outputs))
    program = _linked(tuple(map(_DTYPE, read)), len(region.members), tuple(wiring))
    call = _fused_call(program, region.shape, region.axis, read, written)
    joined = Compute(tuple(inputs), tuple(outputs), node.source, call, pinned, tuple(names))
    joined.why = node.why
    return joined


@lru_cache(maxsize=1024)
def _linked(inputs: tuple[DType, ...], count: int, wiring: tuple[Any, ...]) -> Program:
    """One program of ``count`` others, with each step once. A loop asks for the same many times.

    ``wiring`` has each program followed by what it reads, and then what is stored. Its numbers
    count the inputs, and then the programs' outputs.
    """
    f, words, values = Builder(inputs), iter(wiring), list(range(len(inputs)))
    known: dict[tuple[Step, str], int] = {}
    for program in islice(words, count):
        own = [values[next(words)] for _ in program.inputs]
        for op, args, dtype, constant in program.steps:
            step = Step(op, tuple([own[arg] for arg in args]), dtype, constant)
            key = step, repr(constant)
            own.append(known[key] if key in known else known.setdefault(key, f.add(step)))
        values += [own[value] for value in program.outputs]
    stored: list[int] = []
    for value in map(values.__getitem__, words):
        stored.append(f("astype", value) if value in stored else value)
    return f.finish(*stored)


@lru_cache(maxsize=SIGNATURES_KEPT)
def _fused_call(
    program: Program,
    shape: Shape,
    axis: int | None,
    inputs: tuple[Spec, ...],
    outputs: tuple[Spec, ...],
) -> Call:
    """Equal calls are one object, so that what is known of one is known of all."""
    per_row = tuple([v for v, s in zip(program.outputs, outputs, strict=True) if s.shape != shape])
    params = {"program": program, "shape": shape, "axis": axis, "per_row": per_row}
    return replace(FUSED.rule(FUSED, outputs[0].device, *inputs, **params), outputs=outputs)
