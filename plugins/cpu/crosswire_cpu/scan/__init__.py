"""Running sums and products, added in order: one row at a time, or a band of rows side by side."""

from crosswire.plugin import Answer, Call, Program, Spec, Step, Unsupported
from crosswire.plugin.dtypes import int64
from crosswire.plugin.layout import ceil_div, fold
from crosswire_cpu.common.loops import flattened, lane_strides
from crosswire_cpu.device import target
from crosswire_cpu.device.launch import Stage, Workspace, native_kernel, operands
from crosswire_cpu.fused import small
from crosswire_cpu.fused.form import Form
from crosswire_cpu.fused.rowcode import FIELDS
from crosswire_cpu.fused.rows import LONGEST_ITEM_NS
from crosswire_cpu.scan import kernels

BAND = 1024
"""Rows. Their totals stay in the first-level cache."""
IN_A_BAND_NS = 0.15
ALONE_NS = 0.6
"""In a row by itself, each element waits for the one before."""
SEGMENT = 4096
"""Steps along rows that would take too long as one item."""


def kernel(call: Call) -> Answer:
    (x,), (out,), axis = call.inputs, call.outputs, call.params["axis"]
    if out.dtype.kind == "c" and call.op.name == "cumulative_prod":
        return small.complex_product(call)
    if "c" in (x.dtype.kind, out.dtype.kind):
        return Unsupported("complex arithmetic is left to NumPy")
    strides = [x.strides, out.strides]
    across = fold(x.shape, strides, [other for other in range(x.ndim) if other != axis])
    along = fold(x.shape, strides, [axis])
    width = min(across.shape[-1], BAND) if across.strides[1][-1] == 1 else 1
    units = across.size // across.shape[-1] * ceil_div(across.shape[-1], width)
    unit_ns = along.size * max(ALONE_NS, width * IN_A_BAND_NS)
    # Only so that Ctrl-C is heard: the segments must run in order.
    split = unit_ns > LONGEST_ITEM_NS
    length = SEGMENT if split else along.size
    segments = ceil_div(along.size, length)

    step = Step(call.op.name.removeprefix("cumulative_"), (0,), out.dtype)
    program = Program((x.dtype,), (step,), (1,))
    strided = lane_strides(across) if width > 1 else (1, 1)
    form = Form(program, len(across.shape), 1, strided, (False, False), split)
    totals = FIELDS * (width + target.VECTOR_BYTES)  # The last vector reaches past the band.
    scratch = (Spec(call.device, int64, (totals,)),) if split else ()
    carries = operands(call, scratch)[-1] if split else Workspace(int64, totals)
    args = [*operands(call), *flattened(across), *flattened(along), carries, width, length]
    function = (kernels.Bands if width > 1 else kernels.Rows).function(form)
    stage = Stage(function, args, units * segments, unit_ns / segments, ordered=split)
    return native_kernel("scan", call, stage, scratch=scratch)
