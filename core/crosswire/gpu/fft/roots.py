"""Roots of unity, computed where they are needed, so that no transform keeps a table.

An angle is reduced in integers, which is exact, to within an eighth of a turn of an axis. Its sine
and cosine are then short polynomials. So a root is good to about one rounding for any length,
without float64, and whatever the device's own trigonometric functions are like.
"""

import math
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.lang import Value
from crosswire.lang.values import type_of
from crosswire.plugin import DType

TERMS = {4: 5, 8: 9}
"""By the bytes of a real number, the terms of Taylor's series that reach its precision at π/4."""
FRESH_POWER = 4
"""Powers of a root are products of its first and this power, to keep their errors small."""


class Circle(NamedTuple):
    """The roots of order ``n``, where ``4 * n`` fits the launch's index dtype."""

    n: Any
    quarters: Any
    """``4 / n``."""
    radians: Any
    """``π / (2 * n)``."""

    def root(self, k: Value) -> Any:
        """``exp(-2πi k / n)``, for ``0 <= k <= n``."""
        real = type_of(self.radians).dtype
        quarter = lang.fma(k.astype(real), self.quarters, 0.5).astype(k.dtype)
        x = (4 * k - quarter * self.n).astype(real) * self.radians
        sine, cosine = (
            lang.fma(x * (x * x), _series(x * x, 3), x),
            lang.fma(x * x, _series(x * x, 2), 1),
        )
        odd = quarter & 1 != 0
        cosine, sine = lang.where(odd, sine, cosine), lang.where(odd, cosine, sine)
        return lang.make_complex(
            lang.where(quarter + 1 & 2 != 0, -cosine, cosine),
            lang.where(quarter & 2 != 0, sine, -sine),
        )

    @lang.compile_time
    def powers(self, count: int, k: Value, first: Value | None = None) -> list[Any]:
        """The roots for ``first + i * k``, which is less than ``n``. None stands for a 1."""
        powers = [None if first is None else self.root(first)]
        for i in range(1, count):
            back = 1 if i < FRESH_POWER else FRESH_POWER
            powers.append(times(self.root(k * back), powers[i - back]))
        return powers


@lang.compile_time
def circle(n: int, real: DType) -> Circle:
    """An argument of a launch, or a constant of a kernel."""
    return Circle(n, real.type(4 / n), real.type(math.pi / (2 * n)))


@lang.compile_time
def _series(square: Value, lowest: int) -> Any:
    """Taylor's series of sine or cosine from the term of this degree on, over that power."""
    degrees = range(lowest, 2 * TERMS[square.dtype.itemsize] + 1, 2)
    total, *others = [(-1) ** (n // 2) / math.factorial(n) for n in reversed(degrees)]
    for coefficient in others:
        total = lang.fma(total, square, coefficient)
    return total


def times(z: Any, w: Any) -> Any:
    """The product of a complex value and another or a constant. None stands for a 1."""
    if w is None:
        return z
    real = lang.fma(z.real, w.real, z.imag * -w.imag)
    return lang.make_complex(real, lang.fma(z.real, w.imag, z.imag * w.real))


def scaled(z: Any, real: Any, imag: Any) -> Any:
    """Each part of a complex value times its own factor."""
    return lang.make_complex(z.real * real, z.imag * imag)


def rotated(z: Any, k: int, n: int) -> Any:
    """``z * exp(-2πi k / n)`` for constants. Quarter turns take no arithmetic."""
    if 4 * k % n:
        angle = 2 * math.pi * k / n
        return times(z, complex(math.cos(angle), -math.sin(angle)))
    for _ in lang.unrolled(4 * k // n % 4):
        z = lang.make_complex(z.imag, -z.real)
    return z
