"""``erf`` in vectors, within two units in the last place."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from crosswire.plugin.dtypes import float32, float64
from crosswire_cpu.common.exponential import exp, polynomial
from crosswire_cpu.common.values import Value, fma, intrinsic, where

_SERIES_TERMS = {float32: 11, float64: 19}
_TAIL = {float32: (4.0, 7), float64: (6.0, 16)}
"""Where the function has reached 1, and the degree of the polynomial between 1 and there."""


def erf(x: Value) -> Value:
    """Taylor's series below 1, and beyond it ``1 - exp(q(x) - x²)`` for a smooth ``q``."""
    size, (end, degree), scale = abs(x), _TAIL[x.dtype], 2 / math.sqrt(math.pi)
    powers = range(_SERIES_TERMS[x.dtype])
    terms = [scale * (-1) ** k / (math.factorial(k) * (2 * k + 1)) - (k == 0) for k in powers]
    near_zero = fma(size, polynomial(x * x, terms), size)
    far = where(size > end, end, size)
    smooth = polynomial(fma(far, 2 / (end - 1), (1 + end) / (1 - end)), _tail(end, degree))
    further = 1 - exp(fma(-far, far, smooth))
    return intrinsic("copysign", where(size < 1, near_zero, further), x)


@cache
def _tail(end: float, degree: int) -> list[float]:
    """The coefficients of ``q``, for an argument that is mapped to lie between -1 and 1."""
    x = np.arange(1, end, 2**-7)
    weights, t = np.array(list(map(math.erfc, x))), (2 * x - end - 1) / (end - 1)
    exact, total = np.log(weights * np.exp(x * x)), Polynomial([0.0])
    for _ in range(2):  # The second fit takes up the rounding errors of the first.
        fit = Chebyshev.fit(t, exact - total(t), degree, [-1, 1], 1e-30, w=weights)
        total += fit.convert(kind=Polynomial)
    return list(map(float, total.coef))
