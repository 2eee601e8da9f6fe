"""Products with their neighbours. One that is left to cuBLAS has none."""

from crosswire.gpu import families
from crosswire.plugin import Answer, Call
from crosswire.plugin.gemm import folded
from crosswire.plugin.neighbours import product_of
from crosswire_cuda import matmul, quant
from crosswire_cuda.matmul import pipeline


def takes(call: Call) -> bool:
    product = product_of(call)
    if pipeline.operands(product):
        return True
    if product.op.name == "matmul" and not matmul.takes_epilogue(product, folded(product)):
        return False
    return families.takes_neighbours(call) and (
        product.op.family != "quant" or quant.takes(product)
    )


def kernel(call: Call) -> Answer:
    """None leaves the call to the shared kernels."""
    product = product_of(call)
    if operands := pipeline.operands(product):
        return pipeline.kernel(product, operands)
    return quant.kernel(product) if product.op.family == "quant" and takes(call) else None
