"""cuSOLVER's factorisations, in place, on one of some column-major matrices.

Each takes the addresses of that one, and last that of an int32, which it sets to 0 unless the
matrix fails. CuPy's own functions drop that, or wait for it.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import cupy
import numpy as np

from crosswire.gpu.linalg.pipeline import Matrices
from crosswire.plugin import dtypes

PREFIXES = {
    dtypes.float32: "s",
    dtypes.float64: "d",
    dtypes.complex64: "c",
    dtypes.complex128: "z",
}
_LOWER = _NOT_TRANSPOSED = 0


def cholesky(a: Matrices, matrix: int, failure: int) -> None:
    """The lower triangle becomes the factor. cuSOLVER takes twice as long for the upper."""
    given = _LOWER, a.rows, matrix, a.matrix.column_stride
    work = cupy.ndarray(_routine(a, "potrf_bufferSize")(*given), a.matrix.data.dtype)
    _routine(a, "potrf")(*given, work.data.ptr, work.size, failure)


def factorise(a: Matrices, matrix: int, pivots: int, failure: int) -> None:
    """The matrix becomes its LU factors. The pivots count from 1."""
    given = a.rows, a.columns, matrix, a.matrix.column_stride
    work = cupy.ndarray(_routine(a, "getrf_bufferSize")(*given), a.matrix.data.dtype)
    _routine(a, "getrf")(*given, work.data.ptr, pivots, failure)


def solve(a: Matrices, b: Matrices, matrix: int, sides: int, failure: int) -> None:
    """The right sides become the solutions, and the matrix its factors."""
    n, left, right = a.rows, (matrix, a.matrix.column_stride), (sides, b.matrix.column_stride)
    pivots, unread = cupy.ndarray(n, np.int32), cupy.ndarray(1, np.int32)
    factorise(a, matrix, pivots.data.ptr, failure)
    _routine(a, "getrs")(
        _NOT_TRANSPOSED, n, b.columns, *left, pivots.data.ptr, *right, unread.data.ptr
    )


def _routine(a: Matrices, name: str) -> Callable[..., Any]:
    """A routine for the dtype, with the thread's handle. Its library loads at the first call."""
    module = import_module("cupy_backends.cuda.libs.cusolver")
    routine = getattr(module, PREFIXES[a.matrix.data.dtype] + name)
    return partial(routine, cupy.cuda.device.get_cusolver_handle())
