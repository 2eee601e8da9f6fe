"""Forward transforms of a few values in registers, and the lengths that are made of such."""

import math
from functools import lru_cache
from typing import Any

from crosswire import lang
from crosswire.gpu.fft.roots import rotated, scaled

PRIMES = (2, 3, 5, 7, 11, 13)
"""A length is *smooth* if it has no other prime factor."""


def is_smooth(n: int) -> bool:
    return math.prod(PRIMES) ** n.bit_length() % n == 0


@lru_cache(maxsize=4096)
def factored(n: int, largest: int) -> tuple[int, ...]:
    """A smooth length as the fewest and most even factors of at most ``largest``, falling."""
    if n <= largest:
        return (n,)
    options = [
        sorted((factor, *factored(n // factor, largest)), reverse=True)
        for factor in range(2, largest + 1)
        if n % factor == 0
    ]
    return tuple(min(options, key=lambda factors: (len(factors), factors)))


@lang.compile_time
def butterfly(x: list[Any]) -> list[Any]:
    """The transform of a smooth number of complex values."""
    n = len(x)
    if n <= 2:
        return [x[0] + x[1], x[0] - x[1]] if n == 2 else x
    if n in PRIMES:
        return _of_odd_length(x)
    radix = 4 if n % 4 == 0 and n > 4 else next(p for p in PRIMES if n % p == 0)
    parts = [butterfly(x[i::radix]) for i in range(radix)]
    joined = [
        butterfly([rotated(part[k], i * k, n) for i, part in enumerate(parts)])
        for k in range(n // radix)
    ]
    return [each[i] for i in range(radix) for each in joined]


def _of_odd_length(x: list[Any]) -> list[Any]:
    """By the definition, with ``x[i]`` and ``x[-i]`` paired, so that all factors are real."""
    n, half = len(x), range(1, len(x) // 2 + 1)
    sums, differences = [x[i] + x[-i] for i in half], [x[i] - x[-i] for i in half]
    result = [sum(sums, x[0])] * n
    for k in half:
        angles = [2 * math.pi * (i * k % n) / n for i in half]
        even = [scaled(z, math.cos(a), math.cos(a)) for z, a in zip(sums, angles, strict=True)]
        odd = [
            scaled(z, math.sin(a), math.sin(a)) for z, a in zip(differences, angles, strict=True)
        ]
        centre, side = sum(even, x[0]), rotated(sum(odd[1:], odd[0]), 1, 4)
        result[k], result[-k] = centre + side, centre - side
    return result
