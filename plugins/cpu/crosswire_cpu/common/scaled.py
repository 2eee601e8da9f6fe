"""Floats with an exponent of their own, so that no partial product leaves the range.

Zeros, infinities and NaNs stay in the mantissa, where they multiply as they always do.
"""

import numpy as np

from crosswire.plugin import DType
from crosswire_cpu.common.values import Value, maximum, minimum, unsigned


def split(x: Value) -> tuple[Value, Value]:
    """A mantissa in [1/2, 8), or less if ``x`` is subnormal, and an exponent as wide as ``x``."""
    info, bits = np.finfo(x.dtype), x.view(unsigned(x.dtype))
    bias = info.maxexp - 1
    # With 01 as the lowest bits of its exponent, this power of two is a normal number for any x.
    factor = ~bits & (2 * bias - 2 << info.nmant) | 1 << info.nmant
    return x * factor.view(x.dtype), bias - (factor >> info.nmant).view(signed(x.dtype))


def powers(exponent: Value, dtype: DType) -> tuple[Value, Value]:
    """Two factors that make 2 to this power, or enough to take a mantissa out of the range."""
    info = np.finfo(dtype)
    bias = info.maxexp - 1
    whole = minimum(maximum(exponent, 2 - 2 * bias), 2 * bias - 2).to(signed(dtype))
    half = whole >> 1
    return (half + bias << info.nmant).view(dtype), (whole - half + bias << info.nmant).view(dtype)


def signed(dtype: DType) -> DType:
    """The signed integer of the same size."""
    return np.dtype(f"i{dtype.itemsize}")
