"""Triangular solves and norms of sparse matrices."""

import math
from typing import Any

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import array, cast
from crosswire.numpy.fusing import is_on_a_gpu, kernel
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active
from crosswire.scipy.sparse.formats import to_csr, unwrapped
from crosswire.scipy.sparse.linalg.eigenvalues import svds
from crosswire.scipy.sparse.linalg.operators import device_of
from crosswire.scipy.sparse.linalg.systems import working_dtype
from crosswire.scipy.sparse.ordering import unpacked
from crosswire.scipy.sparse.rows import Rows
from crosswire.sparse import sparray

SWEEPS = 32
"""Between two tests of whether a sweep has changed anything."""
ENTRIES_PER_SWEEP, MOST_SWEEPS = 64, 1 << 15
"""So many entries take one work-item about as long as a sweep takes. Reasoned, not timed."""


def _solved(matrix: Any, lower: Any, unit: Any, i: Any, total: Any, x: Any) -> tuple[Any, Any]:
    """One unknown from its right side and those before it, and whether its diagonal is 0."""
    (data, indices, indptr), pivot = matrix, matrix[0].dtype.type(0)
    for entry in range(indptr[i], indptr[i + 1]):
        j = indices[entry]
        if j == i:
            pivot += data[entry]
        elif (j < i) == lower:
            total -= data[entry] * x[j]
    return total if unit else total / pivot, pivot == 0 and not unit


@kernel
def _substitute(matrix: Any, lower: Any, unit: Any, x: Any) -> Any:
    """Each row of ``x`` is one right side, solved in place. It counts the zeros on the diagonal."""
    zeros = 0
    for side in cw.parallel(len(x)):
        own = x[side]
        for step in range(len(own)):
            i = step if lower else len(own) - 1 - step
            own[i], is_zero = _solved(matrix, lower, unit, i, own[i], own)
            zeros += is_zero
    return zeros


@kernel
def _sweep(matrix: Any, lower: Any, unit: Any, b: Any, x: Any, spare: Any) -> Any:
    """Jacobi's method. It counts the unknowns that still change, and the zeros on the diagonal."""
    for _ in range(SWEEPS // 2):
        for side, i in cw.parallel(*x.shape):
            spare[side, i] = _solved(matrix, lower, unit, i, b[side, i], x[side])[0]
        for side, i in cw.parallel(*x.shape):
            x[side, i] = _solved(matrix, lower, unit, i, b[side, i], spare[side])[0]
    changes, zeros = 0, 0
    for side, i in cw.parallel(*x.shape):
        old = x[side, i]
        new, is_zero = _solved(matrix, lower, unit, i, b[side, i], x[side])
        changes += new != old and (new == new or old == old)
        zeros += is_zero
    return changes, zeros


def _solve(rows: Rows, lower: bool, unit: bool, x: Array) -> Array:
    """In place. It gives the number of zeros on the diagonal.

    A sweep fixes one more link of each chain of unknowns, and all run at once. When one changes
    nothing, they hold what substitution gives. That takes over where the chains are too long.
    """
    sweeps = min(rows.data.size // (ENTRIES_PER_SWEEP * max(len(x), 1)), MOST_SWEEPS)
    if is_on_a_gpu(rows.data) and sweeps >= SWEEPS:
        guess, spare = cw.zeros_like(x), cw.empty_like(x)
        for _ in range(sweeps // SWEEPS):
            changes, zeros = _sweep(rows.arrays, lower, unit, x, guess, spare)
            if not changes:
                x[...] = guess
                return zeros
    return _substitute(rows.arrays, lower, unit, x)


def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The solution for one triangle of ``A``. The other is not read."""
    device = device_of(A, b)
    A, b = to_csr(A, device=device), array(b, device)
    if A.shape[0] != A.shape[1] or b.ndim not in (1, 2) or len(b) != A.shape[0]:
        raise ValueError(f"a matrix of shape {A.shape} has no solution for shape {b.shape}")
    dtype = working_dtype(
        A.device, cw.empty(0, dtype=cnp.result_type(A.dtype, b.dtype, cw.float32))
    )
    rows, x = unpacked(A), cw.empty(b.shape[::-1], dtype=dtype, device=A.device)
    x[...] = b.T
    rows = rows._replace(data=cast(rows.data, dtype))
    zeros = _solve(rows, bool(lower), bool(unit_diagonal), x if x.ndim == 2 else x[None])
    active().raise_if(zeros > 0, lambda: cw.LinAlgError("the diagonal of the matrix has a zero"))
    return x.T


def norm(x: Any, ord: Any = None, axis: Any = None) -> Array:
    """A norm of a sparse matrix, or that of each row or column."""
    if not isinstance(x := unwrapped(x), sparray):
        raise TypeError(f"this norm is for sparse matrices, not {type(x).__name__}")
    axes = checks.some_axes(axis, 2)
    x = (x if dtypes.kind(x.dtype) in "fc" else x.astype(working_dtype(x.device, x))).canonical()
    if len(axes) == 1:
        if ord in (math.inf, -math.inf):
            return abs(x).max(axis) if ord > 0 else abs(x).min(axis)
        if ord == 0:
            return x.count_nonzero(axis)
        if isinstance(ord, str) or (power := 2 if ord is None else ord) < 0:
            raise ValueError(f"the rows of a sparse matrix have no norm of order {ord!r}")
        return (abs(x) ** power).sum(axis) ** (1 / power)
    if ord in (None, "f", "fro"):
        return cw.linalg.vector_norm(x.data)
    if ord == 2:
        return svds(x, 1, return_singular_vectors=False)[0] if min(x.shape) > 1 else norm(x)
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"a sparse matrix has no norm of order {ord!r}")
    totals = abs(x).sum(axes[0 if abs(ord) == 1 else 1])
    return cw.max(totals) if ord > 0 else cw.min(totals)
