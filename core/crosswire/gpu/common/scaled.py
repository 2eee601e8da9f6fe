"""Powers of two, and numbers with an exponent of their own, whose products never leave the range.

Zeros, infinities and NaNs stay in the mantissa, where they multiply as they always do.
"""

from typing import Any, NamedTuple

import numpy as np

from crosswire import lang
from crosswire.lang import Value
from crosswire.plugin import DType, dtypes


class Scaled(NamedTuple):
    """``mantissa * 2**exponent``, where the mantissa is real or complex."""

    mantissa: Any
    exponent: Any

    def times(self, other: "Scaled") -> "Scaled":
        """Not normalised: a float32 has room for 4 factors from `split`, or 32 from `normal`."""
        return Scaled(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def normal(self) -> "Scaled":
        """The same number with a mantissa in [1/2, 8), unless that was subnormal."""
        own = split(self.mantissa)
        return Scaled(own.mantissa, self.exponent + own.exponent)

    def value(self) -> Any:
        """The number as a float, rounded once."""
        mantissa, exponent = self.normal()
        real = dtypes.real_of(mantissa.dtype)
        # Beyond the reach of two factors, the result is zero or infinite anyway.
        most = 2 * _bias(real) - 2
        whole = lang.apply("clip", exponent, -most, most).astype(dtypes.int32)
        first, second = two_to(whole >> 1, real), two_to(whole - (whole >> 1), real)
        return stretched(stretched(mantissa, first), second)


def split(x: Value, exponent: DType = dtypes.int32) -> Scaled:
    """``x`` with a mantissa in [1/2, 8). That of a subnormal float32 may be as small as 2^-23."""
    size = lang.apply("fmax", abs(x.real), abs(x.imag)) if x.kind == "c" else x
    factor = per_unit(size)
    biased = (_bits(factor) >> np.finfo(factor.dtype).nmant).astype(dtypes.int32)
    return Scaled(stretched(x, factor), (_bias(factor.dtype) - biased).astype(exponent))


def unit(x: Value) -> Any:
    """A power of two within a factor of 8 of a real ``x``. It is a normal number for any ``x``."""
    return _coarse(_bits(x), x.dtype)


def per_unit(x: Value) -> Any:
    """The reciprocal of `unit`."""
    return _coarse(~_bits(x), x.dtype)


def two_to(exponent: Value, real: DType) -> Any:
    """A power of two that is a normal number."""
    biased = (exponent + _bias(real)).astype(f"u{real.itemsize}")
    return (biased << np.finfo(real).nmant).view(real)


def stretched(x: Value, by: Any) -> Any:
    """``x`` times a real number. An infinite component does not spoil the other one."""
    return lang.make_complex(x.real * by, x.imag * by) if x.kind == "c" else x * by


def _coarse(bits: Value, real: DType) -> Any:
    """The exponent's two lowest bits become 01, which takes one instruction."""
    fraction = np.finfo(real).nmant
    return (bits & (2 * _bias(real) - 2) << fraction | 1 << fraction).view(real)


def _bits(x: Value) -> Any:
    return x.view(f"u{x.dtype.itemsize}")


def _bias(real: DType) -> int:
    return np.finfo(real).maxexp - 1
