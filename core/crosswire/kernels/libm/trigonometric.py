"""Sines, cosines, tangents and their inverses, for arguments of any size."""

import math
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np

from crosswire import lang
from crosswire.kernels.libm.parts import (
    HALF_PI,
    PI,
    by_width,
    copysign,
    fitted,
    in_parts,
    nearest,
    polynomial,
    reciprocal,
    split,
    sqrt,
)
from crosswire.lang import Value, fma, where
from crosswire.lang.conversions import unsigned
from crosswire.lang.values import primitive
from crosswire.plugin.dtypes import int32, int64, uint64

LARGEST_DIRECT = 2.0**14, 2.0**20
"""Up to here, three parts of a right angle leave the remainder all its digits."""
WINDOW = 4
"""The words of `_turns_per_radian` that one argument needs."""


@lang.compile_time
def _turns_per_radian(words: int) -> tuple[int, ...]:
    """The bits of 1 / 2π in 64-bit words, after a word of zeros. Machin's formula gives π."""
    one = 1 << 64 * words + 64

    def inverse_tangent(n: int) -> int:
        return sum(
            [(-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(16 * words)]
        )

    turns = (one << 64 * words) // (8 * (4 * inverse_tangent(5) - inverse_tangent(239)))
    return tuple([turns >> 64 * k & 2**64 - 1 for k in range(words, 0, -1)])


def _far(x: Value) -> tuple[Any, Any]:
    """`_reduced`, after Payne and Hanek: only a window of the bits of 1 / 2π affects the angle."""
    info, (size, exponent) = np.finfo(x.dtype), split(x)
    whole = (size.view(unsigned(x.dtype)) & 2**info.nmant - 1 | 2**info.nmant).astype(uint64)
    first = exponent - info.nmant + 64
    words, table = (
        [lang.cast(0, uint64)] * WINDOW,
        _turns_per_radian(info.maxexp // 64 + WINDOW + 1),
    )
    for place in lang.loop(first >> 6, (first >> 6) + WINDOW, unroll=1):
        word = lang.cast(0, uint64)
        for k, bits in enumerate(table):
            word = where(place == k, lang.cast(bits, uint64), word)
        words = [*words[1:], word]
    shift = (first & 63).astype(uint64)
    a, b, c = [words[k] << shift | words[k + 1] >> 1 >> 63 - shift for k in range(WINDOW - 1)]
    low = whole * b + lang.multiply_high(whole, c)
    high = whole * a + lang.multiply_high(whole, b) + (low < whole * b).astype(uint64)
    part = (high << 2 | low >> 62).astype(int64).astype(x.dtype) + (low << 2).astype(
        x.dtype
    ) * 2.0**-64
    r, quarters = part * (math.pi * 2.0**-65), (high + 2**61 >> 62).astype(int32)
    return where(abs(x) < math.inf, where(x < 0, -r, r), math.nan), where(
        x < 0, -quarters, quarters
    )


def is_near(x: Value) -> Any:
    return abs(x) <= by_width(x, *LARGEST_DIRECT)


@lang.function
def near(x: Value) -> tuple[Any, Any]:
    """`_reduced`, if the argument `is_near`."""
    (whole, quarters), r = nearest(x, 2 / math.pi), x
    for part in in_parts(HALF_PI, x.dtype, 3):
        # Each product of a zero is then -0, which keeps the sign of a zero argument.
        r = fma(whole, -part, r) if part > 0 else fma(0 - whole, part, r)
    return r, quarters


def _reduced(x: Value) -> tuple[Any, Any]:
    """An angle within π / 4 of zero, and the right angles between that and ``x``."""
    return near(x) if is_near(x) else _far(x)


@lang.compile_time
@cache
def _series(first: int, count: int) -> list[float]:
    """The sine's or the cosine's terms from the power ``first`` on, in the square of the angle."""

    def exact(z: Decimal) -> Decimal:
        return sum([-((-z) ** k) / math.factorial(2 * k + first) for k in range(20)], Decimal(0))

    return fitted(exact, 0, 0.63, count)


def _both(r: Value) -> tuple[Any, Any]:
    square = r * r
    cube = fma(r, square, 0.0)  # It is never -0, so the sine of a zero keeps its sign.
    odd = fma(cube, polynomial(square, _series(3, by_width(r, 3, 7))), r)
    return odd, fma(square, polynomial(square, _series(2, by_width(r, 4, 7))), 1)


def sine(r: Value, quarters: Value) -> Any:
    """Of an angle and so many right angles."""
    odd, even = _both(r)
    size = where(quarters & 1, even, odd)
    return where(quarters & 2, -size, size)


def sin(x: Value) -> Any:
    return sine(*_reduced(x))


def cos(x: Value) -> Any:
    r, quarters = _reduced(x)
    return sine(r, quarters + 1)


def tan(x: Value) -> Any:
    r, quarters = _reduced(x)
    odd, even = _both(r)
    return where(quarters & 1, -even, odd) / where(quarters & 1, odd, even)


def _of_half_turns(x: Value) -> tuple[Any, Any]:
    """`_reduced`, of ``π x``. Taking away whole turns is exact."""
    within, (high, low) = x - 2 * primitive("rint", 0.5 * x), in_parts(PI, x.dtype)
    whole, quarters = nearest(within, 2)
    rest = within - 0.5 * whole
    return fma(rest, high, rest * low), quarters


def sinpi(x: Value) -> Any:
    result = sine(*_of_half_turns(x))
    return where(result == 0, copysign(0, x), result)


def cospi(x: Value) -> Any:
    r, quarters = _of_half_turns(x)
    return sine(r, quarters + 1) + 0.0


def _arctangent_series(z: Decimal) -> Decimal:
    return sum([-((-z) ** k) / (2 * k + 3) for k in range(80)], Decimal(0))


def atan2(y: Value, x: Value) -> Any:
    """The angle within an octant is taken from its nearer edge, and then mirrored."""
    least, most = min(abs(x), abs(y)), max(abs(x), abs(y))
    ratio = where(most == 0, 0, where(least == math.inf, 1, least / most))
    is_far = ratio > math.tan(math.pi / 8)
    t = where(is_far, (ratio - 1) * reciprocal(ratio + 1), ratio)
    terms = fitted(_arctangent_series, 0, 0.172, by_width(x, 5, 12))
    angle, eighths = fma(t * t * t, polynomial(t * t, terms), t), is_far.astype(int32)
    for is_mirrored, about in (abs(y) > abs(x), 2), (copysign(1, x) < 0, 4):
        angle, eighths = (
            where(is_mirrored, -angle, angle),
            where(is_mirrored, about - eighths, eighths),
        )
    (high, low), whole = in_parts(PI / 4, x.dtype), eighths.astype(x.dtype)
    size = fma(whole, high, fma(whole, low, angle))
    return where((x != x) | (y != y), x + y, copysign(size, y))


def atan(x: Value) -> Any:
    return primitive("atan2", x, 1)


def asin(x: Value) -> Any:
    return primitive("atan2", x, sqrt(fma(-x, x, 1)))


def acos(x: Value) -> Any:
    return primitive("atan2", sqrt(fma(-x, x, 1)), x)


ROUTINES: dict[str, Any] = {
    each.__name__: each for each in (sin, cos, tan, sinpi, cospi, atan2, atan, asin, acos)
}
