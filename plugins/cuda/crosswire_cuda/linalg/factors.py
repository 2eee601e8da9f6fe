"""cuSOLVER's LU and cuBLAS's triangular solves, for the calls of `crosswire.gpu.linalg.factors`."""

from ctypes import c_void_p
from dataclasses import replace

from crosswire.gpu.linalg import factors
from crosswire.gpu.linalg.copies import copy
from crosswire.gpu.linalg.pipeline import Pipeline
from crosswire.plugin import Answer, Call, Handle, Kernel, dtypes
from crosswire_cuda.device import library
from crosswire_cuda.device.card import on
from crosswire_cuda.linalg import OWN_UP_TO, routines
from crosswire_cuda.matmul import cublas

_LOWER, _UPPER = 0, 1
_AS_IT_IS, _TRANSPOSED = 0, 1
_ON_THE_RIGHT = 1


def kernel(call: Call) -> Answer:
    x, is_lu = call.inputs[0], call.op.name == "lu"
    if is_lu and factors.takes_lu(x) and x.shape[0] <= OWN_UP_TO["solve"][x.itemsize]:
        return None
    return factors.conversion(call) or (_lu if is_lu else _solve)(Pipeline(call))


def _lu(pipeline: Pipeline) -> Kernel:
    x, out, given = pipeline.operands()
    pivots = pipeline.scratch(dtypes.int32, given.rows)
    copy(pipeline, x.T, out)

    def run(x: Handle, matrix: Handle, given: Handle, pivots: Handle) -> None:
        routines.factorise(out.T, matrix.ptr, pivots.ptr, given.ptr)  # Its report is overwritten.

    pipeline.add(library.bind(run, pipeline.call.device))
    factors.store_pivots(pipeline, pivots, 1)
    return replace(pipeline.kernel("cuSOLVER getrf"), capturable=False, library=True)


def _solve(pipeline: Pipeline) -> Kernel:
    """cuBLAS is column-major, so it sees the transpose of each operand."""
    (a, b, out), call = pipeline.operands(), pipeline.call
    copy(pipeline, b, out)
    n, letter = a.rows, routines.PREFIXES[pipeline.dtype].upper()
    triangle, unit = _UPPER if call.params["lower"] else _LOWER, int(call.params["unit"])

    def run(a: Handle, _: Handle, x: Handle) -> None:
        matrix, sides = c_void_p(a.ptr), c_void_p(x.ptr)
        if b.columns == 1:
            how = triangle, _TRANSPOSED, unit, n, matrix, n, sides, 1
            return cublas.run(call.device, f"cublas{letter}trsv_v2", *how)
        kind, one = (_ON_THE_RIGHT, triangle, _AS_IT_IS, unit), cublas.scalars(pipeline.dtype)[0]
        given = b.columns, n, one, matrix, n, sides, b.columns
        return cublas.run(call.device, f"cublas{letter}trsm_v2", *kind, *given)

    pipeline.add(on(call.device, run))
    return replace(pipeline.kernel("cuBLAS trsm"), capturable=False, library=True)
