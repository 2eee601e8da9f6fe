"""Ops that compute each element from the same element of their broadcast operands."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from crosswire.ops import checks
from crosswire.ops.saturation import saturated, saturates
from crosswire.plugin import Call, Device, DType, Op, Program, Shape, Spec, dtypes, promotion
from crosswire.plugin.layout import memory_order
from crosswire.plugin.program import Builder
from crosswire.plugin.spec import row_major

PROGRAMS_KEPT = 4096


class _Typing(NamedTuple):
    """The dtypes that an op's operands are cast to, and the dtype that it gives."""

    operands: tuple[DType, ...]
    gives: DType


def _arithmetic(op: Op, device: Device, *specs: Spec) -> _Typing:
    if all(spec.scalar for spec in specs):
        checks.require_arrays(op, *specs)
    kinds, result = promotion.RULES[op.name]
    dtype = checks.common_dtype(device, specs)
    checks.require_kind(op, dtype, kinds)
    compares = result == "bool" and not op.name.startswith("logical")
    if compares and dtype.kind == "f" and {spec.dtype.kind for spec in specs} == {"i", "u"}:
        raise OverflowError(f"no dtype holds both {specs[0].dtype} and {specs[1].dtype}")
    dtype, gives = promotion.signature(op.name, dtype, device.default_float)
    return _Typing((dtype,) * len(specs), gives)


def _where(op: Op, device: Device, condition: Spec, *choices: Spec) -> _Typing:
    dtype = checks.common_dtype(device, choices)
    return _Typing((dtypes.bool_, dtype, dtype), dtype)


def _rule(
    typing: Callable[..., _Typing], op: Op, device: Device, *specs: Spec, out: Spec | None = None
) -> Call:
    elements = [(spec.dtype, spec.scalar) for spec in specs]
    return _call(op, device, specs, _program(typing, op, device, out and out.dtype, *elements), out)


@lru_cache(maxsize=PROGRAMS_KEPT)
def _program(
    typing: Callable[..., _Typing],
    op: Op,
    device: Device,
    stored: DType | None,
    *elements: tuple[DType, bool],
) -> Program:
    """All that follows from dtypes alone, which a new shape need not work out again."""
    specs = [Spec(device, dtype, (), None, scalar) for dtype, scalar in elements]
    operands, gives = typing(op, device, *specs)
    if stored is not None and not same_kind(gives, stored):
        raise TypeError(f"{op} gives {gives}, which cannot be stored in place in {stored}")
    build = Builder([d if s.scalar else s.dtype for s, d in zip(specs, operands, strict=True)])
    args = [build.cast(value, dtype) for value, dtype in enumerate(operands)]
    result = build(op.name, *args, dtype=gives)
    if op.name == "floor_divide" and dtypes.kind(gives) == "f":
        # Python's `//` gives NaN or -1 at an infinity, where the standard wants the quotient.
        infinite = build("logical_or", *[build("isinf", a, dtype=dtypes.bool_) for a in args])
        result = build("where", infinite, build("divide", *args), result)
    return build.finish(build.cast(result, gives if stored is None else stored))


def _astype(
    op: Op,
    device: Device,
    x: Spec,
    *,
    dtype: DType,
    shape: Shape | None = None,
    out: Spec | None = None,
) -> Call:
    """With ``shape``, the result is a new row-major array that ``x`` is broadcast to fill."""
    if x.dtype.kind == "c" and dtype.kind not in "cb" and x.size:
        raise TypeError(f"casting {x.dtype} to {dtype} would drop the imaginary part: use real()")
    program = _cast(dtype if x.scalar else x.dtype, dtype)
    call = _call(op, device, (x,), program, out if shape is None else Spec(device, dtype, shape))
    call.params = {"dtype": dtype} if shape is None else {"dtype": dtype, "shape": shape}
    return call


@cache
def _cast(source: DType, target: DType) -> Program:
    build = Builder([source])
    return build.finish(build.cast(0, target))


def same_kind(source: DType, target: DType) -> bool:
    """Whether a result can be stored in ``target`` without going down to a lesser kind."""
    return "buifc".index(dtypes.kind(source)) <= "buifc".index(dtypes.kind(target))


def _call(
    op: Op, device: Device, specs: tuple[Spec, ...], program: Program, out: Spec | None
) -> Call:
    """The call that stores a program's last value in ``out``, or in a new array."""
    inputs, shapes = [], []
    for spec, dtype in zip(specs, program.inputs, strict=True):
        inputs.append(spec.dense(dtype) if spec.scalar else spec)
        shapes.append(spec.shape)
    shape = checks.broadcast(*shapes)
    if out is None:
        out = _result(device, specs, shape, program.dtypes[-1])
    elif checks.broadcast(shape, out.shape) != out.shape:
        raise ValueError(f"values of shape {shape} do not fit an array of shape {out.shape}")
    return Call(op, device, tuple(inputs), (out,), {}, program, out.shape, out.size)


def _result(device: Device, specs: tuple[Spec, ...], shape: Shape, dtype: DType) -> Spec:
    for spec in specs:
        if spec.contiguous and spec.shape == shape and not spec.scalar:
            return spec.dense(dtype)
    return Spec(device, dtype, shape, _shared_order(specs, shape))


def _resized(call: Call, inputs: tuple[Spec, ...], out: Spec | None) -> Spec | None:
    if not (out or inputs):
        return None
    lead = out or inputs[0]
    shape = lead.shape
    for spec in inputs:
        if spec.shape != shape and spec.shape:
            try:
                shape = checks.broadcast(shape, spec.shape)
            except ValueError:
                return None
    if out is not None:
        return out if shape == out.shape else None
    dtype = call.outputs[0].dtype
    if lead.contiguous and lead.shape == shape:
        return lead if lead.dtype is dtype else lead.dense(dtype)
    return _result(call.device, inputs, shape, dtype)


def _resized_cast(call: Call, inputs: tuple[Spec, ...], out: Spec | None) -> Spec | None:
    if out is None and "shape" in call.params:
        return None
    return _resized(call, inputs, out)


def _shared_order(specs: tuple[Spec, ...], shape: Shape) -> Shape | None:
    """Dense strides in the axis order that all full-size operands share, so none is transposed."""
    if len(shape) < 2:
        return None
    full = [spec for spec in specs if spec.shape == shape]
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    orders = {tuple(memory_order(s.strides, axes)) for s in full if all(s.strides[a] for a in axes)}
    if len(orders) != 1:
        return None
    (order,) = orders
    strides = dict(zip(order, row_major(tuple(shape[axis] for axis in order)), strict=True))
    return tuple(strides.get(axis, 0) for axis in range(len(shape)))


def _floor_divide(xp: Any, a: Any, b: Any) -> Any:
    return xp.where(xp.isinf(a) | xp.isinf(b), a / b, xp.floor_divide(a, b))


def _expm1(xp: Any, x: Any) -> Any:
    # Adding 0 - 0j changes nothing but a real part of -0, which is to give +0.
    return xp.where(xp.isfinite(x), xp.expm1(x + complex(0.0, -0.0)), xp.exp(x) - 1)


def _tanh(xp: Any, x: Any) -> Any:
    # At an infinite real part, C gives the imaginary zero the sign of sin(2y), and not that of y.
    y = xp.tanh(x)
    flipped = xp.isinf(xp.real(x)) & (xp.signbit(xp.imag(x)) != xp.signbit(xp.imag(y)))
    return xp.where(flipped, xp.conj(y), y)


def _acosh(xp: Any, x: Any) -> Any:
    special = (xp.real(x) == 0) & xp.isnan(xp.imag(x))
    return xp.where(special, complex(np.nan, np.pi / 2), xp.acosh(x))


# By op and kind, where libraries miss the standard's special cases.
_MENDS: dict[tuple[str, str], Callable[..., Any]] = {
    ("floor_divide", "f"): _floor_divide,
    ("expm1", "c"): _expm1,
    ("tanh", "c"): _tanh,
    ("acosh", "c"): _acosh,
}


def _library(xp: Any, call: Call) -> Callable[..., Any]:
    """Libraries differ in promotion and in taking numbers, so they get arrays of one dtype."""
    assert call.program is not None
    backend, program = call.device.runtime, call.program
    if call.op.name == "astype" and saturates(program.inputs[0], program.dtypes[-1]):
        return lambda x: saturated(backend, x, program.inputs[0], program.dtypes[-1])
    step = next((s for s in program.steps if s.op == call.op.name != "astype"), None)
    function = getattr(xp, step.op) if step else lambda x: x
    if step and (mend := _MENDS.get((step.op, dtypes.kind(step.dtype)))):
        function = partial(mend, xp)
    wanted = [program.dtypes[value] for value in step.args] if step else program.inputs

    def load(spec: Spec, dtype: DType, value: Any) -> Any:
        if spec.scalar:
            return backend.from_numpy(np.asarray(value), call.device)
        return value if spec.dtype == dtype else xp.astype(value, backend.library_dtype(dtype))

    return lambda *values: function(*map(load, call.inputs, wanted, values))


ELEMENTWISE = {
    name: Op(
        name,
        "elementwise",
        partial(_rule, _arithmetic),
        _library,
        exact=name == "nextafter",
        resize=_resized,
    )
    for name in promotion.RULES
}
WHERE = Op("where", "elementwise", partial(_rule, _where), _library, exact=True, resize=_resized)
ASTYPE = Op("astype", "elementwise", _astype, _library, exact=True, resize=_resized_cast)
