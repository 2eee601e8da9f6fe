"""``hypot`` in vectors, within one unit in the last place."""

import math
from collections.abc import Callable

from crosswire.plugin.dtypes import float32, float64
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.values import Value, alike, intrinsic, where

_LARGEST = 2.0**500
"""Between this and its reciprocal, a float64 has a square that is a normal number."""


def hypot(code: Code, a: Value, b: Value, otherwise: Callable[[Value, Value], Value]) -> Value:
    """``otherwise`` is the same function for any arguments."""
    a, b = alike(a, b)
    x, y = a.to(float64), b.to(float64)
    root = intrinsic("sqrt", intrinsic("fmuladd", x, x, y * y))
    if a.dtype == float32:
        return where((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, root.to(float32))
    result = Variable(root)
    is_usual = ((x == 0) & (y == 0)) | ((root < _LARGEST) & (root > 1 / _LARGEST))
    with code.when((~is_usual).any()):
        result.value = where(is_usual, root, otherwise(a, b))
    return result.value
