"""Exact remainders and floored quotients of floats, in vectors.

Each function takes ``otherwise``, which gives its result for any arguments, one lane at a time.
"""

import math
from collections.abc import Callable

import numpy as np

from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.values import Value, alike, fma, intrinsic, where
from crosswire_cpu.device import target

Otherwise = Callable[[Value, Value], Value]


def truncated(code: Code, a: Value, b: Value, otherwise: Otherwise) -> Value:
    """The remainder that has the sign of ``a``."""
    return _divided(code, a, b, otherwise, lambda quotient, rest: rest)


def remainder(code: Code, a: Value, b: Value, otherwise: Otherwise) -> Value:
    """The remainder that has the sign of ``b``."""

    def finish(quotient: Value, rest: Value) -> Value:
        return intrinsic("copysign", where(_overshoots(rest, b), rest + b, rest), b)

    return _divided(code, a, b, otherwise, finish)


def floor_divide(code: Code, a: Value, b: Value, otherwise: Otherwise) -> Value:
    def finish(quotient: Value, rest: Value) -> Value:
        return where(_overshoots(rest, b), quotient - 1, quotient)

    return _divided(code, a, b, otherwise, finish)


def _overshoots(rest: Value, b: Value) -> Value:
    return (rest != 0) & ((rest < 0) ^ (b < 0))


def _divided(code: Code, a: Value, b: Value, otherwise: Otherwise, finish: Otherwise) -> Value:
    """``finish`` gets the quotient rounded toward zero, and its remainder.

    While that quotient is a whole number that the dtype holds, a fused multiply-add gives the
    remainder without rounding. The division can only round up to the next whole number.
    """
    if not (target.has("fma") or target.ARM):
        return otherwise(a, b)
    a, b = alike(a, b)
    size, step = abs(a), abs(b)
    whole = intrinsic("trunc", size / step)
    rest = fma(-whole, step, size)
    whole, rest = where(rest < 0, whole - 1, whole), where(rest < 0, rest + step, rest)
    quotient = intrinsic("copysign", whole, a * b)
    result = Variable(finish(quotient, intrinsic("copysign", rest, a)))
    # NumPy's own quotient is rounded twice, and so is exact only up to here.
    is_hard = ~((whole < 2.0 ** (np.finfo(a.dtype).nmant - 2)) & (step < math.inf))
    with code.when(is_hard.any()):
        result.value = where(is_hard, otherwise(a, b), result.value)
    return result.value
