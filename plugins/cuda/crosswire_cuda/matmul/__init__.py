"""Matrix products that fill the tiles of cuBLAS. The shared kernels take the others."""

from crosswire.gpu.matmul import thin
from crosswire.plugin import Answer, Call, dtypes, lengths
from crosswire.plugin.gemm import Gemm, accumulator, blas_layouts, folded
from crosswire_cuda.device import compile
from crosswire_cuda.matmul import cublas

# From 300 random shapes on an H200, each timed both ways. cuBLAS takes the host longer to call, and
# pays for a whole tile however small a matrix is.
CALL_US = 11
MATRIX_US = 0.5
BYTES_PER_US = 20_000
"""These two are for one multiprocessor."""
# From 28 products of float32 on an H200, each timed both ways.
SHALLOW, SMALL_SIDES = 128, range(17, 65)
"""The shared tiles win with so few terms in each sum, or with both sides of the result in here."""
DEEPEST_WITH_EPILOGUE = 512
"""They take up to a tenth longer than cuBLAS, which up to here is less than an epilogue saves."""


def kernel(call: Call) -> Answer:
    if not is_for_cublas(call, gemm := folded(call)):
        return None
    return blas_layouts(call, gemm) or cublas.kernel(call, gemm)


def is_for_cublas(call: Call, gemm: Gemm) -> bool:
    return _cublas_takes(call, gemm) and _cublas_wins(call, gemm)


def takes_epilogue(call: Call, gemm: Gemm) -> bool:
    """Whether the shared kernels should have the product, if that saves an elementwise kernel."""
    is_shallow = call.inputs[0].dtype == dtypes.float32 and gemm.k <= DEEPEST_WITH_EPILOGUE
    return is_shallow or not is_for_cublas(call, gemm)


def _cublas_takes(call: Call, gemm: Gemm) -> bool:
    dtype = call.inputs[0].dtype
    if dtype not in cublas.TYPES or max(*gemm.a, *gemm.b, gemm.k, gemm.batch.size) > cublas.LONGEST:
        return False
    return dtype != dtypes.bfloat16 or compile.generation(call.device) >= compile.AMPERE


def _cublas_wins(call: Call, gemm: Gemm) -> bool:
    # It loads other kernels for other sizes, which takes up to 100 ms each time on an H200.
    if lengths.vary() or min(gemm.a.lines, gemm.b.lines) <= thin.TILE:
        return False
    sides = gemm.a.lines, gemm.b.lines
    is_single = call.inputs[0].dtype == dtypes.float32 and gemm.batch.size == 1
    is_small = gemm.k <= SHALLOW or max(sides) in SMALL_SIDES
    if is_single and is_small and min(sides) >= SMALL_SIDES.start:
        return False
    work = gemm.batch.size * MATRIX_US + call.nbytes / BYTES_PER_US
    own = thin.duration(call.device, gemm, accumulator(call.inputs[0].dtype))
    return own > max(CALL_US, work / call.device.info.compute_units)
