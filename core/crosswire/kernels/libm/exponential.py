"""Exponentials, logarithms, powers, and the hyperbolic functions that are made of them."""

import math
from decimal import Decimal
from typing import Any

import numpy as np

from crosswire import lang
from crosswire.kernels.libm.parts import (
    LN2,
    by_width,
    copysign,
    exact_product,
    exact_sum,
    fitted,
    in_parts,
    is_ordinary,
    nearest,
    polynomial,
    reciprocal,
    scaled,
    split,
    sqrt,
)
from crosswire.kernels.scaled import two_to
from crosswire.lang import Value, fma, where
from crosswire.lang.values import primitive
from crosswire.plugin.dtypes import float32, uint32

ONE_SIDED = 20
"""From here on, ``exp(-x)`` is lost beside ``exp(x)``."""
HUGE = 2.0**28
"""From here on, 1 is lost beside the square of a number."""


def _clamped(x: Value, base: float = math.e) -> Any:
    """Beyond these ends a power is 0 or infinite. A NaN stays."""
    info = np.finfo(x.dtype)
    end = (info.nmant + 3 - info.minexp) / math.log2(base)
    return where(x < -end, -end, where(x > end, end, x))


def _near_zero(r: Value) -> Any:
    """``exp(r) - 1``, up to half of ln 2."""
    terms = fitted(lambda r: (r.exp() - 1 - r) / (r * r), -0.35, 0.36, by_width(r, 6, 11))
    return fma(r * r, polynomial(r, terms), r)


def _reduced(x: Any) -> tuple[Any, Any]:
    """``r`` and ``n``, for ``x = r + n ln 2``."""
    (whole, n), (high, low) = nearest(x, 1 / math.log(2)), in_parts(LN2, x.dtype)
    return fma(whole, -low, fma(whole, -high, x)), n


def exp(x: Value) -> Any:
    if x.dtype != float32:
        r, n = _reduced(_clamped(x))
        return scaled(1 + _near_zero(r), n)
    # Only the whole power of two is kept in range, and the rest overflows or vanishes by itself.
    # The sum has that power's biased exponent in its low bits.
    (high, low), shifter = in_parts(1 / LN2, x.dtype), 1.5 * 2**23 + 127
    shifted = fma(min(max(x, -87), 88), high, shifter)
    rest = lang.approximate_exp2(fma(x, low, fma(x, high, shifter - shifted)))
    return rest * (shifted.view(uint32) << 23).view(float32)


def exp2(x: Value) -> Any:
    whole, n = nearest(x := _clamped(x, 2), 1)
    return scaled(1 + _near_zero((x - whole) * math.log(2)), n)


def expm1(x: Value) -> Any:
    r, n = _reduced(where(x < -2 * ONE_SIDED, -2 * ONE_SIDED, _clamped(x)))
    # One factor of two is kept back, so that the power is finite wherever the result is.
    half = two_to(lang.apply("minimum", n, np.finfo(x.dtype).maxexp) - 1, x.dtype)
    result = where(n == 0, _near_zero(r), 2 * fma(half, _near_zero(r), half - 0.5))
    return where(x == 0, x, where(x > math.log(np.finfo(x.dtype).max) + 0.1, math.inf, result))


def _atanh_terms(first: int, count: int) -> list[float]:
    """Those of ``2 atanh(s)`` from the power ``first`` on, as a polynomial in the square of s."""
    return fitted(
        lambda z: sum([2 * z**k / (2 * k + first) for k in range(30)], Decimal(0)), 0, 0.0295, count
    )


def _ratio(a: Value, b: Any) -> Any:
    """To a few units in the last place."""
    return lang.approximate_divide(a, b) if a.dtype == float32 else a * reciprocal(b)


def _log_parts(x: Value) -> tuple[Any, Any, Any]:
    """``n``, ``f`` and a small ``c``, for ``log(x) = n ln 2 + f + c``."""
    size, n = split(x, math.sqrt(0.5))
    f = size - 1
    s = _ratio(f, 2 + f)
    series, half_square = polynomial(s * s, _atanh_terms(3, by_width(x, 3, 7))), 0.5 * f * f
    return n.astype(x.dtype), f, fma(s, fma(s * s, series, half_square), -half_square)


def _of_positive(x: Value, logarithm: Value) -> Any:
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), logarithm, special)


def log(x: Value) -> Any:
    (n, f, c), (high, low) = _log_parts(x), in_parts(LN2, x.dtype)
    return _of_positive(x, fma(n, high, f + fma(n, low, c)))


def _to_base(x: Value, per_nat: Decimal) -> Any:
    """The products keep their errors, so that a power of the base has a whole logarithm."""
    (n, f, c), (high, low) = _log_parts(x), in_parts(per_nat, x.dtype)
    per_bit, rest = in_parts(per_nat * LN2, x.dtype)
    (whole, error), (part, more) = exact_product(n, per_bit), exact_product(f, high)
    total, lost = exact_sum(whole, part)
    return _of_positive(x, total + fma(c, high, fma(f, low, fma(n, rest, error + more + lost))))


def log2(x: Value) -> Any:
    return _to_base(x, 1 / LN2)


def log10(x: Value) -> Any:
    return _to_base(x, 1 / Decimal(10).ln())


def log1p(x: Value) -> Any:
    """The error of ``1 + x`` is added back, divided by that sum."""
    total, error = exact_sum(1, x)
    result, share = primitive("log", total), _ratio(error, min(max(total, 1 / HUGE**2), HUGE**2))
    return where(total == 1, x, where((total > 0) & (total < HUGE**2), result + share, result))


def _long_log(x: Value) -> tuple[Any, Any]:
    """The logarithm as the sum of two floats, with a dozen more bits than one has."""
    size, n = split(x, math.sqrt(0.5))
    f, (below, below_low) = size - 1, exact_sum(size, 1)
    inverse = reciprocal(below)
    s = f * inverse
    s_low = fma(-s, below_low, fma(-s, below, f)) * inverse
    (square, square_low), (third, third_low) = (
        exact_product(s, s),
        in_parts(Decimal(2) / 3, x.dtype),
    )
    cube, cube_low = exact_product(square, s)
    term, term_low = exact_product(cube, third)
    rest = fma(square, polynomial(square, _atanh_terms(5, by_width(x, 3, 8))), third_low)
    low = fma(cube, rest, fma(fma(square_low, s, cube_low), third, term_low))
    low = fma(2 * s_low, 1 + square, low)
    (ln2, ln2_low), n = in_parts(LN2, x.dtype), n.astype(x.dtype)
    (whole, whole_low), (part, part_low) = exact_product(n, ln2), exact_sum(2 * s, term)
    high, lost = exact_sum(whole, part)
    return exact_sum(high, fma(n, ln2_low, whole_low) + (lost + (part_low + low)))


def power(x: Value, y: Value) -> Any:
    high, low = _long_log(x)
    high = where(is_ordinary(x), high, _of_positive(abs(x), high))
    product, error = exact_product(high, y)
    r, n = _reduced(kept := _clamped(product))
    error = where(kept == product, fma(low, y, error), 0)
    rise = _near_zero(r)
    size = scaled(1 + fma(error, 1 + rise, rise), n)
    is_whole = primitive("trunc", y) == y
    is_odd = is_whole & (primitive("trunc", 0.5 * y) != 0.5 * y)
    result = where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, size)
    result = where(is_odd, copysign(result, x), result)
    return where((y == 0) | (x == 1) | (x == -1) & (abs(y) == math.inf), 1, result)


def _half_exp(size: Value) -> Any:
    r, n = _reduced(_clamped(size))
    return scaled(1 + _near_zero(r), n - 1)


def _inverse(x: Value) -> Any:
    """Of a number that is at least a half. For a large one it is only small enough to vanish."""
    return reciprocal(min(x, 2.0**64))


def sinh(x: Value) -> Any:
    if abs(x) < ONE_SIDED:
        rise = _rise(abs(x))
        return copysign(0.5 * fma(rise, _inverse(rise + 1), rise), x)
    return copysign(_half_exp(abs(x)), x)


def cosh(x: Value) -> Any:
    half = _half_exp(abs(x))
    return fma(0.25, _inverse(half), half)


def tanh(x: Value) -> Any:
    rise = _rise(2 * abs(x))
    inverse = reciprocal(rise + 2)
    size = where(rise > 2, fma(-2, inverse, 1), rise * inverse)
    return where(x == x, copysign(size, x), x)


def _rise(x: Value) -> Any:
    """``expm1`` of a number that is not negative, up to where 1 is lost beside the result."""
    r, n = _reduced(min(x, 2 * ONE_SIDED))
    factor = two_to(n, x.dtype)
    return fma(factor, _near_zero(r), factor - 1)


def asinh(x: Value) -> Any:
    size = min(abs(x), HUGE)
    rise = fma(size * size, reciprocal(1 + sqrt(fma(size, size, 1))), size)
    is_small = abs(x) < HUGE
    return copysign(primitive("log1p", where(is_small, rise, abs(x) - 1)) + _unless(is_small, x), x)


def acosh(x: Value) -> Any:
    over, is_small = x - 1, x < HUGE
    rise = where(is_small, over + sqrt(fma(over, over, 2 * over)), over)
    return where(x < 1, math.nan, primitive("log1p", rise) + _unless(is_small, x))


def _unless(is_small: Value, like: Value) -> Any:
    """The logarithm of the factor of two that a huge argument was spared."""
    return where(is_small, 0, lang.cast(math.log(2), like.dtype))


def atanh(x: Value) -> Any:
    size = 0.5 * primitive("log1p", 2 * abs(x) / (1 - abs(x)))
    return where(abs(x) > 1, math.nan, copysign(size, x))


ROUTINES: dict[str, Any] = {
    each.__name__: each
    for each in (exp, exp2, expm1, log, log2, log10, log1p, sinh, cosh, tanh, asinh, acosh, atanh)
} | {"pow": power}
