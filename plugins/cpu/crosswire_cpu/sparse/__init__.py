"""Products with sparse matrices. A work item is one of the core's tiles."""

import math
from collections.abc import Callable

from crosswire.kernels.products import recipe, sparse
from crosswire.plugin import Answer, Call, Spec, csr, dtypes
from crosswire_cpu.common import written
from crosswire_cpu.device import launch, target
from crosswire_cpu.sparse import kernels
from crosswire_cpu.sparse.kernels import Form

_NS_PER_STEP = 0.35
"""For one entry or row, and one vector of the dense operand."""
_NS_PER_TILE = 200
"""To lay out its columns."""


def kernel(call: Call) -> Answer:
    if call.op.name == "csr_rmatmul":
        return None
    if call.op.name == "csr_columns":
        tiles = call.outputs[1].shape[0]
        stage = written.stage(kernels.columns, None, launch.operands(call), tiles, _NS_PER_TILE)
        return launch.native_kernel("csr_columns", call, stage)
    if conversion := csr.conversion(call):
        return conversion
    layout: csr.Layout = call.params["layout"]
    data, (out,) = call.inputs[0], call.outputs
    scratch = (Spec(out.device, out.dtype, (layout.tiles, *out.shape[1:])),) if layout.split else ()
    # Complex numbers are worked on as pairs of lanes.
    arrays = [a._replace(dtype=dtypes.real_of(a.dtype)) for a in launch.operands(call, scratch)]
    *inputs, y = arrays[: len(call.inputs) + 1]
    carries = arrays[-1]
    parts, lanes, vectors = sparse.bands(out, target.VECTOR_BYTES)
    total = dtypes.real_of(recipe.accumulator(out.dtype))
    form = Form(total, parts, data.dtype.kind == "c", layout.split, lanes, vectors)
    args = (*inputs, y, carries, layout.indptr_start)
    cost = _NS_PER_STEP * (data.size + layout.rows) / layout.tiles
    width = math.prod(out.shape[1:]) * parts
    write: Callable[..., None]
    if call.op.name == "csr_diagonal":
        write, last = kernels.diagonal, call.params["k"]
    elif vectors:
        write, last, cost = kernels.by_matrix, width, cost * (1 + width / lanes)
    else:
        write, last = kernels.by_vector, launch.Workspace(total, csr.TILE * parts + lanes)
    stages = [written.stage(write, form, (*args, last), layout.tiles, cost)]
    if layout.split:
        joining = (arrays[2], y, carries, width)
        stages.append(written.stage(kernels.carry, None, joining, layout.tiles, width))
    return launch.native_kernel("csr", call, *stages, scratch=scratch)
