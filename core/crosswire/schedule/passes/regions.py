"""Nodes that can run as one program, and the rules by which they join.

Every operand of a region is seen in the region's shape, which has no axis of length 1. A value
stays inside the kernel if it is read through the very view that it was written through.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from crosswire.kernels import moments
from crosswire.ops.fused import FUSED
from crosswire.plugin import Call, DType, Program, Shape, Spec, Step, dtypes
from crosswire.plugin.layout import broadcast_strides, restrided
from crosswire.plugin.program import ROW_REDUCTIONS, Builder
from crosswire.schedule.graph import Buffer, Compute, Operand, Ref, Scalar

MOST_STEPS = 256
MOST_OPERANDS = 32
SHORT_ROW = 4096
"""Elements. Such a row stays in registers or cache, so one more pass along it costs little."""
MOST_PASSES_IF_SHORT = 64
MOST_PASSES = 4
LONGEST_SPREAD = 1 << 18
"""Elements. A variance takes three passes in a program, which pays while a row stays in a cache."""

_Change = Callable[[Spec], Spec | None]


class Member(NamedTuple):
    node: Compute
    program: Program
    inputs: tuple[Operand, ...]
    outputs: tuple[Ref, ...]
    per_row: bool = False
    """It has one element for each row of the region."""

    @property
    def rewritten(self) -> bool:
        """Whether it has fewer operands to read than its node."""
        return [*map(type, self.inputs)] != [*map(type, self.node.inputs)]


class Value(NamedTuple):
    """What a region writes that something outside it uses."""

    ref: Ref
    passes: int
    """The walks along a row that it takes."""
    users: int


@dataclass(eq=False, slots=True)
class Region:
    shape: Shape
    axis: int | None
    members: list[Member]
    inputs: dict[Operand, None]
    values: dict[Buffer, Value]
    steps: int

    @property
    def reads(self) -> Iterator[Buffer]:
        return (x.buffer for x in self.inputs if type(x) is Ref)

    @property
    def counts(self) -> bool:
        """Whether it uses the positions of elements."""
        return any(step.op == "index" for m in self.members for step in m.program.steps)

    def seen_as(self, shape: Shape, change: _Change, per_row: bool = False) -> Region | None:
        """This region without reductions in another shape, if every operand can be seen so."""
        specs = {x.spec for m in self.members for x in (*m.inputs, *m.outputs) if type(x) is Ref}
        changed = {spec: new for spec in specs if (new := change(spec))}
        if len(changed) < len(specs):
            return None

        def view(ref: Ref) -> Ref:
            return Ref(ref.buffer, changed[ref.spec], ref.offset)

        def operand(x: Operand) -> Operand:
            return view(x) if type(x) is Ref else x

        members = [
            Member(m.node, m.program, (*map(operand, m.inputs),), (*map(view, m.outputs),), per_row)
            for m in self.members
        ]
        values = {b: value._replace(ref=view(value.ref)) for b, value in self.values.items()}
        inputs = dict.fromkeys(map(operand, self.inputs))
        return Region(shape, None, members, inputs, values, self.steps)


def fusable(call: Call) -> bool:
    """Whether a call can be said as a program."""
    return _as_program(call) is not None


def region_of(node: Compute, fills: dict[Buffer, Scalar], users: dict[Buffer, int]) -> Region:
    """The region of one fusable node. A buffer that is filled with a number becomes that number."""
    form = _as_program(node.call)
    assert form is not None
    program, shape, axis, specs = form
    operands = [
        fills.get(x.buffer) or Ref(x.buffer, spec, x.offset) if type(x) is Ref else x
        for x, spec in zip(node.inputs, specs, strict=False)
    ]
    if node.call.op.name == "pow" and _is_two(operands[1]):
        program, operands = _squaring(program), operands[:1]
    outputs = [
        Ref(out.buffer, spec, out.offset)
        for out, spec in zip(node.outputs, specs[len(node.inputs) :], strict=True)
    ]
    values = {out.buffer: Value(out, len(program.passes), users[out.buffer]) for out in outputs}
    member = Member(node, program, tuple(operands), tuple(outputs))
    return Region(shape, axis, [member], dict.fromkeys(operands), values, len(program.steps))


def join(first: Region, second: Region) -> Region | None:
    """One region of both, where the last member of ``second`` reads values of ``first``."""
    aligned = _aligned(first, second)
    if aligned is None or first.steps + second.steps > MOST_STEPS:
        return None
    first, second = aligned
    last, values, passes = second.members[-1], dict(first.values), 0
    for x in last.inputs:
        if type(x) is Ref and (value := values.get(x.buffer)):
            if value.ref != x:
                return None
            values[x.buffer] = value._replace(users=value.users - 1)
            passes = max(passes, value.passes + len(last.program.passes))
    inputs = [x for x in second.inputs if type(x) is not Ref or x.buffer not in values]
    values = {buffer: value for buffer, value in values.items() if value.users} | second.values
    for out in last.outputs:
        values[out.buffer] = values[out.buffer]._replace(
            passes=max(passes, values[out.buffer].passes)
        )
    axis = second.axis if first.axis is None else first.axis
    members, steps = first.members + second.members, first.steps + second.steps
    joined = Region(first.shape, axis, members, first.inputs | dict.fromkeys(inputs), values, steps)
    if len(joined.inputs) + len(values) > MOST_OPERANDS:
        return None
    if axis is not None:
        most = MOST_PASSES_IF_SHORT if joined.shape[axis] <= SHORT_ROW else MOST_PASSES
        if passes > most or not all(v.ref.narrowed.spec.contiguous for v in values.values()):
            return None
    return joined


def _aligned(a: Region, b: Region) -> tuple[Region, Region] | None:
    """Both regions in one shape."""
    if a.members[0].node.device is not b.members[0].node.device:
        return None
    if a.shape == b.shape:
        return (a, b) if a.axis is None or b.axis in (None, a.axis) else None
    if b.axis is None and (fitted := _fitted(b, a)):
        return a, fitted
    if a.axis is None and (fitted := _fitted(a, b)):
        return fitted, b
    return None


def _fitted(region: Region, other: Region) -> Region | None:
    """A region in the other's shape: with the same elements, or with one for each row."""
    shape, axis = other.shape, other.axis
    if math.prod(region.shape) == math.prod(shape):
        return region.seen_as(shape, lambda spec: _reshaped(spec, shape))
    if axis is None or math.prod(region.shape) * shape[axis] != math.prod(shape) or region.counts:
        return None
    rows = (*shape[:axis], 1, *shape[axis + 1 :])
    return region.seen_as(shape, lambda s: (r := _reshaped(s, rows)) and _spread(r, shape), True)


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
    specs: list[Spec]
    """The inputs and then the outputs, in that shape."""


@lru_cache(maxsize=1024)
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
    found = [spec for spec in specs if spec]
    return _Form(program, shape, axis, found) if len(found) == len(specs) else None


def _reduction(call: Call) -> Program | None:
    (x,), (out,), name = call.inputs, call.outputs, call.op.name
    length, working = x.size // out.size, dtypes.widened(out.dtype)
    if name in ROW_REDUCTIONS and out.dtype != dtypes.bool_:
        return _reducing(name, x.dtype, working, out.dtype, moments.are_short(out.size, length))
    if name not in ("var", "std") or length > LONGEST_SPREAD:
        return None
    f = Builder([x.dtype])
    value, per_unit = moments.centred(f, f.cast(0, working), x.dtype, moments.headroom(length))
    value = f("subtract", value, f("mean", value))
    count = f.constant(length - call.params["correction"], working)
    variance = f("divide", f("sum", f("square", value)), count)
    return f.finish(f.cast(moments.spread(f, name, variance, per_unit), out.dtype))


def _reducing(name: str, given: DType, working: DType, wanted: DType, short: bool) -> Program:
    f = Builder([given])
    x = f.cast(0, working)
    value = moments.mean(f, x, given, short) if name == "mean" else f(name, x)
    return f.finish(f.cast(value, wanted))


def _dot(call: Call) -> Program:
    f, wanted = Builder(spec.dtype for spec in call.inputs), call.outputs[0].dtype
    product = f("multiply", *[f.cast(value, dtypes.widened(wanted)) for value in (0, 1)])
    return f.finish(f.cast(f("sum", product), wanted))


def _is_two(x: Operand) -> bool:
    return type(x) is Scalar and not x.changes and bool(x.constant == 2)


def _squaring(power: Program) -> Program:
    f = Builder(power.inputs[:1])
    squared = f("square", f.cast(0, next(s.dtype for s in power.steps if s.op == "pow")))
    return f.finish(f.cast(squared, power.dtypes[power.outputs[0]]))


def as_node(region: Region) -> Compute:
    """The one node that does the work of a region."""
    numbers: dict[Operand, int] = {x: i for i, x in enumerate(region.inputs)}
    f = Builder(x.spec.dtype for x in region.inputs)
    known: dict[tuple[Step, str], int] = {}
    for member in region.members:
        own = [numbers[x] for x in member.inputs]
        for op, args, dtype, constant in member.program.steps:
            step = Step(op, tuple([own[arg] for arg in args]), dtype, constant)
            key = step, repr(constant)
            own.append(known[key] if key in known else known.setdefault(key, f.add(step)))
        numbers.update(zip(member.outputs, [own[v] for v in member.program.outputs], strict=True))
    stored: dict[int, Ref] = {}
    for ref, _, _ in region.values.values():
        value = numbers[ref]
        stored[f("astype", value) if value in stored else value] = ref.narrowed
    inputs = tuple([x.narrowed if type(x) is Ref else x for x in region.inputs])
    nodes = [member.node for member in region.members]
    specs = [tuple([x.spec for x in operands]) for operands in (inputs, stored.values())]
    return Compute(
        call=_fused_call(f.finish(*stored), region.shape, region.axis, *specs),
        inputs=inputs,
        outputs=tuple(stored.values()),
        source=nodes[-1].source,
        why=nodes[-1].why,
        pinned=any(node.pinned for node in nodes),
        fused=tuple([name for node in nodes for name in node.fused or [node.call.op.name]]),
    )


@lru_cache(maxsize=1024)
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
