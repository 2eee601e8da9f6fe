"""The error function's relatives and their inverses, for one number in a kernel."""

import math
from decimal import Decimal
from statistics import NormalDist
from typing import Any

import crosswire as cw
from crosswire.scipy.special.polynomials import PI, fitted, series, value

_HALFWAY = 4
"""The argument that goes to the middle when the positive numbers are mapped to an interval."""
_CENTRE, _TAIL, _LAST = 6.0, 40.0, 746.0
"""Where the pieces of the inverse end, in -log(1 - erf²). The last is past the least float64."""


def _exact_erfcx(x: Decimal) -> Decimal:
    if x < 6:
        return (x * x).exp() - 2 / PI.sqrt() * series(x, lambda k: 2 * x * x / (2 * k + 1))
    fraction = x
    for k in range(60, 0, -1):
        fraction = x + k / (2 * fraction)
    return 1 / (fraction * PI.sqrt())


def _levelled_erfcx(t: Decimal) -> Decimal:
    x = _HALFWAY * (1 + t) / (1 - t)
    return (1 + 2 * x) * _exact_erfcx(x)


def _exact_inverse(w: Decimal) -> Decimal:
    """``y / erf(y)`` where ``-log(1 - erf(y)²)`` is ``w``, by Newton's method on log erfc."""
    erf = (1 - (-w).exp()).sqrt()
    log_erfc = -w - (1 + erf).ln()
    y = Decimal(-NormalDist().inv_cdf(max(math.exp(log_erfc) / 2, math.ulp(0))) / math.sqrt(2))
    for _ in range(1 if w < 700 else 4):  # The first guess is coarse for a subnormal erfc.
        scaled = _exact_erfcx(y)
        y += (scaled.ln() - y * y - log_erfc) * scaled * PI.sqrt() / 2
    return y / erf


def _levelled_inverse(log_w: Decimal) -> Decimal:
    return _exact_inverse(log_w.exp()) / (log_w / 2).exp()


_ERFCX = fitted(_levelled_erfcx, -1, 1)
_INVERSE_IN_CENTRE = fitted(_exact_inverse, 0, _CENTRE)
_INVERSE_IN_TAIL = fitted(_levelled_inverse, math.log(_CENTRE), math.log(_TAIL))
_INVERSE_BEYOND = fitted(_levelled_inverse, math.log(_TAIL), math.log(_LAST))


def erfcx_of_positive(x: Any) -> Any:
    return value(_ERFCX, 1 - 2 * _HALFWAY / (x + _HALFWAY)) * 0.5 / (x + 0.5)


def _exp_of_square(x: Any, factor: float) -> Any:
    """``exp(factor * x²)``, corrected for the rounding of the square, which exp would magnify."""
    x = 64 if x > 64 else x
    grid = 2.0**20 if x.dtype.itemsize == 8 else 2.0**8
    square, high = x * x, cw.round(x * grid) / grid
    lost = (high * high - square) + (x - high) * (x + high)
    return math.exp(factor * square) * (1 + factor * lost)


def erfcx(x: Any) -> Any:
    scaled = erfcx_of_positive(abs(x))
    return 2 * _exp_of_square(-x, 1.0) - scaled if x < 0 else scaled


def erfc(x: Any) -> Any:
    tail = erfcx_of_positive(abs(x)) * _exp_of_square(abs(x), -1.0)
    return 2 - tail if x < 0 else tail if x != 0 else 1


def ndtr(x: Any) -> Any:
    tail = 0.5 * erfcx_of_positive(abs(x) * math.sqrt(0.5)) * _exp_of_square(abs(x), -0.5)
    return tail if x < 0 else 1 - tail if x != 0 else 0.5


def log_ndtr(x: Any) -> Any:
    scaled = 0.5 * erfcx_of_positive(abs(x) * math.sqrt(0.5))
    if x < 0:
        return math.log(scaled) - 0.5 * x * x
    return math.log1p(-scaled * _exp_of_square(x, -0.5))


def _inverse(erf: Any, product: Any) -> Any:
    """``product`` is ``1 - erf²``, which the caller can find without cancellation."""
    w = -math.log(product)
    if w < _CENTRE:
        return erf * value(_INVERSE_IN_CENTRE, w)
    if w < _TAIL:
        return erf * math.sqrt(w) * value(_INVERSE_IN_TAIL, math.log(w))
    return erf * (math.sqrt(w) * value(_INVERSE_BEYOND, math.log(w)) if w < _LAST else w)


def erfinv(y: Any) -> Any:
    return _inverse(y, (1 - y) * (1 + y))


def erfcinv(y: Any) -> Any:
    return _inverse(1 - y, y * (2 - y))


def ndtri(p: Any) -> Any:
    return math.sqrt(2) * _inverse(2 * p - 1, 4 * p * (1 - p))
