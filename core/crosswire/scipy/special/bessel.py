"""Bessel functions of order 0 and 1, for one number in a kernel.

Small arguments take the power series in x²/4. Large ones take the leading term of the asymptotic
expansion, times a polynomial in 1/x. The order is a constant.
"""

import math
from collections.abc import Iterator
from decimal import Decimal, localcontext
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np

from crosswire.scipy.special.polynomials import PI, PRECISE, fitted, series, truncated, value

_WAVES_FROM, _GROWTH_FROM, _DECAY_FROM = 4, 12, 2
_ORDERS = 0, 1


def _regular(n: int) -> Iterator[float]:
    return (1 / (math.factorial(k) * math.factorial(k + n)) for k in count())


def _singular(n: int) -> Iterator[float]:
    """The series that goes with the logarithm in the functions of the second kind."""
    for k, coefficient in enumerate(_regular(n)):
        harmonic = [1 / j for last in (k, k + n) for j in range(1, last + 1)]
        yield coefficient * math.fsum([*harmonic, -2 * np.euler_gamma])


with localcontext(PRECISE):
    # The trapezoidal rule for the even integrands below, as squared points and their weights.
    _SQUARES = [(Decimal(k) / 5) ** 2 for k in range(38)]
    _RULE = [(s, (-s).exp() * (2 if s else 1) / 5 / PI.sqrt()) for s in _SQUARES]


def _exact_decay(n: int, t: Decimal) -> Decimal:
    """``K(x) exp(x) sqrt(x)`` at ``x = 1 / t``, from its integral against a Gaussian."""
    roots = [(s, weight, (1 + s * t / 2).sqrt()) for s, weight in _RULE]
    return sum(w * (2 * s * root if n else 1 / root) for s, w, root in roots) * (PI / 2).sqrt()


@cache
def _exact_waves(n: int, t: Decimal) -> tuple[Decimal, Decimal]:
    """Hankel's P and xQ, which are the parts of the same integral at an imaginary argument."""
    p = q = Decimal(0)
    for s, weight in _RULE:
        size = (1 + (s * t / 2) ** 2).sqrt()
        real = ((size + 1) / 2).sqrt()
        p += weight * real * (2 * s if n else 1 / size)
        q += weight * s / (4 * real) * (2 * s if n else -1 / size)
    return p, q


def _exact_growth(n: int, t: Decimal) -> Decimal:
    """``I(x) exp(-x) sqrt(x)`` at ``x = 1 / t``."""
    x, least = 1 / t, Decimal("1e-30")
    if x > 40:
        total = series(1, lambda k: ((2 * k - 1) ** 2 - 4 * n) * t / (8 * k), least)
        return total / (2 * PI).sqrt()
    return series((x / 2) ** n, lambda k: x * x / (4 * k * (k + n)), least) * (-x).exp() * x.sqrt()


def _fitted_waves(n: int, part: int) -> Any:
    return fitted(lambda t: _exact_waves(n, t)[part], 0, 1 / _WAVES_FROM)


_NEAR = tuple(truncated(_regular(n), _WAVES_FROM**2 / 4) for n in _ORDERS)
_FARTHER = tuple(truncated(_regular(n), _GROWTH_FROM**2 / 4) for n in _ORDERS)
_SINGULAR = tuple(truncated(_singular(n), _WAVES_FROM**2 / 4) for n in _ORDERS)
_WAVES = tuple((_fitted_waves(n, 0), _fitted_waves(n, 1)) for n in _ORDERS)
_GROWTH = tuple(fitted(partial(_exact_growth, n), 0, 1 / _GROWTH_FROM) for n in _ORDERS)
_DECAY = tuple(fitted(partial(_exact_decay, n), 0, 1 / _DECAY_FROM) for n in _ORDERS)


def _waves(n: int, x: Any) -> tuple[Any, Any]:
    """J and Y of a large number. Their phase is x less an odd multiple of π/4."""
    t, sine, cosine = 1 / x, math.sin(x), math.cos(x)
    p, q = value(_WAVES[n][0], t), t * value(_WAVES[n][1], t)
    along, across = (sine - cosine, -sine - cosine) if n else (sine + cosine, sine - cosine)
    size = math.sqrt(t / math.pi)
    return size * (p * along - q * across), size * (p * across + q * along)


def _j(n: int, x: Any) -> Any:
    if abs(x) < _WAVES_FROM:
        return value(_NEAR[n], -x * x / 4) * (x / 2 if n else 1)
    return _waves(n, abs(x))[0] * (math.copysign(1, x) if n else 1)


def _second_kind(n: int, x: Any, square: Any) -> Any:
    """What the series of Y and K have in common."""
    total = (math.log(x) - math.log(2)) * value(_NEAR[n], square) - value(_SINGULAR[n], square) / 2
    return total * x / 2 if n else total


def _y(n: int, x: Any) -> Any:
    if x < _WAVES_FROM:
        total = _second_kind(n, x, -x * x / 4) - (1 / x if n else 0)
        return -math.inf if x == 0 else total * (2 / math.pi)
    return _waves(n, x)[1]


def _i(n: int, scaled: bool, x: Any) -> Any:
    size = abs(x)
    if size < _GROWTH_FROM:
        total = value(_FARTHER[n], x * x / 4) * (x / 2 if n else 1)
        return total * math.exp(-size) if scaled else total
    total = value(_GROWTH[n], 1 / size) / math.sqrt(size) * (math.copysign(1, x) if n else 1)
    # The exponential alone overflows before the result does.
    return total if scaled else total * math.exp(size / 2) * math.exp(size / 2)


def _k(n: int, scaled: bool, x: Any) -> Any:
    if x < _DECAY_FROM:
        total = _second_kind(n, x, x * x / 4)
        total = math.inf if x == 0 else total + 1 / x if n else -total
        return total * math.exp(x) if scaled else total
    total = value(_DECAY[n], 1 / x) / math.sqrt(x)
    return total if scaled else total * math.exp(-x)


def j0(x: Any) -> Any:
    return _j(0, x)


def j1(x: Any) -> Any:
    return _j(1, x)


def y0(x: Any) -> Any:
    return _y(0, x)


def y1(x: Any) -> Any:
    return _y(1, x)


def i0(x: Any) -> Any:
    return _i(0, False, x)


def i1(x: Any) -> Any:
    return _i(1, False, x)


def i0e(x: Any) -> Any:
    return _i(0, True, x)


def i1e(x: Any) -> Any:
    return _i(1, True, x)


def k0(x: Any) -> Any:
    return _k(0, False, x)


def k1(x: Any) -> Any:
    return _k(1, False, x)


def k0e(x: Any) -> Any:
    return _k(0, True, x)


def k1e(x: Any) -> Any:
    return _k(1, True, x)
