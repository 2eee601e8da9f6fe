"""Softmax and the norms. Each is a program along one axis, so each runs as one kernel.

``rms_norm`` has the parameter ``tiny_eps=True`` where ``eps`` may be less than `LEAST_EPS`. Only
then do squares that underflow matter.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from crosswire.kernels import moments
from crosswire.ops import checks
from crosswire.plugin import Call, Device, DType, Op, Program, Spec, dtypes
from crosswire.plugin.program import Builder

Formula = Callable[..., int]

LEAST_EPS = float(np.finfo(np.float32).smallest_normal)


class _Row(NamedTuple):
    """What a formula may depend on."""

    given: DType
    """The dtype that its values were cast from."""
    room: float
    """The `moments.headroom` of its length."""
    tiny_eps: bool
    subnormals: bool
    """Whether its device has them."""


def _softmax(f: Builder, row: _Row, x: int) -> int:
    weights = f("exp", f("subtract", x, f("max", x)))
    return f("multiply", weights, f("reciprocal", f("sum", weights)))


def _log_softmax(f: Builder, row: _Row, x: int) -> int:
    shifted = f("subtract", x, f("max", x))
    if row.given in dtypes.HALVES:  # The sum has more than twice the digits of a 16-bit result.
        return f("subtract", shifted, f("log", f("sum", f("exp", shifted))))
    zero, one = f.constant(0, f.dtype(x)), f.constant(1, f.dtype(x))
    terms, is_greatest = f("exp", shifted), f("equal", shifted, zero, dtype=dtypes.bool_)
    # The greatest term is 1, which swallows the others where it is nearly certain. A second sum
    # leaves it out, and serves unless several terms may be the greatest.
    rest, lesser = (
        f("subtract", f("sum", terms), one),
        f("sum", f("where", is_greatest, zero, terms)),
    )
    rest = f("where", f("less", rest, one, dtype=dtypes.bool_), lesser, rest)
    return f("subtract", shifted, f("log1p", rest))


def _rms_norm(f: Builder, row: _Row, x: int, weight: int, eps: int) -> int:
    dtype = f.dtype(x)
    if row.tiny_eps or not moments.fills_range(row.given, dtype):
        return f("multiply", _normalised(f, moments.scaled(f, x, row.given, row.room), eps), weight)
    # Squares that underflow are nothing beside `eps`. For those that overflow, a second sum in the
    # same pass costs less than a pass that finds a unit. Its offset keeps ordinary values from
    # giving subnormal squares, which some processors are slow with.
    info = np.finfo(dtype)
    shrink = f.constant(2.0 ** -(info.maxexp // 2 + 16), dtype)
    offset = f.constant(2 * float(np.sqrt(info.smallest_normal)), dtype)
    shrunk = f("mean", f("square", f("add", f("multiply", x, shrink), offset)))
    plain = f("add", f("mean", f("square", x)), eps)
    fits = f("isfinite", plain, dtype=dtypes.bool_)
    above = f("where", fits, f.constant(1, dtype), shrink)
    root = f("sqrt", f("where", fits, plain, shrunk))
    if not row.subnormals:  # The largest rows would have a subnormal scale.
        quarter = f.constant(0.25, dtype)
        scale = f("divide", above, f("multiply", root, quarter))
        return f("multiply", f("multiply", f("multiply", x, scale), quarter), weight)
    scale = f("divide", above, root)
    return f("multiply", f("multiply", x, scale), weight)


def _layer_norm(f: Builder, row: _Row, x: int, weight: int, bias: int, eps: int) -> int:
    # A row far below the root of `eps` is scaled as that is, or `eps` would overflow in its unit.
    least = f("sqrt", eps) if moments.fills_range(row.given, f.dtype(x)) else None
    x, per_unit = moments.centred(f, x, row.given, row.room, least)
    centred = moments.Scaled(f("subtract", x, f("mean", x)), per_unit)
    return f("add", f("multiply", _normalised(f, centred, eps), weight), bias)


def _normalised(f: Builder, scaled: moments.Scaled, eps: int) -> int:
    """The values, divided by the root of their mean square plus ``eps``."""
    x, per_unit = scaled
    if per_unit is not None:
        # However large a constant row is, `eps` must not vanish, as that would give 0 / 0.
        tiny = f.constant(float(np.finfo(f.dtype(x)).smallest_normal), f.dtype(x))
        eps = f(
            "add", f("multiply", f("multiply", eps, per_unit), per_unit), f("minimum", eps, tiny)
        )
    return f("multiply", x, f("reciprocal", f("sqrt", f("add", f("mean", f("square", x)), eps))))


def _rule(
    formula: Formula,
    op: Op,
    device: Device,
    x: Spec,
    *others: Spec,
    axis: int,
    tiny_eps: bool = False,
) -> Call:
    checks.require_arrays(op, x)
    dtype = checks.floating(device, x.dtype)
    for spec in (x, *others):
        checks.require_kind(op, spec.dtype, "biuf")
        if spec is not x and checks.broadcast(x.shape, spec.shape) != x.shape:
            raise ValueError(f"{op}: an operand of shape {spec.shape} does not fit {x.shape}")
    inputs = (x, *[s.dense(dtypes.widened(dtype)) if s.scalar else s for s in others])
    axis = checks.one_axis(axis, x.ndim)
    row = _Row(x.dtype, moments.headroom(x.shape[axis]), tiny_eps, device.info.subnormals)
    program = _program(formula, row, tuple([spec.dtype for spec in inputs]), dtype)
    params = {"axis": axis, "tiny_eps": True} if tiny_eps else {"axis": axis}
    operations = x.size * len(program.steps)
    return Call(op, device, inputs, (x.dense(dtype),), params, program, x.shape, operations)


@lru_cache(maxsize=256)
def _program(formula: Formula, row: _Row, inputs: tuple[DType, ...], dtype: DType) -> Program:
    f = Builder(inputs)
    args = [f.cast(value, dtypes.widened(dtype)) for value in range(len(inputs))]
    return f.finish(f.cast(formula(f, row, *args), dtype))


SOFTMAX = Op("softmax", "nn", partial(_rule, _softmax))
LOG_SOFTMAX = Op("log_softmax", "nn", partial(_rule, _log_softmax))
RMS_NORM = Op("rms_norm", "nn", partial(_rule, _rms_norm))
LAYER_NORM = Op("layer_norm", "nn", partial(_rule, _layer_norm))
