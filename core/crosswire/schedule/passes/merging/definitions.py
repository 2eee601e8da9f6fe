"""Says each op as loops, so that any element of its result can be written as a term.

A `Definition` has the loops over the op's results, and those that it reduces or scans along. The
loops follow the first output's memory, and are merged wherever every operand allows.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

from crosswire.fusion import indices, reductions, steps, terms
from crosswire.fusion.terms import Term
from crosswire.kernels.totals import MOST_NARROW_FACTORS, Mean, total_of
from crosswire.plugin import Call, Program, Shape, Spec, dtypes
from crosswire.plugin.layout import Loops, broadcast_strides, fold, memory_order
from crosswire.plugin.program import ROW_REDUCTIONS
from crosswire.plugin.spec import row_major
from crosswire.runtime.dispatch import SIGNATURES_KEPT
from crosswire.schedule.passes.products import is_thin


class Operands(Protocol):
    """Where a definition gets the elements of one node's inputs."""

    def read(self, number: int, offset: Term) -> Term:
        """The element of an input at an offset from its first."""

    def loops(self, level: int, shape: Shape) -> tuple[list[Term], list[Term]]:
        """The axes of new loops, and the coordinates in this shape that they run through."""

    def quotient(self, dividend: Term, divisor: Term) -> Term:
        """It is cheaper if the divisor is a number that does not change."""


Writer = Callable[["Definition", Operands, Sequence[Term], Sequence[Term], int], Term]


class Definition(NamedTuple):
    """Both nests have strides for the inputs, then the outputs, and then an element's position."""

    call: Call
    kept: Loops
    along: Loops
    write: Writer
    """Gives an output's element, at these coordinates in the two nests."""
    program: Program | None

    def offset(self, operand: int, kept: Sequence[Term], along: Sequence[Term]) -> Term:
        strides = *self.kept.strides[operand], *self.along.strides[operand]
        return indices.dot((*kept, *along), strides)

    def layout(self, output: int) -> list[tuple[int, int]]:
        """The number and the length of each loop that an output runs along, from the slowest."""
        operand, shape = len(self.call.inputs) + output, (*self.kept.shape, *self.along.shape)
        strides = *self.kept.strides[operand], *self.along.strides[operand]
        order = memory_order(strides, [k for k, stride in enumerate(strides) if stride])
        return [(k, shape[k]) for k in order]


@lru_cache(maxsize=SIGNATURES_KEPT)
def definition(call: Call) -> Definition | None:
    if not all(spec.size for spec in (*call.inputs, *call.outputs)):
        return None
    define = (
        _program if call.program else _BY_NAME.get(call.op.name) or _BY_NAME.get(call.op.family)
    )
    return define(call) if define else None


def _defined(
    call: Call, shape: Shape, strides: list[Shape], axes: Sequence[int], write: Writer
) -> Definition:
    others = memory_order(
        strides[len(call.inputs)], [a for a in range(len(shape)) if a not in axes]
    )
    # The last loop is the one that neighbouring work-items may share.
    along = (
        axes
        if call.op.name.startswith("arg") or not call.inputs
        else memory_order(strides[0], axes)
    )
    return Definition(
        call, fold(shape, strides, others), fold(shape, strides, along), write, call.program
    )


def _program(call: Call) -> Definition:
    assert call.program is not None
    strides = [broadcast_strides(spec, call.shape) for spec in (*call.inputs, *call.outputs)]
    strides += [row_major(call.shape)] * call.program.counts
    axes = [call.params["axis"]] if call.program.reduces else []
    return _defined(call, call.shape, strides, axes, _write_program)


def _write_program(
    own: Definition, operands: Operands, kept: Sequence[Term], along: Sequence[Term], output: int
) -> Term:
    program = own.program
    assert program is not None
    wanted, totals = program.outputs[output], dict[int, Term]()
    if program.reduces:
        axes, inside = operands.loops(1 + indices.level(kept), own.along.shape)
        known: dict[int, Term] = {}
        for number in program.needed([wanted]):
            if (
                number >= len(program.inputs)
                and (step := program.step(number)).op in ROW_REDUCTIONS
            ):
                value = _steps(own, program, operands, step.args[0], known, kept, inside)
                working = dtypes.widened(step.dtype)
                total = total_of(step.op, value.dtype, step.dtype, own.along.size)
                total = Mean("add", working, (1,)) if step.op == "mean" else total
                totals[number] = known[number] = reductions.reduction(
                    total, step.dtype, axes, value
                )
    return _steps(own, program, operands, wanted, totals, kept, along)


def _steps(
    own: Definition,
    program: Program,
    operands: Operands,
    wanted: int,
    values: dict[int, Term],
    *point: Sequence[Term],
) -> Term:
    def read(number: int) -> Term:
        return operands.read(number, own.offset(number, *point))

    position = partial(own.offset, -1, *point)
    return steps.evaluated(program, wanted, values, read, position, operands.quotient)


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    """The strides of a contiguous array that lacks some axes of a shape."""
    strides = row_major(tuple([1 if axis in axes else n for axis, n in enumerate(shape)]))
    return tuple([0 if axis in axes else stride for axis, stride in enumerate(strides)])


def _reduction(call: Call) -> Definition:
    (x,), axes = call.inputs, call.params["axis"]
    strides = [broadcast_strides(x, x.shape), _without(x.shape, axes)]
    if call.op.name.startswith("arg"):
        strides.append(_without(x.shape, [axis for axis in range(x.ndim) if axis not in axes]))
    return _defined(call, x.shape, strides, axes, _write_reduction)


def _write_reduction(
    own: Definition, operands: Operands, kept: Sequence[Term], along: Sequence[Term], output: int
) -> Term:
    call, length = own.call, own.along.size
    (x,), (out,) = call.inputs, call.outputs
    axes, inside = operands.loops(1 + indices.level(kept), own.along.shape)
    index = dtypes.int32 if length < 2**29 else dtypes.int64
    total = total_of(call.op.name, x.dtype, out.dtype, length, out.size, index)
    value, position = operands.read(0, own.offset(0, kept, inside)), own.offset(-1, kept, inside)
    correction = call.params.get("correction", 0)
    return reductions.reduction(total, out.dtype, axes, value, position, correction)


def _scan(call: Call) -> Definition:
    (x,), (out,) = call.inputs, call.outputs
    strides = [broadcast_strides(spec, x.shape) for spec in (x, out)]
    return _defined(call, x.shape, strides, [call.params["axis"]], _write_scan)


def _is_short_real_product(call: Call) -> bool:
    (out,) = call.outputs
    return out.dtype.kind == "f" and out.shape[call.params["axis"]] <= MOST_NARROW_FACTORS


def _write_scan(
    own: Definition, operands: Operands, kept: Sequence[Term], along: Sequence[Term], output: int
) -> Term:
    dtype, value = own.call.outputs[0].dtype, operands.read(0, own.offset(0, kept, along))
    value = terms.applied("astype", dtypes.widened(dtype), value)
    if own.along.size > 1:
        row = indices.dot(kept, row_major(own.kept.shape))
        op = "add" if own.call.op.name == "cumulative_sum" else "multiply"
        value = reductions.running(reductions.Scanning(op, own.along.size), value, along[0], row)
    return terms.applied("astype", dtype, value)


def _gather(call: Call) -> Definition:
    (x, *picks), (out,), axis = call.inputs, call.outputs, call.params["axis"]
    end = out.ndim - (x.ndim - axis - len(picks))
    picked, own = out.shape[axis:end], broadcast_strides(x, x.shape)
    strides = [(*own[:axis], *[0] * len(picked), *own[axis + len(picks) :])]
    strides += [
        (*[0] * axis, *broadcast_strides(i, picked), *[0] * (out.ndim - end)) for i in picks
    ]
    return _defined(call, out.shape, [*strides, out.strides], [], _write_gather)


def _write_gather(
    own: Definition, operands: Operands, kept: Sequence[Term], along: Sequence[Term], output: int
) -> Term:
    (x, *picks), axis = own.call.inputs, own.call.params["axis"]
    scaled = [(own.offset(0, kept, along), 1)]
    for k in range(len(picks)):
        value = operands.read(1 + k, own.offset(1 + k, kept, along))
        scaled.append((indices.picked(value, x.shape[axis + k]), x.strides[axis + k]))
    return operands.read(0, indices.linear(0, scaled))


def _moves_with_each_index(call: Call) -> bool:
    """An index along a broadcast axis, or one of length 1, would be dropped with its check."""
    x, axis = call.inputs[0], call.params["axis"]
    return all(broadcast_strides(x, x.shape)[axis : axis + len(call.inputs) - 1])


def _product(call: Call) -> Definition | None:
    a, b = call.inputs
    a = a if a.ndim > 1 else Spec(a.device, a.dtype, (1, *a.shape), (0, *a.strides))
    b = b if b.ndim > 1 else Spec(b.device, b.dtype, (*b.shape, 1), (*b.strides, 0))
    (m, k), n = a.shape[-2:], b.shape[-1]
    if not is_thin(call) or a.dtype.kind == "b":
        return None
    count = max(a.ndim, b.ndim) - 2
    batch = call.outputs[0].shape[:count]
    *left, row, down = broadcast_strides(a, (*batch, m, k))
    *right, across, column = broadcast_strides(b, (*batch, k, n))
    shape = (*batch, m, n, k)
    strides = [(*left, row, 0, down), (*right, 0, column, across), _without(shape, [count + 2])]
    return _defined(call, shape, strides, [count + 2], _write_product)


def _write_product(
    own: Definition, operands: Operands, kept: Sequence[Term], along: Sequence[Term], output: int
) -> Term:
    dtype = own.call.outputs[0].dtype
    working = dtypes.widened(dtypes.promote(own.call.inputs[0].dtype, dtype))
    axes, inside = operands.loops(1 + indices.level(kept), own.along.shape)
    factors = [operands.read(k, own.offset(k, kept, inside)) for k in (0, 1)]
    value = terms.applied(
        "multiply", working, *[terms.applied("astype", working, x) for x in factors]
    )
    return reductions.reduction(total_of("sum", working, working), dtype, axes, value)


_BY_NAME: dict[str, Callable[[Call], Definition | None]] = {
    "reduce": _reduction,
    "cumulative_sum": _scan,
    "cumulative_prod": lambda call: _scan(call) if _is_short_real_product(call) else None,
    "gather": lambda call: _gather(call) if _moves_with_each_index(call) else None,
    "matmul": _product,
}
