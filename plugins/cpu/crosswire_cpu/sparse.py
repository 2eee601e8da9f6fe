"""Products with sparse matrices. A work item is one of the core's tiles."""

import math

from crosswire.plugin import Answer, Call, Spec, csr, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.products.recipe import accumulator
from crosswire_cpu import launch, sparse_kernels, target, written
from crosswire_cpu.sparse_kernels import Form

_NS_PER_STEP = 0.35
"""For one entry or row, and one vector of the dense operand."""
_MOST_VECTORS = 4


def kernel(call: Call) -> Answer:
    if call.op.name == "csr_rmatmul":
        return None
    if conversion := csr.conversion(call):
        return conversion
    layout: csr.Layout = call.params["layout"]
    data, (out,) = call.inputs[0], call.outputs
    scratch = (Spec(out.device, out.dtype, (layout.tiles, *out.shape[1:])),) if layout.split else ()
    # Complex numbers are worked on as pairs of lanes.
    arrays = [a._replace(dtype=dtypes.real_of(a.dtype)) for a in launch.operands(call, scratch)]
    *inputs, y = arrays[: len(call.inputs) + 1]
    carries = arrays[-1]
    total, parts = dtypes.real_of(accumulator(out.dtype)), 1 + (out.dtype.kind == "c")
    form = Form(total, parts, data.dtype.kind == "c", layout.split, target.lanes(total))
    args = (*inputs, y, carries, layout.indptr_start)
    cost = _NS_PER_STEP * (data.size + layout.rows) / layout.tiles
    width = math.prod(out.shape[1:]) * parts
    if "k" in call.params:
        stages = [
            written.stage(
                sparse_kernels.diagonal, form, (*args, call.params["k"]), layout.tiles, cost
            )
        ]
    elif width == parts:
        terms = launch.Workspace(total, csr.TILE * parts + form.lanes)
        stages = [written.stage(sparse_kernels.by_vector, form, (*args, terms), layout.tiles, cost)]
    else:
        lanes = min(form.lanes, next_power_of_two(width))
        vectors = ceil_div(width, lanes)
        form = form._replace(
            lanes=lanes, vectors=ceil_div(vectors, ceil_div(vectors, _MOST_VECTORS))
        )
        cost *= 1 + vectors
        stages = [written.stage(sparse_kernels.by_matrix, form, (*args, width), layout.tiles, cost)]
    if layout.split:
        joining = (arrays[2], y, carries, width)
        stages.append(written.stage(sparse_kernels.carry, None, joining, layout.tiles, width))
    return launch.native_kernel("csr", call, *stages, scratch=scratch)
