"""Products with sparse matrices: a tile to each group on a GPU, and to each item on a processor."""

import math

from crosswire.kernels.products import sparse
from crosswire.kernels.products.recipe import Recipe, Stage
from crosswire.plugin import Answer, Call, csr, dtypes
from crosswire_sycl.common import recipes
from crosswire_sycl.device import compile

_BRIEF_STEPS, _STEPS_PER_OUTPUT = 60_000, 4
"""Up to so many entries' worth of work, a CPU device is quickest in the calling thread."""


def kernel(call: Call) -> Answer:
    if call.op.name == "csr_rmatmul":
        return None
    if answer := compile.refusal(call.device) or csr.conversion(call):
        return answer
    by_rows = call.device.info.kind == "cpu" and call.op.name == "csr_matmul"
    steps = call.operations // 2 + _STEPS_PER_OUTPUT * call.outputs[0].size
    plan = _by_rows(call) if by_rows else sparse.recipe(call)
    return recipes.kernel(call.device, plan, steps <= _BRIEF_STEPS)


def _by_rows(call: Call) -> Recipe:
    layout: csr.Layout = call.params["layout"]
    (out,) = call.outputs
    real, width = dtypes.real_of(out.dtype), math.prod(out.shape[1:])
    parts, lanes, vectors = sparse.bands(out, recipes.vector_bytes(call.device))
    text = sparse.source(
        call,
        compile.source("sparse/sparse.cl"),
        **recipes.vector_macros(real, real, lanes),
        PARTS=parts,
        VECTORS=vectors,
        COMPLEX_DATA=call.inputs[0].dtype.kind == "c",
    )
    operands, constants = tuple(range(5 + layout.split)), (layout.indptr_start, width, layout.cols)
    return sparse.finished(call, Stage("csr_rows", text, layout.tiles, 1, operands, constants))
