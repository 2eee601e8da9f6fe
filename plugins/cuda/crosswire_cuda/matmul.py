"""Matrix products: cuBLAS where its tiles are filled, and the core's kernel elsewhere."""

from crosswire.plugin import Answer, Call, Convert, dtypes
from crosswire.plugin.gemm import Gemm, folded
from crosswire.plugin.products import dense
from crosswire_cuda import cublas, recipes

_FIRST_WITH_BFLOAT16 = 80
_FEW_LINES = 4
# For one multiprocessor of an H200, from 300 random shapes timed both ways. cuBLAS takes the host
# longer to call, and pays for a whole tile however small a matrix is.
_OWN_PRODUCTS = 38_000  # a microsecond
_LIBRARY_BYTES = 15_000  # a microsecond
_CALL, _MATRIX = 13, 0.5  # microseconds


def kernel(call: Call) -> Answer:
    gemm = folded(call)
    if _suits_cublas(call, gemm):
        wanted = list(call.inputs)
        for i, (x, operand) in enumerate(zip(call.inputs, (gemm.a, gemm.b), strict=True)):
            if not operand.storage(gemm.k) or min(gemm.batch.strides[i]) < 0:
                wanted[i] = x.dense()
        if tuple(wanted) != call.inputs:
            return Convert(*wanted)
        return cublas.kernel(call, gemm)
    return dense.conversion(call, gemm) or recipes.kernel(call.device, dense.recipe(call, gemm))


def _suits_cublas(call: Call, gemm: Gemm) -> bool:
    dtype = call.inputs[0].dtype
    if dtype not in cublas.TYPES or max(*gemm.a, *gemm.b, gemm.k, gemm.batch.size) > cublas.LONGEST:
        return False
    generation = int(call.device.info.architecture.removeprefix("sm_"))
    if dtype == dtypes.bfloat16 and generation < _FIRST_WITH_BFLOAT16:
        return False
    m, n, batch = gemm.a.lines, gemm.b.lines, gemm.batch.size
    if min(m, n) <= _FEW_LINES:
        return False
    units, cost = (
        call.device.info.compute_units,
        max(1, dtype.itemsize // 4) * (1 + (dtype.kind == "c")),
    )
    own = batch * (m + -m % _FEW_LINES) * (n + -n % _FEW_LINES) * gemm.k * cost / _OWN_PRODUCTS
    return own > max(_CALL * units, batch * _MATRIX + call.nbytes / _LIBRARY_BYTES)
