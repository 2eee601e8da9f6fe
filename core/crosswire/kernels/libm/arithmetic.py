"""Division, roots, remainders, extremes and ``fma``.

A quotient or a root is a rough one, corrected by its exact residual. It is then the nearest float,
except in rare cases that lie within a millionth of a unit of a tie, and for subnormal results.
"""

import math
from typing import Any

import numpy as np

from crosswire import lang
from crosswire.kernels.libm.parts import (
    by_width,
    copysign,
    exact_sum,
    is_ordinary,
    reciprocal,
    scaled,
    split,
    sqrt,
)
from crosswire.kernels.scaled import per_unit, unit
from crosswire.lang import Value, fma, where
from crosswire.lang.conversions import unsigned
from crosswire.lang.values import primitive
from crosswire.plugin.dtypes import float32, float64, uint32, uint64

USUAL = 2.0**60
"""Within this factor of 1, no step of a division or a root leaves the range of float32."""


def _is_usual(x: Value) -> Any:
    return (x > 1 / USUAL) & (x < USUAL)


def _quotient(a: Value, b: Value) -> Any:
    inverse = reciprocal(b)
    rough = a * inverse
    return fma(fma(-b, rough, a), inverse, rough)


def divide(a: Value, b: Value) -> Any:
    quotient = _quotient(a, b)
    # A step that overflows leaves NaN, and a divisor too large for its reciprocal leaves zero.
    if not (abs(a) > 1 / USUAL) & (abs(quotient) > 1 / USUAL):
        (top, up), (bottom, down) = split(a), split(b)
        size = scaled(_quotient(top, bottom), up - down)
        inverse = where(b == 0, math.inf, where(abs(b) == math.inf, 0, where(b == b, 1, b)))
        size = where(is_ordinary(a) & is_ordinary(b), size, abs(a) * inverse)
        quotient = size * copysign(1, a) * copysign(1, b)
    return quotient


def _root(x: Value) -> Any:
    rough = primitive("approximate_rsqrt", x.astype(float32)).astype(x.dtype)
    root, half_inverse = x * rough, 0.5 * rough
    for _ in lang.unrolled(by_width(x, 0, 1)):
        error = fma(-root, half_inverse, 0.5)
        root, half_inverse = fma(root, error, root), fma(half_inverse, error, half_inverse)
    return fma(fma(-root, root, x), half_inverse, root)


def square_root(x: Value) -> Any:
    if x.dtype == float32:  # Only a small number needs scaling, which costs less than a branch.
        is_small = x < 1 / USUAL
        root = _root(where(is_small, x * 2.0**80, x))
        special = where(x < 0, math.nan, x * 1)
        return where((x > 0) & (x < math.inf), where(is_small, root * 2.0**-40, root), special)
    if _is_usual(x):
        return _root(x)
    size, exponent = split(x)
    root = scaled(_root(where(exponent & 1, 2 * size, size)), exponent >> 1)
    return where(x < 0, math.nan, where(is_ordinary(x), root, x * 1))


def rsqrt(x: Value) -> Any:
    if x.dtype == float32:
        is_small = x < 1 / USUAL
        rough = primitive("approximate_rsqrt", where(is_small, x * 2.0**80, x))
        special = where(x == 0, copysign(math.inf, x), math.nan)
        return where(x > 0, where(is_small, rough * 2.0**40, rough), special)
    if _is_usual(x):
        rough = primitive("approximate_rsqrt", x.astype(float32)).astype(x.dtype)
        error = fma(-x * rough, rough, 1)
        return fma(error * rough, fma(error, 0.375, 0.5), rough)
    return 1 / sqrt(x)


def approximate_reciprocal(x: Value) -> Any:
    """Without a branch, for a driver whose only division is the exact one, which has several."""
    if x.dtype == float32:
        root = primitive("approximate_rsqrt", abs(x))
        rough = copysign(root * root, x)
        return fma(rough, fma(-x, rough, 1), rough)
    # The top 20 bits of the mantissa become a float32 and come back, and the exponent is negated.
    top = (x.view(uint64) >> 32).astype(uint32)
    root = primitive("approximate_rsqrt", (top << 3 & 0x7FFFFF | 0x3F800000).view(float32))
    top = ((root * root).view(uint32) >> 3) + (2 * 1023 - 127 << 20) - (top & 0xFFF00000)
    rough = (top.astype(uint64) << 32).view(float64)
    error = fma(-x, rough, 1)
    return fma(rough, fma(error, error, error), rough)


def approximate_divide(a: Value, b: Value) -> Any:
    return a * lang.approximate_reciprocal(b)


def maximum(a: Value, b: Value) -> Any:
    """A sum makes the NaN, as GPUs add at twice the rate at which they compare or select."""
    return where((a != a) | (b != b), a + b, max(a, b))


def minimum(a: Value, b: Value) -> Any:
    return where((a != a) | (b != b), a + b, min(a, b))


def cbrt(x: Value) -> Any:
    size, exponent = split(x)
    thirds = (exponent + 3000) // 3 - 1000
    size = scaled(size, exponent - 3 * thirds)
    root = primitive("exp2", primitive("log2", size) * (1 / 3))
    root = fma(fma(-root * root, root, size), reciprocal(3 * root * root), root)
    return where(is_ordinary(x), copysign(scaled(root, thirds), x), x)


def hypot(a: Value, b: Value) -> Any:
    most = max(abs(a), abs(b))
    x, y = a * per_unit(most), b * per_unit(most)
    return where(most == math.inf, most, sqrt(fma(x, x, y * y)) * unit(most))


def modulo(a: Value, b: Value) -> Any:
    """By long division of the mantissas, as many bits at a time as their integer has room for."""
    if not (is_ordinary(a) & is_ordinary(b) & (abs(a) >= abs(b))):
        return where(abs(a) < abs(b), a, math.nan)
    digits, word = np.finfo(a.dtype).nmant, unsigned(a.dtype)
    (top, up), (bottom, down) = split(a), split(b)
    rest, divisor = [x.view(word) & 2**digits - 1 | 2**digits for x in (top, bottom)]
    rest, left = where(rest >= divisor, rest - divisor, rest), up - down
    while left > 0:
        step: Any = min(left, 8 * word.itemsize - digits - 1)
        rest, left = (rest << step.astype(word)) % divisor, left - step
    return copysign(scaled(rest.astype(a.dtype) * 2.0**-digits, down), a)


def nextafter(x: Value, toward: Value) -> Any:
    """On the bits, as a comparison of floats may take a subnormal number for zero."""
    signed, top = np.dtype(f"i{x.dtype.itemsize}"), 2 ** (8 * x.dtype.itemsize - 1) - 1
    bits = [each.view(signed) for each in (x, toward)]
    here, there = [where(each < 0, -(each & top), each) for each in bits]
    moved = copysign(
        abs(here + where(here < there, 1, -1)).view(x.dtype), where(here == 0, toward, x)
    )
    return where((x != x) | (toward != toward), x + toward, where(here == there, toward, moved))


def _halves(x: Value) -> tuple[Any, Any]:
    """Two floats of half the digits each, whose products are exact."""
    word, cut = unsigned(x.dtype), np.finfo(x.dtype).nmant // 2 + 1
    high = ((x.view(word) + (1 << cut - 1)) >> cut << cut).view(x.dtype)
    return high, x - high


def fused(a: Value, b: Value, c: Value) -> Any:
    """The product is exact. The sum may be rounded twice, which rarely changes it."""
    if a.dtype == float32 and lang.target().float64:
        return (a.astype(float64) * b + c).astype(float32)
    product, (a1, a2), (b1, b2) = a * b, _halves(a), _halves(b)
    total, error = exact_sum(product, c)
    error += a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2
    return where(is_ordinary(error), total + error, total)


ROUTINES: dict[str, Any] = {
    each.__name__: each
    for each in (divide, approximate_divide, approximate_reciprocal, rsqrt, cbrt, hypot, modulo)
}
ROUTINES |= {"sqrt": square_root, "nextafter": nextafter, "fma": fused}
ROUTINES |= {"maximum": maximum, "minimum": minimum}
