"""``sin`` and ``cos`` in vectors, within two units in the last place."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from crosswire.plugin.dtypes import float32, float64
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.exponential import polynomial
from crosswire_cpu.common.values import Value, fma, unsigned, where
from crosswire_cpu.device import target

LARGEST = {float32: 2.0**14, float64: 2.0**20}
"""Up to here, three parts of pi / 2 leave the remainder all its digits."""
_TERMS = {float32: 5, float64: 9}
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")


def sin(code: Code, x: Value, otherwise: Callable[[Value], Value]) -> Value:
    """``otherwise`` is the same function for any argument."""
    return _turned(code, x, 0, otherwise)


def cos(code: Code, x: Value, otherwise: Callable[[Value], Value]) -> Value:
    return _turned(code, x, 1, otherwise)


def _turned(code: Code, x: Value, quarters: int, otherwise: Callable[[Value], Value]) -> Value:
    """The sine of ``x`` plus so many right angles."""
    if not (target.has("fma") or target.ARM):  # The remainder needs products that are exact.
        return otherwise(x)
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = fma(x, 2 / math.pi, shifter)
    n, turns, r, left = shifted - shifter, shifted.view(unsigned(x.dtype)) + quarters, x, _HALF_PI
    for _ in range(3):
        part = float(x.dtype.type(float(left)))
        r, left = fma(n, -part, r), left - Fraction(part)
    square, powers = r * r, range(1, _TERMS[x.dtype] + 1)
    odd = polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in powers[:-1]])
    even = polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in powers])
    sine = where(x == 0, x, fma(r * square, odd, r))
    size = where((turns & 1) == 0, sine, fma(square, even, 1))
    result = Variable(where((turns & 2) == 0, size, -size))
    large = abs(x) > LARGEST[x.dtype]
    with code.when(large.any()):
        result.value = where(large, otherwise(x), result.value)
    return result.value
