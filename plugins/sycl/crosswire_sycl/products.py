"""Products with their neighbours. One that oneMKL would take is left to it, and has none."""

from crosswire.gpu import families
from crosswire.plugin import Answer, Call
from crosswire.plugin.gemm import folded
from crosswire.plugin.neighbours import product_of
from crosswire_sycl import matmul, quant


def takes(call: Call) -> bool:
    product, info = product_of(call), call.device.info
    if info.drawback or (
        product.op.name == "matmul" and matmul.suits_blas(product, folded(product))
    ):
        return False
    if info.kind == "cpu":
        return product.op.family == "quant" and quant.takes(product)
    return families.takes_neighbours(call)


def on_a_cpu(call: Call) -> Answer:
    return quant.kernel(product_of(call)) if takes(call) else None
