"""The exact weights of the rows that indices name. A work-item decodes and stores one quad."""

from crosswire import gpu, lang
from crosswire.gpu.common.indices import resolved
from crosswire.gpu.common.vectors import store_vector
from crosswire.gpu.launching import REPORT
from crosswire.gpu.quant.blocks import QUAD, QUADS, block_of, compiled_for
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Kernel
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.quant import Layout

GROUP = 256


def quant_rows(
    words: Pointer,
    indices: Pointer,
    out: Pointer,
    report: Pointer,
    rows: Value,
    quads: Value,
    *,
    layout: Layout,
) -> None:
    item, across = lang.group_id() * lang.group_size() + lang.local_id(), layout.cols // QUAD
    if item >= quads:
        return
    row, valid = resolved(indices[item // across], rows, report)
    if valid:
        block = block_of(words + row * layout.words, layout, item % across // QUADS)
        store_vector(out + item * QUAD, [block.weight(item % QUADS, i) for i in range(QUAD)])


def kernel(call: Call) -> Kernel:
    group, quads = min(GROUP, gpu.limits(call.device).group), call.outputs[0].size // QUAD
    args = *gpu.operands(call), REPORT, call.params["layout"].rows, quads
    groups = ceil_div(quads, group)
    run = gpu.launch(call.device, quant_rows, groups, group, *args, **compiled_for(call))
    return gpu.kernel("quantised rows", run)
