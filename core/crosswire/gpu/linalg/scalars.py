"""Arithmetic on real or complex elements, which scales by powers of two to stay in range."""

import math
from typing import Any, NamedTuple

import numpy as np

from crosswire import lang
from crosswire.lang import Value
from crosswire.plugin import DType, dtypes


def scaled(x: Value, factor: Any) -> Any:
    """``x`` times a real number, without the products with zero that promotion would add."""
    return lang.make_complex(x.real * factor, x.imag * factor) if x.kind == "c" else x * factor


def divided(x: Value, divisor: Any) -> Any:
    """``x`` over a real number."""
    return lang.make_complex(x.real / divisor, x.imag / divisor) if x.kind == "c" else x / divisor


def squared(x: Value) -> Any:
    """The square of the absolute value."""
    return x.real * x.real + x.imag * x.imag if x.kind == "c" else x * x


def magnitude(x: Value) -> Any:
    """The absolute value of the larger component, or NaN if either is."""
    return lang.apply("maximum", abs(x.real), abs(x.imag)) if x.kind == "c" else abs(x)


def is_finite(x: Value) -> Any:
    return lang.apply("isfinite", x)


def blank(dtype: DType) -> Any:
    """What fills a matrix that has no answer."""
    return lang.cast(complex(math.nan, math.nan) if dtype.kind == "c" else math.nan, dtype)


def exponent_of(size: Value) -> Any:
    """The exponent of a real number without a sign, clamped to what `power_of_two` can negate."""
    info = np.finfo(size.dtype)
    biased = (size.view(f"u{size.dtype.itemsize}") >> info.nmant).astype(dtypes.int32)
    return _clamped(biased + info.minexp - 1, -info.minexp)


def power_of_two(exponent: Value, dtype: DType) -> Any:
    """A normal number of a dtype's precision."""
    real = dtypes.real_of(dtype)
    info = np.finfo(real)
    return ((exponent + 1 - info.minexp).astype(f"u{real.itemsize}") << info.nmant).view(real)


def _clamped(x: Value, bound: int) -> Any:
    return min(max(x, -bound), bound)


class Product(NamedTuple):
    """``fraction * 2^exponent``. The exponents add up apart, so that only the result overflows."""

    fraction: Any
    exponent: Any

    @staticmethod
    def of(x: Value) -> "Product":
        exponent = exponent_of(magnitude(x))
        return Product(scaled(x, power_of_two(-exponent, x.dtype)), exponent)

    def times(self, other: "Product") -> "Product":
        fraction, carried = Product.of(self.fraction * other.fraction)
        return Product(fraction, self.exponent + other.exponent + carried)

    def value(self) -> Any:
        dtype = self.fraction.dtype
        exponent = _clamped(self.exponent, -2 * np.finfo(dtype).minexp)
        first = power_of_two(exponent >> 1, dtype)
        return scaled(scaled(self.fraction, first), power_of_two(exponent + 1 >> 1, dtype))

    def logarithm(self) -> Any:
        """Of the absolute value."""
        size = abs(self.fraction)
        return math.log(size) + self.exponent.astype(size.dtype) * math.log(2)
