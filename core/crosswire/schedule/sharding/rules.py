"""Runs an op on every part of its sharded operands at once, by a rule for each family."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from crosswire.functions import elementwise, reductions
from crosswire.functions.casting import astype
from crosswire.functions.joining import concat, stack
from crosswire.functions.views import reshape
from crosswire.ops.elementwise import ASTYPE
from crosswire.ops.fused import FUSED
from crosswire.ops.reduce import REDUCTIONS
from crosswire.plugin import Call, Device, DType, Op, Program, Spec, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Abstract, Array, may_overlap
from crosswire.runtime.dispatch import active, apply, apply_into, moved, step_by_step
from crosswire.runtime.explain import Rehearsal
from crosswire.runtime.routing import needs_no_kernel
from crosswire.runtime.signature import typed_call
from crosswire.schedule.running import lanes
from crosswire.schedule.running.split import LEAST_OVERLAP
from crosswire.schedule.sharding.array import ShardedArray, keys, replaced, unsupported

Axes = Sequence[int | None]
"""For each operand, its axis that is cut, or None if every part needs all of it."""


def apply_to_parts(op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
    """The op's result: sharded if the cut axis is still there, else plain."""
    own = {key: value for key, value in params.items() if key not in ("device", "out")}
    if "out" in params:
        return _in_place(op, operands, own)
    lead = max([x for x in operands if isinstance(x, ShardedArray)], key=lambda x: x.nbytes)
    call = typed_call(op, [_in_one_piece(x, lead) for x in operands], own)
    run = partial(apply, op, **own)
    rule = _RULES.get(op.name) or (_by_program if call.program else _RULES.get(op.family))
    if rule is None and op.portable and op.family in ("composite", "custom"):
        return op.portable(*operands, **own)
    if _uncut(operands) and rule in (None, _by_batch) and not (rule and _in_batch(lead)):
        return run(*_as_plain(operands, operands[0].device if op.updates else lead.device))
    if rule is None:
        raise unsupported(op.name)
    if needs_no_kernel(call):
        return run(*[x.to_device(lead.device) if isinstance(x, Array) else x for x in operands])
    return rule(call, run, operands, lead)


def _in_place(op: Op, operands: Sequence[Any], params: dict[str, Any]) -> None:
    target = operands[-1]
    if not isinstance(target, ShardedArray):
        if not _uncut(operands):
            raise unsupported("storing in a plain array")
        return apply_into(target, op, *_as_plain(operands[:-1], target.device), **params)
    *inputs, out = [_in_one_piece(x, target) for x in operands]
    call = typed_call(op, inputs, {**params, "out": out._spec})

    # One part's write must not reach what another has yet to read.
    operands = [*[_apart(x, target) for x in operands[:-1]], target]

    def store(*parts: Any) -> None:
        apply_into(parts[-1], op, *parts[:-1], **params)

    _each(call, store, operands, _aligned(operands, target), target)


def _uncut(operands: Sequence[Any]) -> bool:
    """Whether each sharded operand is one part, as where the cut axis has length 1."""
    return all(len(x.parts) == 1 for x in operands if isinstance(x, ShardedArray))


def _as_plain(operands: Sequence[Any], device: Device) -> list[Any]:
    """Uncut operands as plain arrays of one device."""
    plain = [x.parts[0] if isinstance(x, ShardedArray) else x for x in operands]
    return [moved(x, device) if isinstance(x, Array) else x for x in plain]


def _in_batch(x: ShardedArray) -> bool:
    return x.axis < x.ndim - 2


def _apart(x: Any, target: ShardedArray) -> Any:
    plain = isinstance(x, Array) and not isinstance(x, ShardedArray)
    if plain and any(x.device is part.device and may_overlap(x, part) for part in target.parts):
        return astype(x, x.dtype)
    return x


def _in_one_piece(x: Any, lead: ShardedArray) -> Any:
    """What stands for an operand, so that the op's own rule checks and types the whole call."""
    return Abstract(Spec(lead.device, x.dtype, x.shape)) if isinstance(x, Array) else x


def _aligned(operands: Sequence[Any], lead: ShardedArray) -> Axes:
    """The axes that broadcast against the cut one."""
    back, length = lead.ndim - lead.axis, lead.shape[lead.axis]
    shapes = [x.shape if isinstance(x, Array) else () for x in operands]
    return [len(s) - back if len(s) >= back and s[-back] == length else None for s in shapes]


def _cut_like(x: Any, axis: int | None, lead: ShardedArray) -> Sequence[Any]:
    devices = [part.device for part in lead.parts]
    if isinstance(x, ShardedArray):
        if (x.axis, x.lengths, [part.device for part in x.parts]) == (axis, lead.lengths, devices):
            return x.parts
        x = x.gather()
    if not isinstance(x, Array):
        return [x] * len(devices)
    pieces = [x] * len(devices) if axis is None else [x[key] for key in keys(lead.lengths, axis)]
    return list(map(moved, pieces, devices))


def _each(
    call: Call,
    function: Callable[..., Any],
    operands: Sequence[Any],
    axes: Axes,
    lead: ShardedArray,
) -> list[Any]:
    """What a function gives for each part."""
    # All copies come first, as one would wait for the work of the device that it leaves.
    pieces = [_cut_like(x, axis, lead) for x, axis in zip(operands, axes, strict=True)]
    works = [partial(function, *args) for args in zip(*pieces, strict=True)]
    if call.nbytes + call.operations < 2 * LEAST_OVERLAP or active().defers:
        return [work() for work in works]
    return lanes.run(
        [lanes.Task(str(p.device), [w]) for p, w in zip(lead.parts, works, strict=True)]
    )


def _joined(results: list[Any], axis: int) -> Any:
    if isinstance(results[0], tuple):
        return tuple([ShardedArray(parts, axis) for parts in zip(*results, strict=True)])
    return ShardedArray(results, axis)


def _stacked(results: Sequence[Array], lead: ShardedArray) -> Array:
    return stack([moved(result, lead.device) for result in results])


def _total(call: Call, results: Sequence[Array], lead: ShardedArray) -> Array:
    total = reductions.sum(_stacked(results, lead), axis=0)
    return astype(total, call.outputs[0].dtype, copy=False)


def _by_program(
    call: Call, run: Callable[..., Any], operands: Sequence[Any], lead: ShardedArray
) -> Any:
    assert call.program is not None
    axis = len(call.shape) - lead.ndim + lead.axis
    if any(step.op == "index" for step in call.program.steps):
        raise unsupported("this function")
    across = call.program.reduces and call.params["axis"] == axis
    if across and not _is_total(call):
        return step_by_step(call, operands)
    if lead.shape[lead.axis] != call.shape[axis]:
        whole = [x.gather() if x is lead else x for x in operands]
        if not any(isinstance(x, ShardedArray) for x in whole):
            whole = _as_plain(whole, lead.device)
        return run(*whole)
    axes = _aligned(operands, lead)
    cut = next(i for i, x in enumerate(operands) if x is lead)

    def on_part(*parts: Any, **params: Any) -> Any:
        shape = replaced(call.shape, axis, parts[cut].shape[lead.axis])
        return run(*parts, shape=shape, **params) if "shape" in call.params else run(*parts)

    if not across:
        return _joined(_each(call, on_part, operands, axes, lead), axis)
    first, second = _in_two_rounds(call.program)
    found = _each(
        call, partial(on_part, program=first, per_row=first.outputs), operands, axes, lead
    )
    columns = zip(*found, strict=True) if first.outputs[1:] else [found]
    totals = [concat([moved(x, lead.device) for x in column], axis=axis) for column in columns]
    return run(*totals, program=second, shape=totals[0].shape, per_row=second.outputs)


def _is_total(call: Call) -> bool:
    """Whether a program's results follow from one round of reductions that can be done in parts."""
    program = call.program
    assert program is not None
    return (
        set(call.params.get("per_row", ())) == set(program.outputs) <= program.per_row
        and len(program.passes) == 1
        and all(program.step(value).op != "mean" for value in program.passes[0])
    )


@lru_cache(maxsize=256)
def _in_two_rounds(program: Program) -> tuple[Program, Program]:
    """What gives one part's reductions, and what gives the results from those of all parts."""
    (totals,) = program.passes
    first = Program(program.inputs, program.steps[: max(totals) + 1 - len(program.inputs)], totals)
    f = Builder([program.dtypes[value] for value in totals])
    new = {value: f(program.step(value).op, i) for i, value in enumerate(totals)}
    for value in program.needed(program.outputs, totals):
        step = program.step(value)
        new[value] = f.add(step._replace(args=tuple([new[arg] for arg in step.args])))
    return first, f.finish(*[new[value] for value in program.outputs])


def _by_batch(
    call: Call, run: Callable[..., Any], operands: Sequence[Any], lead: ShardedArray
) -> Any:
    if not _in_batch(lead):
        raise unsupported(f"{call.op} across the cut axis")
    axis = max(spec.ndim for spec in call.inputs) - lead.ndim + lead.axis
    return _joined(_each(call, run, operands, _aligned(operands, lead), lead), axis)


def _by_heads(
    call: Call, run: Callable[..., Any], operands: Sequence[Any], lead: ShardedArray
) -> Any:
    """Attention, whose output has the tokens before the heads."""
    if lead.axis == 0 and "pages" in call.params.get("optional", ()):
        raise unsupported("paged attention that is cut across sequences or pages")
    lengths = {spec.shape[lead.axis] for spec in call.inputs}
    if lead.axis > 1 or not lengths <= {1, lead.shape[lead.axis]}:
        raise unsupported("attention that is cut across tokens or grouped heads")
    return _joined(_each(call, run, operands, _aligned(operands, lead), lead), 2 * lead.axis)


def _by_images(
    call: Call, run: Callable[..., Any], operands: Sequence[Any], lead: ShardedArray
) -> Any:
    """Convolution and pooling. Each part gets all of the other operands."""
    x = operands[0]
    if not isinstance(x, ShardedArray):
        return run(*[each.to_device(x.device) for each in operands])
    if x.axis > call.op.name.endswith("pool"):
        if _uncut(operands):
            return run(*_as_plain(operands, x.device))
        raise unsupported(f"{call.op} across the cut axis")
    return _joined(_each(call, run, operands, [x.axis, *[None] * len(operands[1:])], x), x.axis)


def _by_product(
    call: Call, run: Callable[..., Any], operands: Sequence[Any], lead: ShardedArray
) -> Any:
    (a, b), (out,), left = operands, call.outputs, lead is operands[0]
    inner, other = (a.ndim - 1, max(b.ndim - 2, 0)), b if left else a
    if lead.axis == inner[not left]:
        wide = partial(run, out_dtype=dtypes.widened(out.dtype))
        return _total(call, _each(call, wide, operands, inner, lead), lead)
    from_end = lead.ndim - lead.axis
    axes: Axes = (lead.axis, None) if left else (None, lead.axis)
    if from_end > 2:
        axes = _aligned(operands, lead)
    # A vector on the right takes the result's last axis away; one on the left, the one before.
    lost = other.ndim == 1 and from_end > 1
    return _joined(_each(call, run, operands, axes, lead), out.ndim - from_end + lost)


def _by_segments(
    call: Call, run: Callable[..., Any], operands: Sequence[Any], lead: ShardedArray
) -> Any:
    if lead.axis:
        return _joined(_each(call, run, operands, (1, None), lead), 1)

    def widely(x: Array, ids: Array) -> Any:
        return run(astype(x, dtypes.widened(x.dtype), copy=False), ids)

    return _total(call, _each(call, widely, operands, (0, 0), lead), lead)


def _by_reduction(
    call: Call, run: Callable[..., Any], operands: Sequence[Any], x: ShardedArray
) -> Any:
    axes, name, (out,) = call.params["axis"], call.op.name, call.outputs
    if x.axis not in axes:
        dropped = 0 if call.params["keepdims"] else sum(axis < x.axis for axis in axes)
        return _joined(_each(call, run, [x], [x.axis], x), x.axis - dropped)
    result = _ACROSS.get(name, _twice)(replace(call, params={**call.params, "keepdims": True}), x)
    return reshape(astype(result, out.dtype, copy=False), out.shape)


def _partials(name: str, call: Call, x: ShardedArray, **params: Any) -> Array:
    """A reduction of each part, stacked on the first device. 16-bit floats are not rounded."""

    def of_part(part: Array) -> Any:
        if name not in ("sum", "prod") and part.dtype in dtypes.HALVES:
            part = apply(ASTYPE, part, dtype=dtypes.float32)
        return apply(REDUCTIONS[name], part, axis=call.params["axis"], keepdims=True, **params)

    return _stacked(_each(call, of_part, [x], [x.axis], x), x)


def _twice(call: Call, x: ShardedArray) -> Array:
    name = call.op.name
    wide = {"dtype": dtypes.widened(call.outputs[0].dtype)} if name in ("sum", "prod") else {}
    return apply(call.op, _partials(name, call, x, **wide), axis=0, keepdims=False, **wide)


def _weighted(partials: Array, x: ShardedArray) -> Array:
    """The mean over all parts, from that of each."""
    shares = [partials[i] * (length / x.shape[x.axis]) for i, length in enumerate(x.lengths)]
    return reductions.sum(stack(shares), axis=0)


def _mean(call: Call, x: ShardedArray) -> Array:
    return _weighted(_partials("mean", call, x), x)


def _spread(call: Call, x: ShardedArray) -> Array:
    """It works with halves and roots, as a whole distance or a square may overflow."""
    # The parts' means are taken of centred values, as they would cancel if those were offset.
    centre = _mean(call, x)
    centred = apply(FUSED, x, centre, program=_half_distance(x.dtype, centre.dtype), shape=x.shape)
    means = _partials("mean", call, centred)
    between = elementwise.abs(means - _weighted(means, x))
    roots = elementwise.hypot(_partials("std", call, centred, correction=0.0), between)
    count = x.size // call.outputs[0].size
    weight = 4 * count / (count - call.params["correction"]) / x.shape[x.axis]
    shares = [roots[i] * math.sqrt(weight * length) for i, length in enumerate(x.lengths)]
    deviation = reduce(elementwise.hypot, shares)
    return deviation if call.op.name == "std" else elementwise.square(deviation)


@cache
def _half_distance(given: DType, centre: DType) -> Program:
    f = Builder([given, centre])
    half = f.constant(0.5, centre)
    return f.finish(f("subtract", *[f("multiply", f.cast(k, centre), half) for k in (0, 1)]))


def _product(call: Call, x: ShardedArray) -> Array:
    """The parts are gathered if one's product has left the range and another may bring it back.

    A trace cannot look, and always gathers them.
    """
    dtype, axes = dtypes.widened(call.outputs[0].dtype), call.params["axis"]
    if dtype.kind not in "fc":
        return _twice(call, x)
    partials = _partials("prod", call, x, dtype=dtype)
    sizes = elementwise.abs(partials)
    least, most = reductions.min(sizes, axis=0), reductions.max(sizes, axis=0)
    under = (least < float(np.finfo(dtype).smallest_normal)) & (most > 1)
    # An infinite complex number times any other has a NaN in it.
    over = elementwise.isinf(most) & ((least < 1) | (dtype.kind == "c"))
    if not isinstance(active(), Rehearsal) and not reductions.any(under | over):
        return reductions.prod(partials, axis=0)
    return reductions.prod(x.gather(), axis=axes, dtype=dtype, keepdims=True)


def _position(call: Call, x: ShardedArray) -> Array:
    axes, name = call.params["axis"], call.op.name
    local, values = _partials(name, call, x), _partials(name.removeprefix("arg"), call, x)
    inner = math.prod([x.shape[axis] for axis in axes if axis > x.axis])
    starts = np.cumsum([0, *x.lengths]) * inner
    positions = [
        local[i] // int(end - start) * int(starts[-1]) + local[i] % int(end - start) + int(start)
        for i, (start, end) in enumerate(pairwise(starts))
    ]
    best = apply(REDUCTIONS[name.removeprefix("arg")], values, axis=0, keepdims=False)
    wins = (values == best) | (values != values)
    return reductions.min(elementwise.where(wins, stack(positions), x.size), axis=0)


_ACROSS = {
    "prod": _product,
    "mean": _mean,
    "var": _spread,
    "std": _spread,
    "argmin": _position,
    "argmax": _position,
}
_RULES: dict[str, Callable[[Call, Callable[..., Any], Sequence[Any], ShardedArray], Any]] = {
    "reduce": _by_reduction,
    "matmul": _by_product,
    "byte_matmul": _by_product,
    "linalg": _by_batch,
    **dict.fromkeys(["attention", "extended_attention"], _by_heads),
    "segment_sum": _by_segments,
    **dict.fromkeys(["conv", "conv_transpose", "max_pool", "avg_pool"], _by_images),
}
