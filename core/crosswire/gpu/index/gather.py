"""``gather``, for any shapes and strides. The output is dense.

A work-item moves ``batch`` vectors of ``width`` neighbours. It loads all their indices, then all
their elements, and only then stores, so that the loads are in flight together. An index out of
range gives zeros.
"""

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest, index_dtype
from crosswire.gpu.common.vectors import load_vector, store_vector
from crosswire.gpu.index.picking import GROUP, PICK, WITHIN, Picks, arguments, as_bits
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Kernel
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.selection import selection_of

BATCH = 4
"""The loads that a work-item keeps in flight, once there are enough to fill the device."""


def gather(
    x: Pointer, out: Pointer, size: Value, picks: Picks, loops: Nest, *, width: int, batch: int
) -> None:
    step = lang.group_size() * width
    start = lang.group_id() * (step * batch) + lang.local_id() * width
    if start >= size:
        return
    # Past the end it reads the last vector again, which saves a branch around each load.
    firsts = [min(start + b * step, size - width) if b else start for b in range(batch)]
    indices = [picks.indices(loops.offset(PICK, first)) for first in firsts]
    places = [picks.place(each) for each in indices]
    zeros = [lang.cast(0, x.dtype)] * width
    vectors = [
        load_vector(x + loops.offset(WITHIN, first) + place.offset, width) if place.valid else zeros
        for first, place in zip(firsts, places, strict=True)
    ]
    for b in lang.unrolled(batch):
        if b == 0 or start + b * step < size:
            store_vector(out + start + b * step, vectors[b])


def kernel(call: Call) -> Kernel:
    (x, *indices, out), size = gpu.operands(call), call.outputs[0].size
    limits, index = gpu.limits(call.device), index_dtype(call)
    picks, loops, width = arguments(selection_of(call), indices, index)
    batch = BATCH if size // width >= limits.threads * BATCH else 1
    group = min(GROUP, limits.group)
    grid = call.device, gather, ceil_div(size, group * width * batch), group
    args = as_bits(x), as_bits(out), size, picks, loops
    return gpu.kernel("gather", gpu.launch(*grid, *args, index=index, width=width, batch=batch))
