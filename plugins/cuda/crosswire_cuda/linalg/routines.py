"""cuSOLVER's and cuBLAS's factorisations, in place, on dense column-major matrices.

Each takes the addresses of its arrays, and last that of an ``i32`` for each matrix, which it sets
to 0 unless that matrix fails. CuPy's own functions drop those, or wait for them.
"""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import cupy
import numpy as np

from crosswire.plugin import Spec, dtypes

ELEMENTS_EACH = 1 << 16
"""A batch is solved at once if a matrix has up to so many elements for each that there is."""
INVERTED_BELOW = 32
"""Rows. On an H200, cuBLAS inverts a batch of smaller ones sooner than it solves for identities."""

_PREFIXES = {
    dtypes.float32: "s",
    dtypes.float64: "d",
    dtypes.complex64: "c",
    dtypes.complex128: "z",
}
_LOWER = _NOT_TRANSPOSED = 0


def cholesky(spec: Spec, matrices: int, failures: int) -> None:
    """The lower triangle becomes the factor. cuSOLVER takes twice as long for the upper."""
    n, count, routine = spec.shape[-1], _count(spec), partial(_routine, "cusolver", spec)
    if count > 1:
        each = _addresses(spec, matrices)
        routine("potrfBatched")(_LOWER, n, each.data.ptr, n, failures, count)
        return
    work = cupy.ndarray(routine("potrf_bufferSize")(_LOWER, n, matrices, n), spec.dtype)
    routine("potrf")(_LOWER, n, matrices, n, work.data.ptr, work.size, failures)


def solve(left: Spec, right: Spec, matrices: int, sides: int, failures: int) -> None:
    """The right sides become the solutions, and the matrices their factors."""
    n, count = left.shape[-1], _count(left)
    at_once = count > 1 and n * n <= ELEMENTS_EACH * count
    (_solve_at_once if at_once else _solve_in_turn)(left, right, matrices, sides, failures)


def invert(spec: Spec, matrices: int, identities: int, failures: int) -> None:
    """The identities become the inverses, and the matrices their factors."""
    n, count, routine = spec.shape[-1], _count(spec), partial(_routine, "cublas", spec)
    if count == 1 or n >= INVERTED_BELOW:
        solve(spec, spec, matrices, identities, failures)
        return
    pivots, unread = cupy.ndarray(count * n, np.int32), cupy.ndarray(count, np.int32)
    each_matrix, each_inverse = _addresses(spec, matrices), _addresses(spec, identities)
    factors = each_matrix.data.ptr, n, pivots.data.ptr
    routine("getrfBatched")(n, *factors, failures, count)
    routine("getriBatched")(n, *factors, each_inverse.data.ptr, n, unread.data.ptr, count)


def _solve_at_once(left: Spec, right: Spec, matrices: int, sides: int, failures: int) -> None:
    (n, columns), count, routine = right.shape[-2:], _count(left), partial(_routine, "cublas", left)
    pivots, unread = cupy.ndarray(count * n, np.int32), np.empty(1, np.int32)
    each_matrix, each_side = _addresses(left, matrices), _addresses(right, sides)
    factors = each_matrix.data.ptr, n, pivots.data.ptr
    routine("getrfBatched")(n, *factors, failures, count)
    routine("getrsBatched")(
        _NOT_TRANSPOSED, n, columns, *factors, each_side.data.ptr, n, unread.ctypes.data, count
    )


def _solve_in_turn(left: Spec, right: Spec, matrices: int, sides: int, failures: int) -> None:
    (n, columns), count = right.shape[-2:], _count(left)
    routine = partial(_routine, "cusolver", left)
    work = cupy.ndarray(routine("getrf_bufferSize")(n, n, matrices, n), left.dtype)
    pivots, unread = cupy.ndarray(n, np.int32), cupy.ndarray(1, np.int32)
    for i in range(count):
        matrix, side = matrices + i * left.nbytes // count, sides + i * right.nbytes // count
        routine("getrf")(n, n, matrix, n, work.data.ptr, pivots.data.ptr, failures + 4 * i)
        routine("getrs")(
            _NOT_TRANSPOSED, n, columns, matrix, n, pivots.data.ptr, side, n, unread.data.ptr
        )


def _routine(library: str, spec: Spec, name: str) -> Callable[..., Any]:
    """A routine for the dtype, with the thread's handle. Its library loads at the first call."""
    module = import_module(f"cupy_backends.cuda.libs.{library}")
    handle = getattr(cupy.cuda.device, f"get_{library}_handle")()
    return partial(getattr(module, _PREFIXES[spec.dtype] + name), handle)


def _count(spec: Spec) -> int:
    return math.prod(spec.shape[:-2])


def _addresses(spec: Spec, first: int) -> Any:
    """Of each matrix, on the card."""
    return cupy.arange(first, first + spec.nbytes, spec.nbytes // _count(spec), dtype=np.uint64)
