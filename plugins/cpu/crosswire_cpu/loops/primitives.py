"""The ops of the kernel language's IR that compute, on numbers and on vectors."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from crosswire.lang.folding import COMPARISONS
from crosswire.plugin import DType
from crosswire.plugin.dtypes import float16, float32, float64, int32, int64, uint64
from crosswire_cpu.common import remainders, ufuncs
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.error_function import erf
from crosswire_cpu.common.exponential import exp, expm1, log, log1p, tanh
from crosswire_cpu.common.hypotenuse import hypot
from crosswire_cpu.common.operations import borrowed
from crosswire_cpu.common.pointers import decoded, encoded
from crosswire_cpu.common.trigonometric import cos, sin
from crosswire_cpu.common.values import (
    Value,
    alike,
    call,
    intrinsic,
    joined,
    maximum,
    minimum,
    where,
)

_Table = dict[str, Callable[..., Value]]

_ANY: dict[str, Any] = {
    **COMPARISONS,
    **dict.fromkeys(["add", "wrapping_add"], operator.add),
    **dict.fromkeys(["subtract", "wrapping_subtract"], operator.sub),
    **dict.fromkeys(["multiply", "wrapping_multiply"], operator.mul),
    "negative": operator.neg,
    "select": where,
}
_WHOLE: _Table = _ANY | {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "min": lambda a, b: where(a < b, a, b),
    "max": lambda a, b: where(a > b, a, b),
    "multiply_high": lambda a, b: (a.to(uint64) * b.to(uint64) >> 32).to(a.dtype),
    "from_float16": lambda bits: decoded(bits, float16),
}
_FLOATING: _Table = _ANY | {
    **{
        name: partial(intrinsic, name)
        for name in ["sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma"]
    },
    "min": partial(intrinsic, "minnum"),
    "max": partial(intrinsic, "maxnum"),
    "maximum": maximum,
    "minimum": minimum,
    "abs": abs,
    "divide": operator.truediv,
    "erf": erf,
    "exp": exp,
    "log": log,
    "expm1": expm1,
    "log1p": log1p,
    "tanh": tanh,
    "to_float16": lambda x: encoded(x, float16),
}
_SOURCE_LANES: _Table = {
    "shuffle": lambda own, lane: lane.splat(own.lanes),
    "shuffle_xor": operator.xor,
    "shuffle_up": operator.sub,
}


def computed(code: Code, op: str, dtype: DType, args: list[Value]) -> Value:
    """An op whose result has this dtype. No lane of an integer divisor is 0."""
    if op in ("cast", "bitcast"):
        return args[0].to(dtype) if op == "cast" else args[0].view(dtype)
    if op in _SOURCE_LANES:
        return _shuffled(code, op, *args)
    if args[-1].dtype.kind != "f":
        return _divided(code, op, *args) if op in ("divide", "modulo") else _WHOLE[op](*args)
    if op in _FLOATING:
        return _FLOATING[op](*args)
    if op == "hypot":
        return hypot(code, args[0], args[1], partial(_called, code, op))
    if op == "modulo":
        return remainders.truncated(code, args[0], args[1], partial(_called, code, op))
    if op in ("sin", "cos"):
        return (sin if op == "sin" else cos)(code, args[0], partial(_called, code, op))
    return _called(code, op, *alike(*args))


def _shuffled(code: Code, op: str, x: Value, given: Value) -> Value:
    """LLVM makes one instruction of this, once it has found the lanes to be constants."""
    if x.lanes == 1:
        return x
    sources = _SOURCE_LANES[op](code.counting(x.lanes, int32), given) & (x.lanes - 1)
    return joined([x.lane(sources.lane(k)) for k in range(x.lanes)])


def _called(code: Code, op: str, *args: Value) -> Value:
    """NumPy's loop, which may be vectorised, or else the C library's function for each lane."""
    first = args[0]
    if first.lanes > 1 and op in ufuncs.BORROWED:
        return borrowed(code, op, list(args), first.lanes)
    name = ("fmod" if op == "modulo" else op) + "f" * (first.dtype == float32)
    lanes = []
    for lane in range(first.lanes):
        given = [arg.lane(lane).raw for arg in args]
        lanes.append(first.made(call(code.builder, name, given[0].type, *given)))
    return joined(lanes)


def _divided(code: Code, op: str, a: Value, b: Value) -> Value:
    """No processor divides vectors of integers, but a float64 that holds both is exact."""
    plain = operator.floordiv if op == "divide" else operator.mod
    if a.lanes == b.lanes == 1 or isinstance(b.raw, ir.Constant):
        return plain(a, b)
    a, b = alike(a, b)
    x, y = a.to(float64), b.to(float64)
    quotient = (x / y).to(int32 if a.dtype == int32 else int64).to(a.dtype)
    result = Variable(quotient if op == "divide" else a - quotient * b)
    if a.dtype.itemsize == 8:
        with code.when(((abs(x) >= 2.0**53) | (abs(y) >= 2.0**53)).any()):
            result.value = plain(a, b)
    return result.value
