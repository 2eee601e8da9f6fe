"""Products, means and spreads by a library's functions, right wherever the result can be held.

A library's partial results overflow or underflow long before that. So it gets values that are
scaled by powers of two, which rounds nothing. All of these work along the last axis.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.kernels.moments import HEADROOM, least_size
from crosswire.plugin import Device, DType, dtypes

_FRACTION_BITS = 20
"""Logarithms are added up as integers with so many, so that their rounding errors stay small."""


def mean(xp: Any, rows: Any) -> Any:
    plain = xp.mean(rows, axis=-1)
    return xp.where(xp.isfinite(plain), plain, xp.mean(rows / HEADROOM, axis=-1) * HEADROOM)


def spread(xp: Any, name: str, rows: Any, dtype: DType, function: Callable[[Any], Any]) -> Any:
    """The ``var`` or ``std``, which ``function`` gives for rows of a moderate size."""
    real = dtypes.real_of(dtype)
    size = xp.max(xp.abs(rows), axis=-1)
    size = xp.clip(size, least_size(real), float(np.finfo(real).max))
    # The distance to the float below is a power of two.
    unit = size - size * (1 - float(np.finfo(real).epsneg))
    result = function(rows * (1 / unit)[..., None]) * unit
    return result if name == "std" else result * unit


def running_product(xp: Any, device: Device, rows: Any, dtype: DType, kept: slice) -> Any:
    """The ``kept`` part of the running product.

    Each factor is scaled so that the running product stays near 1. So does the product of any
    run of neighbours, which is all that a parallel scan computes.
    """
    backend, info = device.runtime, np.finfo(dtype)
    reach = info.maxexp - 2
    powers = backend.from_numpy(np.ldexp(info.dtype.type(1), np.arange(-reach, reach + 1)), device)

    def scaled(x: Any, exponents: Any) -> Any:
        """Beyond twice the reach, a number near 1 gives zero or infinity anyway."""
        whole = xp.reshape(xp.clip(exponents, -2 * reach, 2 * reach), (-1,))
        first, second = (
            xp.reshape(xp.take(powers, part + reach), x.shape)
            for part in (whole >> 1, whole - (whole >> 1))
        )
        if dtype.kind != "c":
            return x * first * second
        # A product of complex numbers would make NaN of an infinity.
        real, imag = (part * first * second for part in (xp.real(x), xp.imag(x)))
        return backend.join_complex(real, imag, dtype)

    size = xp.clip(xp.abs(rows), 0, float(info.max))
    logarithms = xp.log2(xp.where(size > 0, size, xp.ones_like(size))) * 2**_FRACTION_BITS
    fixed = xp.astype(xp.round(logarithms), backend.library_dtype(dtypes.int64))
    totals = xp.cumulative_sum(fixed, axis=-1)
    before, after = (totals - fixed) >> _FRACTION_BITS, totals >> _FRACTION_BITS
    near_one = xp.cumulative_prod(scaled(rows, before - after), axis=-1)
    return scaled(near_one[..., kept], after[..., kept])
