"""Powers of two, and numbers with an exponent of their own, whose products never leave the range.

Zeros, infinities and NaNs stay in the mantissa, where they multiply as they always do.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crosswire import lang
from crosswire.lang import Value
from crosswire.plugin import DType, dtypes

_ROOM = 2.0**100
"""A plain product within this factor of 1 is far enough from the ends of a float32's range."""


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

    def value(self, factor: Any = None) -> Any:
        """The number as a float, rounded once. ``factor`` is one of the sound `plain_products`."""
        mantissa, exponent = self.normal()
        mantissa = mantissa if factor is None else mantissa * factor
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


def plain_products(factors: Sequence[Value], wants_all: bool = False) -> tuple[list[Any], Any]:
    """The running products as plain floats, and whether the last is sound, or all of them are.

    A sound one has lost nothing to the ends of the range, and can take a mantissa. This costs half
    of what `split` does for each factor, and nearly always suffices.
    """
    products, least = [factors[0]], _size(factors[0])
    for factor in factors[1:]:
        products.append(products[-1] * factor)
        least = lang.apply("fmin", least, _size(products[-1]))
    is_sound = least > 1 / _ROOM
    # An overflow on the way shows in the last, as an infinity or a NaN.
    for product in products if wants_all else products[-1:]:
        is_sound &= _size(product) < _ROOM
    return products, is_sound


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
    return assembled([part * by for part in components(x)])


def components(x: Value) -> list[Any]:
    """A real number itself, or the two parts of a complex one."""
    return [x.real, x.imag] if x.kind == "c" else [x]


def assembled(parts: Sequence[Any]) -> Any:
    """The number that has these `components`."""
    return lang.make_complex(*parts) if len(parts) == 2 else parts[0]


def _size(x: Value) -> Any:
    return abs(x.real) + abs(x.imag) if x.kind == "c" else abs(x)


def _coarse(bits: Value, real: DType) -> Any:
    """The exponent's two lowest bits become 01, which takes one instruction."""
    fraction = np.finfo(real).nmant
    return (bits & (2 * _bias(real) - 2) << fraction | 1 << fraction).view(real)


def _bits(x: Value) -> Any:
    return x.view(f"u{x.dtype.itemsize}")


def _bias(real: DType) -> int:
    return np.finfo(real).maxexp - 1
