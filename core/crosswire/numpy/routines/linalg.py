"""``numpy.linalg``."""

import math
import operator
from typing import Any

import numpy as np

from crosswire import linalg
from crosswire.functions import (
    casting,
    creation,
    elementwise,
    reductions,
    triangles,
    unanswered,
    views,
)
from crosswire.functions.datatypes import finfo
from crosswire.functions.decompositions import EigResult
from crosswire.numpy.arguments import (
    NOT_GIVEN,
    Function,
    Lacking,
    array,
    arrays,
    cast,
    computed,
    in_double,
    is_number,
    named,
    one_or_tuple,
    operands,
    stored,
)
from crosswire.numpy.routines import products
from crosswire.numpy.routines.products import matmul, tensordot, with_booleans
from crosswire.ops import checks
from crosswire.ops.linalg import require_matrices
from crosswire.plugin import Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import filled

PINV_CUTOFF = 1e-15
"""NumPy's default, relative to the greatest singular value, whatever the shape and the dtype."""

_NOT_CONVERGED = unanswered.Failure(
    "SVD did not converge, as the matrix holds a NaN",
    1,
    lambda values, x: reductions.any(elementwise.isnan(x), axis=(-2, -1)),
)


def _matrix(a: Any) -> Array:
    """An input of LAPACK: integers become the default float, and float16 is refused."""
    a = array(a)
    if a.dtype == dtypes.float16:
        raise TypeError("numpy.linalg does not take float16: use crosswire.linalg, or float32")
    return casting.floating(a)


def _solve(a: Any, b: Any) -> Array:
    return linalg.solve(*map(_matrix, arrays(a, b)))


def _qr(a: Any, mode: Any = "reduced") -> Any:
    if mode == "raw":
        raise Lacking("the reflectors of qr")
    return linalg.qr(_matrix(a)).R if mode == "r" else linalg.qr(_matrix(a), mode=mode)


def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: Any = False
) -> Any:
    a = _general(a, hermitian)
    if not compute_uv:
        return unanswered.answered(_NOT_CONVERGED, linalg.svdvals(a), a)
    factors = linalg.svd(a, full_matrices=full_matrices)
    unanswered.answered(_NOT_CONVERGED, factors.S, a)
    return factors


def _general(a: Any, hermitian: Any) -> Array:
    """With ``hermitian``, NumPy reads only the lower triangle."""
    x = _matrix(a)
    if not hermitian:
        return x
    require_matrices("a Hermitian decomposition", x.shape, square=True)
    below = triangles.tril(x, k=-1)
    return below + below.mT.conj() + triangles.triu(triangles.tril(x.real))


def _lower(a: Any, triangle: Any) -> Array:
    """A matrix whose lower triangle describes what this triangle of ``a`` does."""
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f"UPLO is 'L' or 'U', not {triangle!r}")
    return _matrix(a) if triangle in "Ll" else elementwise.conj(_matrix(a).mT)


def _all_real(a: Array, values: Array) -> bool:
    """Whether NumPy gives real eigenvalues, as it may before version 2.5. That needs a wait."""
    may_be_real = a.dtype.kind != "c" and np.lib.NumpyVersion(np.__version__) < "2.5.0"
    return may_be_real and not reductions.any(values.imag)


def _eig(a: Array) -> EigResult:
    values, vectors = both = linalg.eig(_matrix(a))
    return EigResult(values.real, vectors.real) if _all_real(a, values) else both


def _eigvals(a: Array) -> Array:
    values = linalg.eigvals(_matrix(a))
    return values.real if _all_real(a, values) else values


def _in_double(a: Array) -> Array:
    """In single precision, a singular value of zero comes out above NumPy's cutoffs."""
    if not a.device.holds(dtypes.float64):
        raise Lacking("float64 here, which NumPy's cutoff needs")
    return in_double(a)


def _pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = NOT_GIVEN) -> Array:
    a = array(a)
    if not a.size:
        raise Lacking("NumPy's dtype for an empty inverse")
    if rtol is None and rcond is None:
        rcond, rtol = max(a.shape[-2:], default=0) * finfo(a.dtype).eps, NOT_GIVEN
    a = _general(a, hermitian)
    if rcond is not None and rtol is not NOT_GIVEN:
        raise ValueError("rtol and rcond cannot both be given")
    rtol = rtol if rtol is not NOT_GIVEN else PINV_CUTOFF if rcond is None else rcond
    _, rtol = operands(a, rtol)
    if is_number(rtol) and rtol >= max(a.shape[-2:], default=0) * finfo(a.dtype).eps:
        return linalg.pinv(a, rtol=rtol)
    return cast(linalg.pinv(_in_double(a), rtol=rtol), a.dtype)


def _matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("tol and rtol cannot both be given")
    if array(A).ndim < 2:
        return cast(reductions.any(array(A)), dtypes.int64)
    a = _general(A, hermitian)
    if tol is None and rtol is None:
        return computed(linalg.matrix_rank(a))
    values = _svd(_in_double(a), compute_uv=False)
    cutoff = array(rtol if tol is None else tol, a.device)[..., None]
    cutoff = cutoff * values[..., :1] if tol is None else cutoff
    return reductions.sum(values > cutoff, axis=-1)


def _matrix_power(a: Array, n: int) -> Array:
    power = linalg.matrix_power(_matrix(a) if operator.index(n) < 0 else a, n)
    return a if n == 1 else power


def _matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    if ord in (2, -2, "nuc"):
        values = _svd(views.moveaxis(x, (-2, -1), (-2, -1)), compute_uv=False)
        fold: Function = {2: reductions.max, -2: reductions.min, "nuc": reductions.sum}[ord]
        norm: Array = fold(values, axis=-1)
        return views.expand_dims(norm, (-2, -1)) if keepdims else norm
    return linalg.matrix_norm(x, keepdims=keepdims, ord="fro" if ord is None else ord)


def _vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    return linalg.vector_norm(
        x, axis=one_or_tuple(axis), keepdims=keepdims, ord=2 if ord is None else ord
    )


def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = checks.some_axes(one_or_tuple(axis), x.ndim)
    if len(axes) not in (1, 2) and not (ord is axis is None):
        raise ValueError(f"a norm is over one axis or a tuple of two, not {axis} of {x.ndim}")
    if ord is None or len(axes) == 1:
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    norm = _matrix_norm(views.moveaxis(x, axes, (-2, -1)), ord=ord)
    return views.expand_dims(norm, axes) if keepdims else norm


def _cond(x: Array, p: Any = None) -> Array:
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise linalg.LinAlgError(f"shape {x.shape} is that of no matrix with a condition number")
    x = _matrix(x)
    if p in (None, 2, -2):
        values = _svd(x, compute_uv=False)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        with linalg.errors("nan"):
            inverse = linalg.inv(x)
        spoiled = elementwise.isnan(inverse)
        size = _matrix_norm(elementwise.where(spoiled, 0, inverse), ord=p)
        size = elementwise.where(reductions.any(spoiled, axis=(-2, -1)), math.nan, size)
        ratio = _matrix_norm(x, ord=p) * size
    singular = (ratio != ratio) & ~reductions.any(x != x, axis=(-2, -1))
    return elementwise.where(singular, math.inf, ratio)


def _squared_up(a: Array, b: Array) -> tuple[Array, Array]:
    """R and ``Q.H @ b`` for a tall matrix, by two rounds of Cholesky's factors.

    Those are nearly all matrix products. They are as accurate as reflections if the first round
    leaves the columns roughly orthonormal, and otherwise the problem stays as it is.
    """
    with linalg.errors("nan"):
        first = linalg.cholesky(a.mT.conj() @ a)
        rows = linalg.solve(first, a.mT.conj())
    gram = rows @ rows.mT.conj()
    if not linalg.matrix_norm(gram - creation.eye(len(gram), device=a.device)) < 0.25:
        return a, b
    second = linalg.cholesky(gram)
    return (first @ second).mT.conj(), linalg.solve(second, rows @ b)


def _least_squares(a: Array, b: Array, rcond: float) -> tuple[Array, Array, Array]:
    """The solution, the rank and the singular values. A full rank needs no singular vectors."""
    if len(a) > (n := a.shape[1]) > 0:
        a, b = _squared_up(a, b)
    if len(a) == n > 0 and (values := _svd(a, compute_uv=False))[-1] > rcond * values[0]:
        with linalg.errors("nan"):
            x = linalg.solve(a, b)
        if reductions.all(elementwise.isfinite(x)):
            return x, filled(n, Spec(a.device, dtypes.int32, ())), values
    u, values, vh = _svd(a, full_matrices=False)
    counts = values > rcond * values[:1]
    x = vh.mT.conj() @ (elementwise.where(counts, 1 / values, 0)[:, None] * (u.mT.conj() @ b))
    return x, reductions.sum(counts, dtype=dtypes.int32), values


def lstsq(a: Array, b: Array, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    """By the singular values. The shape of the residuals depends on the rank, so it waits."""
    columns = b[:, None] if b.ndim == 1 else b
    if a.ndim != 2 or columns.ndim != 2 or len(a) != len(b):
        raise linalg.LinAlgError(f"lstsq cannot solve shapes {a.shape} and {b.shape}")
    dtype = dtypes.promote(_matrix(a).dtype, _matrix(b).dtype)
    (m, n), a, columns = a.shape, in_double(cast(a, dtype)), in_double(cast(columns, dtype))
    eps = finfo(a).eps
    rcond = eps * max(m, n) if rcond is None else eps / 2 if not 0 < rcond < 1 else float(rcond)
    x, rank, values = _least_squares(a, columns, rcond)
    errors = abs(columns - a @ x) if m > n and rank == n else abs(columns[:, :0])
    real = dtypes.real_of(dtype)
    residuals = cast(reductions.sum(errors * errors, axis=0), real)
    return cast(x[:, 0] if b.ndim == 1 else x, dtype), residuals, rank, cast(values, real)


def _cheapest_product(matrices: list[Array]) -> Array:
    """Multiplies a chain in the order with the fewest operations, found for ever longer runs."""
    sizes = [len(x) for x in matrices] + [matrices[-1].shape[1]]
    best = {(i, i + 1): (0, i) for i in range(len(matrices))}
    for length in range(2, len(matrices) + 1):
        for i, j in zip(range(len(matrices)), range(length, len(matrices) + 1), strict=False):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        k = best[i, j][1]
        return matrices[i] if j == i + 1 else matmul(product(i, k), product(k, j))

    return product(0, len(matrices))


def _multi_dot(arrays: Any, *, out: Any = None) -> Any:
    if len(arrays) < 2:
        raise ValueError("multi_dot needs at least two arrays")
    if len(arrays) == 2:
        return products.FUNCTIONS["dot"](*arrays, out)
    first, *inner, last = map(array, arrays)
    chain = [
        first[None] if first.ndim == 1 else first,
        *inner,
        last[:, None] if last.ndim == 1 else last,
    ]
    if any(x.ndim != 2 for x in chain):
        raise linalg.LinAlgError("multi_dot takes matrices, and vectors only at the ends")
    if out is not None and 1 in (first.ndim, last.ndim):
        raise Lacking("out for a chain with a vector")
    result = views.reshape(_cheapest_product(chain), first.shape[:-1] + last.shape[1:])
    return stored(result, out, "no")


def _tensorinv(a: Array, ind: int = 2) -> Array:
    if ind < 1:
        raise ValueError(f"ind must be positive, not {ind}")
    inverse = linalg.inv(views.reshape(_matrix(a), (math.prod(a.shape[ind:]), -1)))
    return views.reshape(inverse, a.shape[ind:] + a.shape[:ind])


def _tensorsolve(a: Array, b: Array, axes: Any = None) -> Array:
    if axes is not None:
        if min(axes, default=0) < 0:
            raise ValueError("tensorsolve takes no negative axes")
        a = views.moveaxis(a, tuple(axes), range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    if a.size != (size := math.prod(shape)) ** 2:
        raise linalg.LinAlgError(f"shape {a.shape} is not square, for a right side of {b.shape}")
    return views.reshape(_solve(views.reshape(a, (size, size)), views.reshape(b, -1)), shape)


def _of_pair(function: Function) -> Function:
    return lambda x1, x2, /, **options: computed(function(*arrays(x1, x2), **options))


FUNCTIONS: dict[str, Function] = {
    "cholesky": lambda a, /, *, upper=False: linalg.cholesky(_matrix(a), upper=upper),
    "inv": lambda a: linalg.inv(_matrix(a)),
    "det": lambda a: linalg.det(_matrix(a)),
    "slogdet": lambda a: linalg.slogdet(_matrix(a)),
    "solve": _solve,
    "qr": _qr,
    "svd": _svd,
    "svdvals": lambda x, /: _svd(x, compute_uv=False),
    "eigh": lambda a, UPLO="L": linalg.eigh(_lower(a, UPLO)),
    "eigvalsh": lambda a, UPLO="L": linalg.eigvalsh(_lower(a, UPLO)),
    "eig": _eig,
    "eigvals": _eigvals,
    "pinv": _pinv,
    "matrix_rank": _matrix_rank,
    "matrix_power": _matrix_power,
    "norm": _norm,
    "vector_norm": _vector_norm,
    "matrix_norm": _matrix_norm,
    "matmul": _of_pair(matmul),
    "vecdot": _of_pair(with_booleans(linalg.vecdot)),
    "cross": _of_pair(linalg.cross),
    "outer": _of_pair(linalg.outer),
    "tensordot": lambda x1, x2, /, *, axes=2: tensordot(x1, x2, axes),
    "trace": lambda x, /, **options: linalg.trace(array(x), **options),
    "diagonal": lambda x, /, **options: linalg.diagonal(array(x), **options),
    "matrix_transpose": lambda x, /: array(x).mT,
    **named(_cond, lstsq, _multi_dot, _tensorinv, _tensorsolve),
}
