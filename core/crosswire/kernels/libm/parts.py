"""What the routines are built from: exponents, polynomials, and sums that keep their errors."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal, localcontext
from functools import partial
from typing import Any

import numpy as np

from crosswire import lang
from crosswire.kernels.scaled import two_to
from crosswire.lang import Value, fma, where
from crosswire.lang.conversions import unsigned
from crosswire.lang.values import primitive
from crosswire.plugin import DType
from crosswire.plugin.dtypes import float32, int32

DIGITS = 60
"""Of the decimal numbers from which constants are worked out."""
PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459230781641")
HALF_PI = Decimal("1.570796326794896619231321691639751442098584699687552910487472296")
LN2 = Decimal("0.693147180559945309417232121458176568075500134360255254120680009")

copysign, sqrt = partial(primitive, "copysign"), partial(primitive, "sqrt")


@lang.compile_time
def by_width(x: Value, narrow: Any, wide: Any) -> Any:
    return narrow if x.dtype == float32 else wide


@lang.compile_time
def in_parts(number: Decimal, dtype: DType, count: int = 2) -> list[float]:
    """Floats whose sum is the number, each as near to the rest as it can be."""
    parts = []
    for _ in range(count):
        parts.append(float(dtype.type(float(number))))
        number -= Decimal(parts[-1])
    return parts


@lang.compile_time
def polynomial(x: Value, coefficients: Sequence[float]) -> Any:
    """With the coefficients of rising powers."""
    total = lang.cast(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


@lang.compile_time
def fitted(exact: Callable[[Decimal], Decimal], low: float, high: float, count: int) -> list[float]:
    """The coefficients of the polynomial that meets a function at so many of Chebyshev's points."""
    angles = [math.pi * (k + 0.5) / count for k in range(count)]
    points = [Decimal((low + high + (high - low) * math.cos(angle)) / 2) for angle in angles]
    with localcontext(prec=DIGITS):
        slopes, total = list(map(exact, points)), [Decimal(0)]
        for order in range(1, count):
            for k in reversed(range(order, count)):
                slopes[k] = (slopes[k] - slopes[k - 1]) / (points[k] - points[k - order])
        for slope, point in zip(slopes[::-1], points[::-1], strict=True):
            pairs = zip([slope, *total], [*total, Decimal(0)], strict=True)
            total = [lower - point * own for lower, own in pairs]
    return list(map(float, total[:count]))


def is_ordinary(x: Value) -> Any:
    """Whether it is finite and not zero."""
    return (abs(x) < math.inf) & (x != 0)


def split(x: Value, least: float = 1) -> tuple[Any, Any]:
    """An ordinary ``abs(x)`` as a number from ``least`` up to twice that, and a power of two."""
    info, word = np.finfo(x.dtype), unsigned(x.dtype)
    is_subnormal, boost = abs(x) < float(info.smallest_normal), info.nmant + 1
    lowest, one = [lang.cast(number, x.dtype).view(word) for number in (least, 1)]
    bits = where(is_subnormal, abs(x) * 2.0**boost, abs(x)).view(word) + (one - lowest)
    exponent = (bits >> info.nmant).astype(int32) - where(is_subnormal, boost, 0)
    return ((bits & 2**info.nmant - 1) + lowest).view(x.dtype), exponent - (info.maxexp - 1)


def scaled(x: Value, exponent: Any) -> Any:
    """``x * 2**exponent`` in two steps, as the power alone may be out of range."""
    most = 2 * np.finfo(x.dtype).maxexp - 4
    exponent = min(max(exponent, -most), most)
    return x * two_to(exponent >> 1, x.dtype) * two_to(exponent - (exponent >> 1), x.dtype)


def nearest(x: Value, factor: float) -> tuple[Any, Any]:
    """The whole number nearest to a product below 2^22, as a float and as an int32."""
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = fma(x, factor, shifter)
    low_bits = shifted.view(unsigned(x.dtype)).astype(int32)
    return shifted - shifter, low_bits - by_width(x, 0x4B400000, 0)


def exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum and its error."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    product = a * b
    return product, fma(a, b, -product)


def reciprocal(x: Any) -> Any:
    """To about a unit in the last place, of a number between 2^-100 and 2^100."""
    rough = lang.approximate_reciprocal(x.astype(float32)).astype(x.dtype)
    for _ in lang.unrolled(by_width(x, 1, 2)):
        rough = fma(rough, fma(-x, rough, 1), rough)
    return rough
