"""The matrix exponential, by a Padé approximant of a scaled matrix, which is then squared.

The scale follows the norms of powers, as Al-Mohy and Higham advise, as the norm itself can be far
too large for a matrix that is not normal.
"""

import math
from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import at_least, cast, held, named
from crosswire.numpy.fusing import fused
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array


def _coefficients(degree: int) -> list[float]:
    """Those of the numerator. The denominator has them with alternating signs."""
    return [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]


def _reach(degree: int, eps: float) -> float:
    """The norm at which the first term of the backward error is an eighth of epsilon."""
    first = _coefficients(degree)[-1] ** 2 / (2 * degree + 1)
    return (eps / 8 / first) ** (1 / (2 * degree))


@fused
def _combined(weights: tuple[float, ...], *matrices: Array) -> Array:
    terms = [weight * matrix for weight, matrix in zip(weights, matrices, strict=True)]
    return sum(terms[1:], terms[0])


def _in_squares(weights: list[float], powers: list[Array]) -> Array:
    """A polynomial in A², of degree 3 or 6. ``powers`` are those from 0 to 3."""
    low = _combined(tuple(weights[:4]), *powers)
    return low + powers[3] @ _combined(tuple(weights[4:]), *powers[1:]) if weights[4:] else low


def _norm(a: Array) -> Any:
    return cw.linalg.matrix_norm(a, ord=1, keepdims=True)


def expm(A: Array) -> Array:
    a = at_least(2, A) if A.size == 1 else A
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise cw.LinAlgError(f"expm takes square matrices, not shape {a.shape}")
    a = cast(a, dtypes.widened(a.dtype) if dtypes.kind(a.dtype) in "fc" else held(float))
    if a.shape[-1] <= 1 or not a.size:
        return cw.exp(a)
    facts, norm = cw.finfo(a.dtype), _norm(a)
    # Beyond this norm the sixth power could overflow, so the matrix is halved before it is taken.
    early = cw.where(
        cw.isfinite(norm), cw.maximum(cw.ceil(cw.log2(norm / facts.max ** (1 / 7))), 0), 0
    )
    a = a * 2.0**-early
    square = a @ a
    sixth = (fourth := square @ square) @ square
    size = cw.maximum(_norm(fourth) ** (1 / 4), _norm(sixth) ** (1 / 6))
    size = cw.where(cw.isfinite(size), size, 0)
    degree = 7 if facts.bits == 32 or float(cw.max(size)) <= _reach(7, facts.eps) else 13
    late = cw.maximum(cw.ceil(cw.log2(size / _reach(degree, facts.eps))), 0)
    powers, halvings = [cw.eye(a.shape[-1], dtype=a.dtype), square, fourth, sixth], early + late
    if count := int(cw.max(halvings)):
        a, powers[1:] = a * 2.0**-late, [powers[k] * 4.0 ** (-k * late) for k in (1, 2, 3)]
    weights = _coefficients(degree)
    even, odd = _in_squares(weights[::2], powers), a @ _in_squares(weights[1::2], powers)
    with cw.linalg.errors("nan"):
        result = cw.linalg.solve(even - odd, even + odd)
    for k in range(count):
        result = result @ result if a.ndim == 2 else cw.where(halvings > k, result @ result, result)
    return result


FUNCTIONS = named(expm)
