"""Factors and solutions, of each matrix in a batch.

A matrix that has no answer raises `LinAlgError`. Under ``linalg.errors("nan")`` it gives NaN
throughout instead, and leaves the rest of its batch alone.
"""

import operator
from typing import Literal, NamedTuple

from crosswire.functions import unanswered
from crosswire.functions.casting import astype, floating, promoted, widened
from crosswire.functions.composite import composite
from crosswire.functions.creation import eye, ones
from crosswire.functions.datatypes import finfo
from crosswire.functions.elementwise import conj, isnan, where
from crosswire.functions.products import matmul
from crosswire.functions.searching import count_nonzero
from crosswire.functions.unanswered import answered
from crosswire.functions.views import broadcast_to
from crosswire.ops import checks, linalg
from crosswire.plugin import Op, Shape, Spec
from crosswire.runtime.array import Array, Operand, spec_of
from crosswire.runtime.dispatch import apply, converted, unary
from crosswire.runtime.signature import typed_call


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _identity(spec: Spec) -> Array:
    """Ones along the diagonal of each matrix."""
    m, n = spec.shape[-2:]
    return converted(eye(m, n, dtype=spec.dtype, device=spec.device), spec)


def _factors(op: Op, x: Array, **params: object) -> tuple[Array, ...]:
    """Kernels get no empty matrix. Those of its factors that are not empty are identities."""
    x = floating(x)
    if x.size:
        return apply(op, x, **params)
    specs = typed_call(op, (x,), params).outputs
    return tuple([_identity(spec) if spec.size else converted(0, spec) for spec in specs])


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The triangular ``L`` with ``L @ L.mT == x``, or with ``upper`` its conjugate transpose.

    Only that triangle of ``x`` is read. One that is not positive definite raises `LinAlgError`.

    >>> print(cw.linalg.cholesky(cw.asarray([[4.0, 2.0], [2.0, 2.0]])))
    [[2. 0.]
     [1. 1.]]
    """
    x = floating(x)
    if upper:
        linalg.require_matrices("cholesky", x.shape, square=True)
        return cholesky(x.mT).mT
    return answered(unanswered.INDEFINITE, unary(linalg.CHOLESKY, x), x)


def solve(x1: Array, x2: Array, /) -> Array:
    """The ``y`` with ``x1 @ y == x2``, for a vector or for matrices.

    A singular matrix raises `LinAlgError`. A NaN in one column of ``x2`` stays in that column.

    >>> print(cw.linalg.solve(cw.asarray([[2.0, 0.0], [0.0, 4.0]]), cw.ones(2)))
    [0.5  0.25]
    """
    a, b = map(floating, promoted(x1, x2))
    linalg.require_matrices("solve", a.shape, square=True)
    if not b.ndim:
        raise ValueError("solve needs a vector or matrices on the right, not one number")
    columns = b[:, None] if b.ndim == 1 else b
    if a.shape[:-2] != columns.shape[:-2]:
        batch = checks.broadcast(a.shape[:-2], columns.shape[:-2])
        a, columns = (broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, columns))
    result = answered(unanswered.NO_SOLUTION, apply(linalg.SOLVE, a, columns), a, columns)
    return result[..., 0] if b.ndim == 1 else result


def inv(x: Array, /) -> Array:
    """The inverse. A singular matrix raises `LinAlgError`.

    >>> print(cw.linalg.inv(cw.asarray([[2.0, 0.0], [0.0, 4.0]])))
    [[0.5  0.  ]
     [0.   0.25]]
    """
    x = floating(x)
    return answered(unanswered.NO_INVERSE, unary(linalg.INV, x), x)


def det(x: Array, /) -> Array:
    """The determinant.

    >>> round(float(cw.linalg.det(cw.asarray([[1.0, 2.0], [3.0, 4.0]]))), 6)
    -2.0
    """
    return unary(linalg.DET, floating(x))


def slogdet(x: Array, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude, which does not overflow.

    >>> print(*cw.linalg.slogdet(-cw.eye(3)))
    -1.0 0.0
    """
    x = floating(x)
    sign, logarithm = apply(linalg.SLOGDET, x)
    return SlogdetResult(sign if x.size else sign + 1, logarithm)


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """``Q`` with orthonormal columns and an upper triangular ``R``, whose product is ``x``.

    >>> [factor.shape for factor in cw.linalg.qr(cw.ones((5, 2)))]
    [(5, 2), (2, 2)]
    """
    return QRResult(*_factors(linalg.QR, x, mode=mode))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """Orthonormal ``U`` and ``Vh``, and the descending singular values between them.

    >>> [factor.shape for factor in cw.linalg.svd(cw.ones((5, 2)), full_matrices=False)]
    [(5, 2), (2,), (2, 2)]
    """
    return SVDResult(*_factors(linalg.SVD, x, full_matrices=bool(full_matrices)))


def svdvals(x: Array, /) -> Array:
    """The singular values of `svd` alone.

    >>> print(cw.linalg.svdvals(cw.asarray([[0.0, 2.0], [-3.0, 0.0]])))
    [3. 2.]
    """
    return unary(linalg.SVDVALS, floating(x))


def eig(x: Array, /) -> EigResult:
    """The complex eigenvalues of any square matrix, in no order, and eigenvectors as columns.

    A matrix that is not finite raises `LinAlgError`.

    >>> print(cw.linalg.eig(cw.eye(2, device="reference")).eigenvalues)
    [1.+0.j 1.+0.j]
    """
    values, vectors = apply(linalg.EIG, floating(x))
    return EigResult(answered(unanswered.NO_EIGENVALUES, values), vectors)


def eigvals(x: Array, /) -> Array:
    """The eigenvalues of `eig` alone.

    >>> print(cw.linalg.eigvals(cw.asarray([[0, -1], [1, 0]], device="reference")))
    [0.+1.j 0.-1.j]
    """
    return answered(unanswered.NO_EIGENVALUES, unary(linalg.EIGVALS, floating(x)))


def _cutoff(values: Array, shape: Shape, rtol: Operand | None) -> Array:
    """What a singular value must exceed to count."""
    if rtol is None:
        rtol = max(shape[-2:]) * finfo(values).eps
    return values[..., :1] * (rtol[..., None] if isinstance(rtol, Array) else rtol)


def matrix_rank(x: Array, /, *, rtol: Operand | None = None) -> Array:
    """How many singular values exceed ``rtol`` times the greatest; by default, its rounding.

    A matrix that is not finite raises `LinAlgError`. Under ``errors("nan")`` its rank is -1.

    >>> print(cw.linalg.matrix_rank(cw.ones((3, 3))))
    1
    """
    rank = _matrix_rank(x) if rtol is None else _matrix_rank(x, rtol=rtol)
    return answered(unanswered.NO_RANK, rank)


@composite
def _matrix_rank(x: Array, /, *, rtol: Operand | None = None) -> Array:
    values = svdvals(widened(x))
    rank = count_nonzero(values > _cutoff(values, x.shape, rtol), axis=-1)
    return where(isnan(values[..., 0]), -1, rank) if values.size else rank


def pinv(x: Array, /, *, rtol: Operand | None = None) -> Array:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts.

    A matrix that is not finite raises `LinAlgError`.

    >>> print(cw.linalg.pinv(cw.asarray([[2.0, 0.0], [0.0, 0.0]])))
    [[0.5 0. ]
     [0.  0. ]]
    """
    result = _pinv(x) if rtol is None else _pinv(x, rtol=rtol)
    return answered(unanswered.NO_PSEUDOINVERSE, result, x)


@composite
def _pinv(x: Array, /, *, rtol: Operand | None = None) -> Array:
    u, values, vh = svd(widened(x), full_matrices=False)
    scale = where(values <= _cutoff(values, x.shape, rtol), 0, 1 / values)
    result = matmul(vh.mT * scale[..., None, :], u.mT)
    result = conj(result) if x.dtype.kind == "c" else result
    return astype(result, checks.floating(x.device, x.dtype), copy=False)


def matrix_power(x: Array, n: int, /) -> Array:
    """Each matrix multiplied by itself ``n`` times; for a negative ``n``, its inverse.

    >>> print(cw.linalg.matrix_power(cw.asarray([[1, 1], [1, 0]]), 10))
    [[89 55]
     [55 34]]
    """
    n = operator.index(n)
    return _matrix_power(inv(x) if n < 0 else x, n=abs(n))


@composite
def _matrix_power(x: Array, *, n: int) -> Array:
    linalg.require_matrices("matrix_power", spec_of(x).shape, square=True)
    checks.require_kind("matrix_power", x.dtype, "iufc")
    if n == 0:
        identity = eye(x.shape[-1], dtype=x.dtype, device=x.device)
        # Through `where`, the result is sharded if the batch is.
        return where(ones((), dtype=bool, device=x.device), identity, x)
    result = x
    for bit in f"{n:b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, x) if bit == "1" else result
    return astype(result, x.dtype, copy=result is x)
