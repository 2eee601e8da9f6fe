"""Polynomials that stand for smooth functions in a kernel.

Each is computed when its module is imported, from the function's definition in decimal arithmetic.
It has as many terms as its dtype can tell apart, so float32 takes about half of float64's.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from decimal import Context, Decimal, localcontext
from typing import Any, NamedTuple

import numpy as np

PRECISE = Context(prec=56)
"""Enough for a series that loses 30 digits to cancellation."""
NEGLIGIBLE = Decimal("1e-50")
NODES = 32
"""A power of two, and more than any polynomial's terms."""
_TOLERANCES = [Decimal(float(np.finfo(kind).eps)) / 8 for kind in (np.float32, np.float64)]
_GROUP = 16
"""A kernel compiles in a tuple of this many numbers, and would load a longer one from memory."""


class Polynomial(NamedTuple):
    """In ``(x - middle) * scale``. The coefficients come in groups, from the highest power down."""

    middle: float
    scale: float
    single: tuple[tuple[float, ...], ...]
    double: tuple[tuple[float, ...], ...]


def value(polynomial: Polynomial, x: Any) -> Any:
    """In a kernel, by Horner's rule in the precision of ``x``."""
    t, total = (x - polynomial.middle) * polynomial.scale, 0.0
    for group in polynomial.double if x.dtype.itemsize == 8 else polynomial.single:
        for coefficient in group:
            total = total * t + coefficient
    return total


def series(first: Any, ratio: Callable[[int], Any], least: Decimal = NEGLIGIBLE) -> Decimal:
    """The sum whose term ``k`` is ``ratio(k)`` times the one before, from ``k = 1``."""
    total = term = Decimal(first)
    for k in itertools.count(1):
        term *= ratio(k)
        total += term
        if abs(term) <= least * abs(total):
            break
    return total


def _cosines() -> list[Decimal]:
    """Of each multiple of π / (2 NODES) in a full turn."""
    first = Decimal(0)
    for _ in range(NODES.bit_length() - 1):
        first = ((1 + first) / 2).sqrt()
    cosines = [Decimal(1), first]
    while len(cosines) < 4 * NODES:
        cosines.append(2 * first * cosines[-1] - cosines[-2])
    return cosines


with localcontext(PRECISE):
    _COSINES = _cosines()
    PI = series(2, lambda k: Decimal(k) / (2 * k + 1))


def fitted(function: Callable[[Decimal], Decimal], low: float, high: float) -> Polynomial:
    """The Chebyshev series of a function on an interval, over which its size varies little."""
    middle, scale = (low + high) / 2, 2 / (high - low)
    with localcontext(PRECISE):
        odd = range(1, 2 * NODES, 2)
        values = {j: function(Decimal(middle) + _COSINES[j] / Decimal(scale)) for j in odd}
        weights = [
            sum(y * _COSINES[j * k % (4 * NODES)] for j, y in values.items())
            / Decimal(NODES // 2 if k else NODES)
            for k in range(NODES)
        ]
        size = max(map(abs, values.values()))
        kept = [_needed(weights, tolerance * size) for tolerance in _TOLERANCES]
        return Polynomial(middle, scale, *[_grouped(_powers(weights[:n])) for n in kept])


def truncated(coefficients: Iterable[Any], reach: float) -> Polynomial:
    """A power series, given from its lowest power up, for arguments no larger than ``reach``."""
    with localcontext(PRECISE):
        given = list(map(Decimal, itertools.islice(coefficients, NODES)))
        terms = [abs(c) * Decimal(reach) ** k for k, c in enumerate(given)]
        kept = [_needed(terms, tolerance * max(terms)) for tolerance in _TOLERANCES]
    return Polynomial(0.0, 1.0, *[_grouped(given[:n]) for n in kept])


def _needed(terms: Sequence[Decimal], least: Decimal) -> int:
    count = max(k for k, term in enumerate(terms) if abs(term) > least) + 1
    if count == len(terms):
        raise ArithmeticError(f"a series has not converged in {count} terms")
    return count


def _powers(weights: Sequence[Decimal]) -> Any:
    """The coefficients of a sum of Chebyshev polynomials."""
    return np.polynomial.chebyshev.cheb2poly(np.array(weights, object))


def _grouped(coefficients: Sequence[Decimal]) -> tuple[tuple[float, ...], ...]:
    falling = [float(c) for c in reversed(coefficients)]
    return tuple(tuple(falling[k : k + _GROUP]) for k in range(0, len(falling), _GROUP))
