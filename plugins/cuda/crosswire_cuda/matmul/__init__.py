"""Matrix products that fill the tiles of cuBLAS. The shared kernels take the others."""

from crosswire.gpu.matmul import thin
from crosswire.plugin import Answer, Call, dtypes
from crosswire.plugin.gemm import Gemm, accumulator, blas_layouts, folded
from crosswire_cuda.device import compile
from crosswire_cuda.matmul import cublas

# From 300 random shapes on an H200, each timed both ways. cuBLAS takes the host longer to call, and
# pays for a whole tile however small a matrix is.
CALL_US = 11
MATRIX_US = 0.5
BYTES_PER_US = 20_000
"""These two are for one multiprocessor."""


def kernel(call: Call) -> Answer:
    if not is_for_cublas(call, gemm := folded(call)):
        return None
    return blas_layouts(call, gemm) or cublas.kernel(call, gemm)


def is_for_cublas(call: Call, gemm: Gemm) -> bool:
    return _cublas_takes(call, gemm) and _cublas_wins(call, gemm)


def _cublas_takes(call: Call, gemm: Gemm) -> bool:
    dtype = call.inputs[0].dtype
    if dtype not in cublas.TYPES or max(*gemm.a, *gemm.b, gemm.k, gemm.batch.size) > cublas.LONGEST:
        return False
    return dtype != dtypes.bfloat16 or compile.generation(call.device) >= compile.AMPERE


def _cublas_wins(call: Call, gemm: Gemm) -> bool:
    if min(gemm.a.lines, gemm.b.lines) <= thin.TILE:
        return False
    work = gemm.batch.size * MATRIX_US + call.nbytes / BYTES_PER_US
    own = thin.duration(call.device, gemm, accumulator(call.inputs[0].dtype))
    return own > max(CALL_US, work / call.device.info.compute_units)
