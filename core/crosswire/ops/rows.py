"""Softmax and the norms. Each is a program along one axis, so each runs as one kernel."""

from collections.abc import Callable
from functools import lru_cache, partial

from crosswire.ops import checks
from crosswire.plugin import Call, Device, DType, Op, Program, Spec, dtypes
from crosswire.plugin.program import Builder

Formula = Callable[..., int]


def _softmax(f: Builder, x: int) -> int:
    weights = f("exp", f("subtract", x, f("max", x)))
    return f("multiply", weights, f("reciprocal", f("sum", weights)))


def _log_softmax(f: Builder, x: int) -> int:
    shifted = f("subtract", x, f("max", x))
    return f("subtract", shifted, f("log", f("sum", f("exp", shifted))))


def _rms_norm(f: Builder, x: int, weight: int, eps: int) -> int:
    scale = f("reciprocal", f("sqrt", f("add", f("mean", f("square", x)), eps)))
    return f("multiply", f("multiply", x, scale), weight)


def _layer_norm(f: Builder, x: int, weight: int, bias: int, eps: int) -> int:
    # The second round takes out the rounding of the first mean, which is large in an offset row.
    for _ in range(2):
        x = f("subtract", x, f("mean", x))
    return f("add", _rms_norm(f, x, weight, eps), bias)


def _rule(formula: Formula, op: Op, device: Device, x: Spec, *others: Spec, axis: int) -> Call:
    checks.require_arrays(op, x)
    dtype = checks.floating(device, x.dtype)
    for spec in (x, *others):
        checks.require_kind(op, spec.dtype, "biuf")
        if spec is not x and checks.broadcast(x.shape, spec.shape) != x.shape:
            raise ValueError(f"{op}: an operand of shape {spec.shape} does not fit {x.shape}")
    inputs = (x, *[s.dense(dtypes.widened(dtype)) if s.scalar else s for s in others])
    program = _program(formula, tuple([spec.dtype for spec in inputs]), dtype)
    params = {"axis": checks.one_axis(axis, x.ndim)}
    operations = x.size * len(program.steps)
    return Call(op, device, inputs, (x.dense(dtype),), params, program, x.shape, operations)


@lru_cache(maxsize=256)
def _program(formula: Formula, inputs: tuple[DType, ...], dtype: DType) -> Program:
    f = Builder(inputs)
    args = [f.cast(value, dtypes.widened(dtype)) for value in range(len(inputs))]
    return f.finish(f.cast(formula(f, *args), dtype))


SOFTMAX = Op("softmax", "nn", partial(_rule, _softmax))
LOG_SOFTMAX = Op("log_softmax", "nn", partial(_rule, _log_softmax))
RMS_NORM = Op("rms_norm", "nn", partial(_rule, _rms_norm))
LAYER_NORM = Op("layer_norm", "nn", partial(_rule, _layer_norm))
