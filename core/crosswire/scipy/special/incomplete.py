"""The incomplete gamma and beta functions and their inverses, for numbers in a kernel.

Each is the distribution function of a density. A `Tail` holds the logarithm of the side that can be
summed without cancellation. The inverses apply Newton's method to that logarithm, as a function of
log x or logit x. It is concave there, so the method converges from any start.
"""

import math
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from crosswire.scipy.special.error_functions import erfcx_of_positive, ndtri
from crosswire.scipy.special.gamma_functions import (
    HALF_LOG_TAU,
    STIRLING_FROM,
    betaln,
    correction,
    log_factorial,
    log_rising,
)
from crosswire.scipy.special.polynomials import fitted, truncated, value

_UNIFORM_FROM, _UNIFORM_WITHIN = 2000, 0.3
"""Three terms of Temme's uniform expansion serve from this ``a`` on, for ``x / a`` this near 1."""
_MOST_TERMS = 1 << 20
"""A continued fraction that has not converged by then gives NaN."""
_MOST_STEPS = 200


def _temme(order: int, m: Decimal) -> Decimal:
    """A coefficient of the uniform expansion, at ``x / a = 1 + m``."""
    eta = (2 * (m - (1 + m).ln())).sqrt().copy_sign(m)
    return [
        1 / m - 1 / eta,
        1 / eta**3 - 1 / m**3 - 1 / m**2 - 1 / (12 * m),
        3 / m**5 - 3 / eta**5 + 5 / m**4 + 25 / (12 * m**3) + 1 / (12 * m**2) + 1 / (288 * m),
    ][order]


_TEMME = tuple(fitted(partial(_temme, k), -_UNIFORM_WITHIN, _UNIFORM_WITHIN) for k in range(3))
_ATANH = truncated((1 / (2 * k + 3) for k in range(99)), 1 / 9)


Tail = tuple[Any, Any, Any]
"""Whether it is the upper side, its logarithm, and that of the density in log x or logit x."""


def _side(tail: Tail, upper: Any) -> Any:
    is_upper, log, _ = tail
    return math.exp(log) if is_upper == upper else 0 - math.expm1(log)


def _epsilon(x: Any) -> Any:
    return np.finfo(x.dtype).eps


def _deviance(n: Any, excess: Any, mean: Any) -> Any:
    """``excess - n log(mean / n)``, where ``mean`` is ``n + excess``."""
    if abs(excess) < 0.5 * n:
        v = excess / (n + mean)
        return v * (excess - 2 * n * v * v * value(_ATANH, v * v))
    return excess - n * math.log(mean / n)


def _fraction(first: Any, term: Any) -> Any:
    """``first + a1 / (b1 + a2 / ...)`` by Lentz's method, where ``term(k)`` gives ``ak, bk``."""
    total, c, d, k = first, first, first.dtype.type(0), first.dtype.type(0)
    while k < _MOST_TERMS:
        k += 1
        above, below = term(k)
        c, d = below + above / c, 1 / (below + above * d)
        total *= c * d
        if not abs(c * d - 1) > 2 * _epsilon(first):
            return total
    return math.nan


def _series(ratio: Any, a: Any) -> Any:
    """The sum from k = 1 of ``t(k) / (a + k)``, where ``t(k)`` is ``ratio(k) t(k - 1)``."""
    total, term, k = a.dtype.type(0), a.dtype.type(1), a.dtype.type(0)
    while abs(term) > _epsilon(a) * abs(total):
        k += 1
        term *= ratio(k)
        total += term / (a + k)
    return total


def _gamma_tail(a: Any, x: Any) -> Tail:
    """For finite, positive numbers."""
    if a < STIRLING_FROM:
        power = a * math.log(x) - log_factorial(a)
        density = power - x + math.log(a)
        if a < 1 and x < 1:
            return False, power + math.log1p(a * _series(lambda k: -x / k, a)), density
    else:
        deviance = _deviance(a, x - a, x)
        density = 0.5 * math.log(a) - HALF_LOG_TAU - correction(a) - deviance
        m = (x - a) / a
        if a >= _UNIFORM_FROM and abs(m) < _UNIFORM_WITHIN:
            rest = value(_TEMME[0], m) + (value(_TEMME[1], m) + value(_TEMME[2], m) / a) / a
            rest = (rest if x >= a else -rest) / math.sqrt(math.tau) / math.sqrt(a)
            scaled = 0.5 * erfcx_of_positive(math.sqrt(deviance)) + rest
            return x >= a, math.log(scaled) - deviance, density
    if x < a or (a >= 1 and x < a + 1):
        total, term, n = a.dtype.type(1), a.dtype.type(1), a
        while term > _epsilon(a) * total:
            n += 1
            term *= x / n
            total += term
        return False, density + math.log(total / a), density
    fraction = _fraction(x - a + 1, lambda k: (k * (a - k), x - a + (2 * k + 1)))
    return True, density - math.log(fraction), density


def _gamma_side(a: Any, x: Any, upper: bool) -> Any:
    if not (a >= 0 and x >= 0) or (a == x and (a == 0 or a == math.inf)):
        return math.nan
    if a == 0 or x == math.inf:
        return 0 if upper else 1
    if x == 0 or a == math.inf:
        return 1 if upper else 0
    return _side(_gamma_tail(a, x), upper)


def gammainc(a: Any, x: Any) -> Any:
    return _gamma_side(a, x, False)


def gammaincc(a: Any, x: Any) -> Any:
    return _gamma_side(a, x, True)


def _beta_tail(a: Any, b: Any, x: Any, y: Any) -> Tail:
    """For finite, positive numbers. ``y`` is ``1 - x``, and the lesser of the two is exact."""
    excess = (a + b) * x - a if x < y else b - (a + b) * y
    upper = excess > y - x
    if upper:
        a, b, x, y, excess = b, a, y, x, -excess
    log_x = math.log(x) if x < y else math.log1p(-y)
    if min(a, b) < STIRLING_FROM:
        density = a * log_x + b * (math.log1p(-x) if x < y else math.log(y)) - betaln(a, b)
    else:
        deviance = _deviance(a, excess, (a + b) * x) + _deviance(b, -excess, (a + b) * y)
        lacking = correction(a + b) - correction(a) - correction(b)
        density = 0.5 * math.log(a / (a + b) * b) - HALF_LOG_TAU + lacking - deviance
    if a < 0.1:  # This side is near 1, and the other is found from its logarithm.
        rest = math.log1p(a * _series(lambda k: (k - b) * x / k, a))
        return upper, a * log_x + log_rising(b, a) - log_factorial(a) + rest, density

    def term(k: Any) -> tuple[Any, Any]:
        """Of the even part of the usual fraction, in which nothing cancels near the mean."""
        width = a + (2 * k - 1)
        shared = k * (b - k) * x / width
        below = k + shared + (a + k) / (width + 2) * (1 - excess + k * (1 + y))
        return shared * (a + (k - 1)) / width * ((a + b + (k - 1)) * x), below

    return upper, density - math.log(_fraction(a / (a + 1) * (1 - excess), term)), density


def _beta_side(a: Any, b: Any, x: Any, upper: bool) -> Any:
    if not (a >= 0 and b >= 0 and 0 <= x <= 1) or (a == b and (a == 0 or a == math.inf)):
        return math.nan
    if x == 0 or (x < 1 and (b == 0 or a == math.inf)):
        return 1 if upper else 0
    if x == 1 or a == 0 or b == math.inf:
        return 0 if upper else 1
    return _side(_beta_tail(a, b, x, 1 - x), upper)


def betainc(a: Any, b: Any, x: Any) -> Any:
    return _beta_side(a, b, x, False)


def betaincc(a: Any, b: Any, x: Any) -> Any:
    return _beta_side(a, b, x, True)


def _solved(tail_at: Any, start: Any, p: Any, upper: Any) -> Any:
    """The positive number at which one side is ``p``."""
    facts, x, goal = np.finfo(p.dtype), start, math.log(p)
    for _ in range(_MOST_STEPS):
        x = min(max(x, facts.smallest_normal), 1 / facts.smallest_normal)
        is_upper, log, log_density = tail_at(x)
        log = log if is_upper == upper else math.log(-math.expm1(log))
        step = (goal - log) * math.exp(log - log_density) * (-1 if upper else 1)
        if log > goal and abs(step) > 1:  # The side is flat here, so a full step goes too far.
            step = math.copysign(1 + math.log(min(abs(step), 1e9)), step)
        x *= math.exp(step)
        if not abs(goal - log) > 0.1 * math.sqrt(facts.eps) or abs(step) < facts.eps:
            break
    return x


def _gamma_root(a: Any, p: Any, upper: Any) -> Any:
    if not (a > 0 and 0 <= p <= 1):
        return math.nan
    if p > 0.5:
        p, upper = 1 - p, not upper
    if p == 0 or a == math.inf:
        return math.inf if upper and p == 0 else 0 if p == 0 else math.nan
    # The first term of the series gives a lower bound, and Wilson and Hilferty's cube a guess.
    least = math.exp(((math.log1p(-p) if upper else math.log(p)) + log_factorial(a)) / a)
    if least < _epsilon(a):
        return least
    root = 1 - 1 / (9 * a) + (-ndtri(p) if upper else ndtri(p)) / (3 * math.sqrt(a))
    return _solved(lambda x: _gamma_tail(a, x), max(least, a * root * root * root), p, upper)


def gammaincinv(a: Any, y: Any) -> Any:
    return _gamma_root(a, y, False)


def gammainccinv(a: Any, y: Any) -> Any:
    return _gamma_root(a, y, True)


def _beta_root(a: Any, b: Any, p: Any, upper: Any) -> Any:
    if not (0 < a < math.inf and 0 < b < math.inf and 0 <= p <= 1):
        return math.nan
    if p > 0.5:
        p, upper = 1 - p, not upper
    if p == 0:
        return 1 if upper else 0
    # The first terms of the series at both ends, which are the answer if they are near enough.
    log_beta, log_p, log_q = betaln(a, b), math.log(p), math.log1p(-p)
    x = math.exp(((log_q if upper else log_p) + math.log(a) + log_beta) / a)
    y = math.exp(((log_p if upper else log_q) + math.log(b) + log_beta) / b)
    if x * (1 + b) < _epsilon(a):
        return x
    if y * (1 + a) < _epsilon(a):
        return 1 - y
    normal = a / b * math.exp((-ndtri(p) if upper else ndtri(p)) * math.sqrt(1 / a + 1 / b))
    start = x if x * (1 + b) < 0.5 else 1 / y if y * (1 + a) < 0.5 else normal
    odds = _solved(lambda t: _beta_tail(a, b, t / (1 + t), 1 / (1 + t)), start, p, upper)
    return odds / (1 + odds)


def betaincinv(a: Any, b: Any, y: Any) -> Any:
    return _beta_root(a, b, y, False)


def betainccinv(a: Any, b: Any, y: Any) -> Any:
    return _beta_root(a, b, y, True)
