"""The gamma and beta functions, for numbers in a kernel.

Small arguments are moved next to 2 by the recurrence, and large ones take Stirling's series.
"""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import Any

import crosswire as cw
from crosswire.scipy.special.polynomials import PI, PRECISE, fitted, value

STIRLING_FROM = 10
_OVERFLOWS_FROM = 172
HALF_LOG_TAU = math.log(math.tau) / 2
_SHIFT = 30
"""From here on, the terms of `_BERNOULLI` give Stirling's series to 30 digits."""


def _even_bernoulli_numbers(count: int) -> dict[int, Fraction]:
    numbers = [Fraction(1)]
    for n in range(1, 2 * count + 1):
        numbers.append(
            -sum(math.comb(n + 1, k) * b for k, b in enumerate(numbers)) / Fraction(n + 1)
        )
    return {n: numbers[n] for n in range(2, 2 * count + 1, 2)}


_BERNOULLI = _even_bernoulli_numbers(12)


def _exact_correction(x: Decimal) -> Decimal:
    """What Stirling's formula lacks of the logarithm of the gamma function."""
    if x < _SHIFT:
        return _exact_log_gamma(x) - _exact_stirling(x)
    terms = [
        b.numerator / x ** (n - 1) / b.denominator / (n * n - n) for n, b in _BERNOULLI.items()
    ]
    return sum(terms, Decimal(0))


def _exact_stirling(x: Decimal) -> Decimal:
    return (2 * x - 1) / 2 * x.ln() - x + _EXACT_HALF_LOG_TAU


def _exact_log_gamma(x: Decimal) -> Decimal:
    product = math.prod([x + k for k in range(_SHIFT)], start=Decimal(1))
    return _exact_stirling(x + _SHIFT) + _exact_correction(x + _SHIFT) - product.ln()


def _exact_digamma(x: Decimal) -> Decimal:
    far = x + _SHIFT
    rest = sum(b.numerator / far**n / b.denominator / n for n, b in _BERNOULLI.items())
    return far.ln() - 1 / (2 * far) - rest - sum(1 / (x + k) for k in range(_SHIFT))


def _root_of_digamma() -> Decimal:
    a, b = Decimal("1.4"), Decimal("1.5")
    for _ in range(7):  # The secant method.
        a, b = b, b - _exact_digamma(b) * (b - a) / (_exact_digamma(b) - _exact_digamma(a))
    return b


def _levelled_digamma(t: Decimal) -> Decimal:
    x = 1 / t.sqrt()
    return (x.ln() - 1 / (2 * x) - _exact_digamma(x)) / t


with localcontext(PRECISE):
    _EXACT_HALF_LOG_TAU = (2 * PI).ln() / 2
    _EXACT_ROOT = _root_of_digamma()
    _ROOT = round(_EXACT_ROOT * 2**20) / 2**20  # It is exact in float32 too.
    _ROOT_REST = float(_EXACT_ROOT - Decimal(_ROOT))

_LOG_GAMMA = fitted(lambda z: _exact_log_gamma(2 + z) / z, -0.5, 0.5)
_GAMMA = fitted(lambda z: (_exact_log_gamma(2 + z).exp() - 1) / z, -0.5, 0.5)
_CORRECTION = fitted(lambda t: _exact_correction(1 / t.sqrt()) / t.sqrt(), 0, STIRLING_FROM**-2)
_DIGAMMA = fitted(lambda x: _exact_digamma(x) * x / (x - _EXACT_ROOT), 1, 2)
_DIGAMMA_FAR = fitted(_levelled_digamma, 0, STIRLING_FROM**-2)


def correction(x: Any) -> Any:
    """What Stirling's formula lacks of the logarithm, from `STIRLING_FROM` on."""
    return value(_CORRECTION, 1 / (x * x)) / x


def _is_pole(x: Any) -> Any:
    return x <= 0 and x == cw.floor(x)


def _gamma_as_ratio(x: Any) -> tuple[Any, Any]:
    """A numerator and a denominator. Each factor is exact, and so are the factorials that fit."""
    near = cw.round(x)
    z = x - near
    above, below = 1 + z * value(_GAMMA, z), x.dtype.type(1)
    if abs(x) < _OVERFLOWS_FROM:
        while near > 2:
            near -= 1
            above *= near + z
        while near < 2:
            below *= near + z
            near += 1
    elif x > 0:
        above = math.inf
    else:
        above, below = gammasgn(x), math.inf
    return above, below


def gamma(x: Any) -> Any:
    above, below = _gamma_as_ratio(x)
    return 1 / x if x == 0 else math.nan if _is_pole(x) else above / below


def rgamma(x: Any) -> Any:
    above, below = _gamma_as_ratio(x)
    return x if x == 0 else 0 if _is_pole(x) else below / above


def gammasgn(x: Any) -> Any:
    if x >= 0:
        return math.copysign(1, x)
    half = cw.floor(x) / 2
    return math.nan if _is_pole(x) or x != x else 1 if half == cw.floor(half) else -1


def _log_gamma(x: Any) -> Any:
    """Of a number that is not negative."""
    if not x < STIRLING_FROM:
        return (x - 0.5) * (math.log(x) - 1) + (HALF_LOG_TAU - 0.5) + correction(x)
    near = cw.round(x)
    z = x - near
    factors = x if near == 1 else x * (1 + x) if near == 0 else 1
    for k in range(2, STIRLING_FROM):
        factors *= k + z if k < near else 1
    return z * value(_LOG_GAMMA, z) + (math.log(factors) if near > 1 else -math.log(factors))


def log_factorial(a: Any) -> Any:
    """The logarithm of the gamma function at ``1 + a``, which stays accurate for a tiny ``a``."""
    return a * value(_LOG_GAMMA, a) - math.log1p(a) if a < 0.5 else _log_gamma(1 + a)


def gammaln(x: Any) -> Any:
    mirrored = _log_gamma(abs(x))
    if x < 0:
        sine = abs(math.sin(math.pi * (x - cw.round(x))))
        return math.log(math.pi / sine) - math.log(-x) - mirrored if x > -math.inf else x
    return mirrored


def loggamma(x: Any) -> Any:
    return math.nan if x < 0 else _log_gamma(abs(x))


def digamma(x: Any) -> Any:
    y, total = x, x.dtype.type(0)
    if x < 0:
        angle = math.pi * (x - cw.round(x))
        y, total = 1 - x, math.nan if angle == 0 else -math.pi * math.cos(angle) / math.sin(angle)
    if not y < STIRLING_FROM:
        t = 1 / (y * y)
        return total + (math.log(y) - 0.5 / y - t * value(_DIGAMMA_FAR, t))
    if y < 1:
        y, total = y + 1, total - 1 / y
    above, below = x.dtype.type(0), x.dtype.type(1)  # A sum of reciprocals, with one division.
    while y > 2:
        y -= 1
        above, below = above * y + below, below * y
    return total + above / below + ((y - _ROOT) - _ROOT_REST) * value(_DIGAMMA, y) / y


def log_rising(x: Any, a: Any) -> Any:
    """``log(gamma(x + a) / gamma(x))`` for positive numbers, where no large terms cancel."""
    excess = x.dtype.type(0)  # Of the product of the factors (x + a) / x over 1.
    while x < STIRLING_FROM:
        excess += (1 + excess) * (a / x)
        x += 1
    change = correction(x + a) - correction(x)
    if a < 1e-5:  # The difference would cancel, so it is taken from the slope halfway.
        t = 1 / ((x + a / 2) * (x + a / 2))
        change = -a * t * value(_DIGAMMA_FAR, t)
    return (x - 0.5) * math.log1p(a / x) + a * (math.log(x + a) - 1) + change - math.log1p(excess)


def _at_poles(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """Arguments and a sign that give the beta function's limit, where two poles cancel."""
    low, high = min(a, b), max(a, b)
    if _is_pole(low) and high > 0 and _is_pole(low + high):
        return 1 - low - high, high, 1 if high % 2 == 0 else -1
    return a, b, 1


def _log_beta(a: Any, b: Any) -> Any:
    low, high = min(a, b), max(a, b)
    if a != a or b != b:
        return math.nan
    if _is_pole(a) or _is_pole(b):
        return math.inf
    if low >= STIRLING_FROM and high < math.inf:
        spread = (low - 0.5) * math.log(low / (a + b)) - high * math.log1p(low / high)
        lacking = correction(a) + correction(b) - correction(a + b)
        return spread - 0.5 * math.log(high) + HALF_LOG_TAU + lacking
    if high == math.inf:
        return math.nan if low == high else -math.copysign(math.inf, low)
    if high >= STIRLING_FROM and a + b >= STIRLING_FROM:
        return gammaln(low) + (log_rising(a + b, -low) if low < 0 else -log_rising(high, low))
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def betaln(a: Any, b: Any) -> Any:
    a, b, _ = _at_poles(a, b)
    return _log_beta(a, b)


def beta(a: Any, b: Any) -> Any:
    a, b, sign = _at_poles(a, b)
    if _is_pole(a) or _is_pole(b):
        return math.inf if a == a and b == b else math.nan
    if _is_pole(a + b):
        return 0
    if abs(a) + abs(b) < 30:  # No factor overflows, even in float32.
        return sign * gamma(a) * rgamma(a + b) * gamma(b)
    return sign * gammasgn(a) * gammasgn(b) * gammasgn(a + b) * math.exp(_log_beta(a, b))
