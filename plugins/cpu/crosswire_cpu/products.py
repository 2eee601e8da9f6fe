"""Products with an epilogue, which each thread applies to its results while they are in its cache.

The product stores its sums in the output, and calls the epilogue's own kernel on them. So neither
is compiled for the other. Only the kernels for packed or quantised weights have it compiled in.
"""

from crosswire.kernels import windows
from crosswire.plugin import Answer, Call, dtypes
from crosswire.plugin.gemm import folded
from crosswire.plugin.neighbours import neighbours_of, product_of
from crosswire_cpu import matmul, nn, quant
from crosswire_cpu.matmul import packed

SMALLEST = 4 << 20
"""Bytes of results. Fewer are still in a cache when a kernel of their own comes to them, and that
is 5 % quicker for a product of (512, 256) and (256, 1024)."""
SHORTEST_LINE = 16
"""Of the epilogue's innermost loop."""


def takes(call: Call) -> bool:
    if call.params["product"].family == "panels":
        return packed.takes(product_of(call))
    if call.params["product"].family == "quant":
        return quant.takes(product_of(call))
    return call.outputs[0].nbytes >= SMALLEST and _has_kernel(product_of(call))


def kernel(call: Call) -> Answer:
    product = product_of(call)
    if product.op.family == "panels":
        return packed.kernel(product) if packed.takes(product) else None
    if product.op.family == "quant":
        return quant.kernel(product) if quant.takes(product) else None
    if not _has_kernel(product):
        return None
    if product.op.name == "conv":
        return nn.kernel(product)
    return matmul.native(product, folded(product))


def _has_kernel(product: Call) -> bool:
    around, dtype = neighbours_of(product), product.inputs[0].dtype
    is_in_place = dtype == product.outputs[0].dtype == around.out.dtype and around.parts == 1
    if around.norm or not is_in_place or dtype not in (dtypes.float32, dtypes.float64):
        return False
    if around.epilogue:
        shape, strides = around.loops
        is_streamed = shape[-1] >= SHORTEST_LINE and all(each[-1] in (0, 1) for each in strides)
        if not is_streamed or any(each.kind == "c" for each in around.epilogue.dtypes):
            return False
    if product.op.name == "matmul":
        return matmul.stores_rows(product, folded(product))
    return nn.is_product(product) and not windows.obstacle(product)
