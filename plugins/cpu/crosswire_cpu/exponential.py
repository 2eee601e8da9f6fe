"""The exponential, written out in vectors, as softmax and the activations live on it."""

import math

import numpy as np

from crosswire.plugin.dtypes import float32, float64, int32, int64
from crosswire_cpu.values import Value, fma, where

# Terms of the series, the integer of that size, and ln 2 in two parts, of which the first is short.
_FORMATS = {
    float32: (8, int32, 0.693359375, -2.1219444005469057e-4),
    float64: (14, int64, 0.6931471803691238, 1.9082149292705877e-10),
}


def exp(x: Value) -> Value:
    """``2^n e^r`` for ``x = n ln 2 + r``, within one unit in the last place."""
    terms, integer, ln2_high, ln2_low = _FORMATS[x.dtype]
    info = np.finfo(x.dtype)
    limit = (info.nmant + 3 - info.minexp) * math.log(2)
    # Lanes that must give 0 are kept from underflowing, which is slow on some processors.
    vanishes = x < -limit
    x = where(vanishes, 0, where(x > limit, limit, x))
    # Adding this rounds to a whole number, and leaves that number in the lowest bits.
    shifter = x.full(1.5 * 2.0**info.nmant)
    shifted = fma(x, 1 / math.log(2), shifter)
    n = shifted - shifter
    r = fma(n, -ln2_low, fma(n, -ln2_high, x))
    series = x.full(1 / math.factorial(terms - 1))
    for power in reversed(range(terms - 1)):
        series = fma(series, r, 1 / math.factorial(power))
    # 2^n is applied in two halves, as it may itself be out of range where the result is not.
    whole = shifted.view(integer) - shifter.view(integer)
    half = whole >> 1
    scaled = (series.view(integer) + (half << info.nmant)).view(x.dtype)
    rest = ((whole - half + (info.maxexp - 1)) << info.nmant).view(x.dtype)
    return where(vanishes, 0, where(x != x, x, scaled * rest))
