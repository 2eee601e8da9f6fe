"""Products with sparse matrices. A work item is one of the core's tiles."""

import math
from collections.abc import Callable

from crosswire.kernels.blocks import bands
from crosswire.plugin import Answer, Call, Kernel, Spec, csr, dtypes
from crosswire.plugin.gemm import accumulator
from crosswire.plugin.layout import next_power_of_two
from crosswire_cpu.common import written
from crosswire_cpu.device import launch, target
from crosswire_cpu.sparse import kernels
from crosswire_cpu.sparse.kernels import Form

_NS_PER_STEP = 0.35
"""For one entry or row, and one vector of the dense operand."""
_NS_PER_TILE = 200
"""To lay out its columns."""
_LEAST_REACH = 4
"""Lanes for one row. Fewer would compile more kernels, which are no quicker."""


def kernel(call: Call) -> Answer:
    if call.op.name == "csr_rmatmul":
        return None
    if call.op.name == "csr_columns":
        tiles = call.outputs[1].shape[0]
        stage = written.stage(kernels.columns, None, launch.operands(call), tiles, _NS_PER_TILE)
        return launch.native_kernel("csr_columns", call, stage)
    return csr.conversion(call) or _by_tiles(call)


def _by_tiles(call: Call) -> Kernel:
    layout: csr.Layout = call.params["layout"]
    data, (out,), form = call.inputs[0], call.outputs, _form(call)
    scratch = (Spec(out.device, out.dtype, (layout.tiles, *out.shape[1:])),) if layout.split else ()
    # Complex numbers are worked on as pairs of lanes.
    arrays = [a._replace(dtype=dtypes.real_of(a.dtype)) for a in launch.operands(call, scratch)]
    *inputs, y = arrays[: len(call.inputs) + 1]
    structure, carries = inputs[2], arrays[-1]
    args = (*inputs, y, carries, layout.indptr_start)
    cost = _NS_PER_STEP * (data.size + layout.rows) / layout.tiles
    width = math.prod(out.shape[1:]) * form.parts
    write: Callable[..., None]
    if call.op.name == "csr_diagonal":
        write, last = kernels.diagonal, call.params["k"]
    elif form.vectors:
        write, last, cost = kernels.by_matrix, width, cost * (1 + width / form.lanes)
    else:
        write = kernels.by_vector
        last = launch.Workspace(form.total, csr.TILE * form.parts + form.lanes)
    stages = [written.stage(write, form, (*args, last), layout.tiles, cost)]
    if layout.split:
        joining = (structure, y, carries, width)
        stages.append(written.stage(kernels.carry, None, joining, layout.tiles, width))
    return launch.native_kernel("csr", call, *stages, scratch=scratch)


def _form(call: Call) -> Form:
    layout: csr.Layout = call.params["layout"]
    data, (out,) = call.inputs[0], call.outputs
    parts, lanes, vectors = bands(out, target.VECTOR_BYTES)
    total = dtypes.real_of(accumulator(out.dtype))
    reach = next_power_of_two(max(layout.longest * parts, _LEAST_REACH))
    short = reach <= lanes and not (layout.split or vectors)
    return Form(total, parts, data.dtype.kind == "c", layout.split, lanes, vectors, reach * short)
