"""The arithmetic that the eigensolvers share. An entry of a matrix is real or complex.

A matrix is divided by its *unit*, a power of two near its greatest entry, so that squares neither
overflow nor vanish. One that is not finite has NaN for a unit, and is solved as zeros.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from crosswire import lang
from crosswire.gpu.linalg.scalars import squared
from crosswire.kernels import scaled
from crosswire.kernels.scaled import stretched
from crosswire.lang import Value
from crosswire.plugin import DType

NEGLIGIBLE_SQUARES = {4: 2.0**-100, 8: 2.0**-960}
"""By the bytes of a real: a sum of squares under this has lost digits to underflow."""


def epsilon(dtype: DType) -> float:
    """The distance from 1 to the next number."""
    return float(np.finfo(dtype).eps)


def real_dot(a: Value, b: Value) -> Any:
    """The real part of ``conj(a) * b``."""
    return lang.fma(a.imag, b.imag, a.real * b.real) if a.kind == "c" else a * b


def quotient(a: Any, b: Any) -> Any:
    """``a / b`` to one rounding, for reals of ordinary size."""
    inverse = lang.approximate_reciprocal(b)
    rough = a * inverse
    return lang.fma(lang.fma(-rough, b, a), inverse, rough)


def greater(a: Value, b: Value) -> Any:
    """Of two magnitudes."""
    return lang.apply("fmax", a, b)


def magnitude(z: Value, on_diagonal: Any) -> Any:
    """An entry's greater part, or infinity if it has a NaN. The diagonal counts as real."""
    size = max(abs(z.real), lang.where(on_diagonal, 0, abs(z.imag))) if z.kind == "c" else abs(z)
    return lang.where(lang.apply("isfinite", z), size, math.inf)


def unit_of(greatest: Value) -> Any:
    """The power of two that brings a normal magnitude into [1/2, 8). NaN for infinity."""
    return lang.where(greatest < math.inf, scaled.unit(greatest), math.nan)


def inverse_of(unit: Value) -> Any:
    """The exact reciprocal of a unit, which not every device's division gives. 0 for NaN."""
    return lang.where(unit == unit, scaled.per_unit(unit), 0)


def normalized(z: Value, on_diagonal: Any, scale: Value) -> Any:
    """An entry as it is solved, given the `inverse_of` the unit."""
    return lang.where(scale > 0, stretched(lang.where(on_diagonal, z.real, z), scale), 0)


def marked(z: Value, unit: Value) -> Any:
    """An entry of an eigenvector, or NaN if the unit is."""
    return lang.where(unit == unit, z, lang.make_complex(unit, unit) if z.kind == "c" else unit)


def sorts_before(a: Value, i: Any, b: Value, j: Any) -> Any:
    """1 if value ``a`` of position ``i`` comes before value ``b`` of position ``j``, else 0."""
    return ((a < b) | ((a == b) & (i < j))).astype(np.int32)


def updated(entry: Value, u: Value, w: Value, other_u: Value, other_w: Value) -> Any:
    """An entry of ``A - u w* - w u*``, from the vectors' entries for its row and its column."""
    return lang.fma(-w, other_u.conj(), lang.fma(-u, other_w.conj(), entry))


class Reflection(NamedTuple):
    """``H = I - factor u u*``, whose adjoint takes a column ``x`` to a real ``beta`` and zeros.

    ``u`` is ``x`` with ``head`` for its first entry. So a product with ``u`` follows from one with
    ``x``, which need not wait for the column's norm.
    """

    beta: Any
    head: Any
    factor: Any


def reflection(first: Value, norm_squared: Value) -> Reflection:
    """For a column with this first entry. A negligible column gets the identity."""
    beta, zero = lang.cast(0, norm_squared.dtype), lang.cast(0, first.dtype)
    head = factor = zero
    if norm_squared > NEGLIGIBLE_SQUARES[beta.dtype.itemsize]:
        beta = -math.copysign(math.sqrt(norm_squared), first.real)
        head = first - beta
        factor = stretched(stretched(-head, quotient(1, squared(head))), quotient(1, beta))
    return Reflection(beta, head, factor)
