"""Products with their neighbours. One that is left to cuBLAS has none."""

from crosswire.gpu import families
from crosswire.plugin import Answer, Call
from crosswire.plugin.gemm import folded
from crosswire.plugin.neighbours import neighbours_of, product_of
from crosswire_cuda import matmul, quant
from crosswire_cuda.matmul import pipeline, tiles

# From 16-bit products on an H200.
CUBLAS_START_US, CUBLAS_OPERATIONS_PER_US, BYTES_PER_US = 4.5, 820e6, 3.6e6
"""Without an epilogue, cuBLAS is up to a tenth quicker on large products. It gains more where it
can cut a long sum finely, fill the last wave, or stream large weights."""
LAUNCH_US = 2


def takes(call: Call) -> bool:
    product = product_of(call)
    if _for_the_pipeline(product, saves_a_kernel=True):
        return True
    if product.op.name == "matmul" and not matmul.takes_epilogue(product, folded(product)):
        return False
    return families.takes_neighbours(call) and (
        product.op.family != "quant" or quant.takes(product)
    )


def kernel(call: Call) -> Answer:
    """None leaves the call to the shared kernels."""
    product = product_of(call)
    has_epilogue = neighbours_of(product).epilogue is not None
    if operands := _for_the_pipeline(product, has_epilogue):
        return pipeline.kernel(product, operands)
    if product.op.name == "matmul" and not has_epilogue:
        return matmul.kernel(product)
    return quant.kernel(product) if product.op.family == "quant" and takes(call) else None


def _for_the_pipeline(product: Call, saves_a_kernel: bool) -> pipeline.Operands | None:
    operands = pipeline.operands(product)
    if operands is None or product.op.name != "matmul":
        return operands
    bare = pipeline.work_of(product, operands)._replace(epilogue_steps=0, others=0)
    busy = max(product.operations / CUBLAS_OPERATIONS_PER_US, product.nbytes / BYTES_PER_US)
    saved = (LAUNCH_US + 2 * product.outputs[0].nbytes / BYTES_PER_US) * saves_a_kernel
    is_quicker = tiles.microseconds(product.device, bare) <= CUBLAS_START_US + busy + saved
    return operands if is_quicker else None
