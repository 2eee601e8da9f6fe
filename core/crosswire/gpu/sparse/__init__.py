"""Products with a sparse matrix, its diagonal, and the layout of its columns.

`crosswire.plugin.csr` cuts a matrix into tiles of equal work. A work-group takes one tile, so the
load is even whatever the lengths of the rows. No sum depends on the order in which groups run.
"""

import math

from crosswire import gpu
from crosswire.gpu.sparse import carries, columns, matrix, vector
from crosswire.gpu.sparse.tiles import Product
from crosswire.plugin import Answer, Call, csr


def kernel(call: Call) -> Answer:
    if call.op.name == "csr_rmatmul":
        return None
    if call.op.name == "csr_columns":
        return columns.kernel(call)
    if conversion := csr.conversion(call):
        return conversion
    product = Product(call, math.prod(call.outputs[0].shape[1:]))
    name, method = ("csr_vector", vector) if product.width == 1 else ("csr_matrix", matrix)
    launches = [method.launch(product)]
    if product.layout.split:
        launches.append(carries.launch(product))
    return gpu.kernel(name, *launches, scratch=product.scratch)
