"""Matrix products: cuBLAS where its tiles are filled, and the core's kernel elsewhere."""

from crosswire.kernels.products import dense
from crosswire.plugin import Answer, Call, dtypes
from crosswire.plugin.gemm import Gemm, blas_layouts, folded
from crosswire_cuda.common import recipes
from crosswire_cuda.device import compile
from crosswire_cuda.matmul import cublas


def kernel(call: Call) -> Answer:
    gemm = folded(call)
    if _suits_cublas(call, gemm):
        return blas_layouts(call, gemm) or cublas.kernel(call, gemm)
    return recipes.kernel(call.device, dense.recipe(call, gemm))


def _suits_cublas(call: Call, gemm: Gemm) -> bool:
    dtype = call.inputs[0].dtype
    if dtype not in cublas.TYPES or max(*gemm.a, *gemm.b, gemm.k, gemm.batch.size) > cublas.LONGEST:
        return False
    if dtype == dtypes.bfloat16 and compile.generation(call.device) < compile.AMPERE:
        return False
    return dense.loses_to_blas(call, gemm)
