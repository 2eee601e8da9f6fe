"""Triangular solves and norms of sparse matrices."""

import math
from typing import Any

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import array, cast
from crosswire.numpy.fusing import kernel
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active
from crosswire.scipy.sparse.formats import to_csr
from crosswire.scipy.sparse.linalg.eigenvalues import svds
from crosswire.scipy.sparse.linalg.operators import device_of
from crosswire.scipy.sparse.linalg.systems import working_dtype
from crosswire.scipy.sparse.ordering import unpacked
from crosswire.sparse import sparray


@kernel
def _substitute(data: Any, indices: Any, indptr: Any, lower: Any, unit: Any, x: Any) -> Any:
    """Each row of ``x`` is one right side, solved in place. It counts the zeros on the diagonal."""
    zeros = 0
    for side in cw.parallel(len(x)):
        own = x[side]
        for step in range(len(own)):
            i = step if lower else len(own) - 1 - step
            total, pivot = own[i], data.dtype.type(0)
            for entry in range(indptr[i], indptr[i + 1]):
                j = indices[entry]
                if j == i:
                    pivot += data[entry]
                elif (j < i) == lower:
                    total -= data[entry] * own[j]
            zeros += pivot == 0 and not unit
            own[i] = total if unit else total / pivot
    return zeros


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
    given = cast(rows.data, dtype), rows.indices, rows.indptr, bool(lower), bool(unit_diagonal)
    zeros = _substitute(*given, x if x.ndim == 2 else x[None])
    active().raise_if(zeros > 0, lambda: cw.LinAlgError("the diagonal of the matrix has a zero"))
    return x.T


def norm(x: Any, ord: Any = None, axis: Any = None) -> Array:
    """A norm of a sparse matrix, or that of each row or column."""
    if not isinstance(x, sparray):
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
