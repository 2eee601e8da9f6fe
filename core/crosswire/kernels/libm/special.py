"""The error function and the gamma function."""

import math
from decimal import Decimal
from typing import Any

from crosswire import lang
from crosswire.kernels.libm.parts import (
    PI,
    by_width,
    copysign,
    exact_product,
    fitted,
    polynomial,
    reciprocal,
)
from crosswire.lang import Value, fma, where
from crosswire.lang.values import primitive

CENTRE = 4
"""The tail of ``erfc`` is fitted in ``(x - CENTRE) / (x + CENTRE)``."""
TAIL_END = 28
STIRLING_FROM = 12
_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]


def _erf_over_x(square: Decimal) -> Decimal:
    terms = [(-square) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(90)]
    return 2 / PI.sqrt() * sum(terms)


def _smooth_tail(t: Decimal) -> Decimal:
    """``(1 + 2x) exp(x²) erfc(x)``, which stays near 1. Far out it is a continued fraction."""
    x = below = CENTRE * (1 + t) / (1 - t)
    if x < 3:
        return (1 + 2 * x) * (x * x).exp() * (1 - x * _erf_over_x(x * x))
    for k in range(200, 0, -1):
        below = x + k / (2 * below)
    return (1 + 2 * x) / (PI.sqrt() * below)


def _tail(size: Any) -> Any:
    """``erfc`` of a number that is not negative."""
    size, last = min(size, TAIL_END), (TAIL_END - CENTRE) / (TAIL_END + CENTRE)
    t = (size - CENTRE) * reciprocal(size + CENTRE)
    smooth = polynomial(t, fitted(_smooth_tail, -1, last, by_width(size, 11, 23)))
    (square, error), factor = exact_product(size, size), smooth * reciprocal(fma(2, size, 1))
    return fma(-error, factor, factor) * primitive("exp", -square)


def _below_one(x: Value) -> Any:
    terms = fitted(lambda square: _erf_over_x(square) - 1, 0, 1, by_width(x, 7, 13))
    return fma(x, polynomial(x * x, terms), x)


def erf(x: Value) -> Any:
    return where(abs(x) >= 1, copysign(1 - _tail(abs(x)), x), _below_one(x))


def erfc(x: Value) -> Any:
    tail = _tail(abs(x))
    return where(abs(x) >= 0.7, where(x < 0, 2 - tail, tail), 1 - _below_one(x))


@lang.compile_time
def _near_two(count: int) -> list[float]:
    """Taylor's series of ``lgamma(2 + t) / t``. Its terms come from the zeta function."""
    terms, end = [1 - 0.5772156649015329], 1000
    for k in range(2, count + 1):
        tail = end ** (1 - k) / (k - 1) + end**-k / 2 + k * end ** (-k - 1) / 12
        terms.append((-1) ** k * math.fsum([tail, *[n**-k for n in range(2, end)]]) / k)
    return terms


def _stepped(x: Value) -> tuple[Any, Any, Any]:
    """For a small positive ``x``: ``g``, ``a`` and ``b``, where its gamma is ``exp(g) a / b``."""
    above, below = lang.cast(1, x.dtype), where(x < 0.5, fma(x, x, x), where(x < 1.5, x, 1))
    t = where(x < 0.5, x, where(x < 1.5, x - 1, x - 2))
    while t > 0.5:
        above, t = above * (t + 1), t - 1
    return t * polynomial(t, _near_two(by_width(x, 12, 27))), above, below


def _stirling(x: Value) -> Any:
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, _STIRLING)


def _is_pole(x: Value) -> Any:
    return (x <= 0) & (primitive("floor", x) == x)


def lgamma(x: Value) -> Any:
    size = abs(x)
    if size < STIRLING_FROM:
        result, above, below = _stepped(size)
        result += where(below == 1, 1, -1) * primitive("log", above * below)
    else:
        rest = _stirling(size) + (math.log(2 * math.pi) - 1) / 2
        result = fma(size - 0.5, primitive("log", size) - 1, rest)
    if x < 0:
        result = (
            -primitive("log", abs(lang.sinpi(x)) * (1 / math.pi)) - primitive("log", size) - result
        )
    return where(_is_pole(x) | (size == math.inf), math.inf, result)


def tgamma(x: Value) -> Any:
    """It is the product of two factors, so that its reflection may be tiny where it overflows."""
    size = where(abs(x) > by_width(x, 44, 190), by_width(x, 44, 190), abs(x))
    if size < STIRLING_FROM:
        logarithm, first, below = _stepped(size)
        second = primitive("exp", logarithm) / below
    else:
        first = primitive("pow", size, 0.5 * size - 0.25)
        rest = math.sqrt(2 * math.pi) * primitive("exp", _stirling(size))
        second = first * primitive("exp", -size) * rest
    result = where(x < 0, math.pi / (lang.sinpi(x) * (size * second)) / first, first * second)
    return where(x == 0, copysign(math.inf, x), where(_is_pole(x), math.nan, result))


ROUTINES: dict[str, Any] = {each.__name__: each for each in (erf, erfc, lgamma, tgamma)}
