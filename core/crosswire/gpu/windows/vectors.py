"""Pooling of images whose channels come last, so that a work-item takes a vector of them.

To the op, the channels are a third axis, along which the window is one element.
"""

import math

from crosswire import gpu, lang
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.kernels.windows import POINT, Axis, index_dtype
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Kernel, dtypes
from crosswire.plugin.layout import ceil_div

GROUP = 256
MOST_TAPS = 9
"""A window is written out, so that all its loads are in flight at once."""


def pool_in_vectors(
    x: Pointer,
    out: Pointer,
    items: Value,
    counts: tuple[Divisor, ...],
    axes: tuple[Axis, Axis],
    *,
    op: str,
    window: tuple[int, int],
    width: int,
) -> None:
    """``counts`` has the vectors of a position, and the outputs along each axis from the last."""
    item = lang.group_id().astype(items.dtype) * lang.group_size() + lang.local_id()
    if item >= items:
        return
    image, places = item, list[Value]()
    for count in counts:
        places, image = (
            [image - count.quotient(image) * count.length, *places],
            count.quotient(image),
        )
    (down, across), wide = axes, dtypes.widened(x.dtype)
    x += image * down.length * down.step + places[2] * width
    fill = lang.cast(-math.inf if op == "max_pool" else 0, wide)
    totals, is_aligned = [fill] * width, x.is_aligned(width)

    def taken(totals: list[Value], in_vectors: bool) -> list[Value]:
        for i in lang.unrolled(window[0]):
            for j in lang.unrolled(window[1]):
                row = places[0] * down.stride + i * down.dilation - down.before
                column = places[1] * across.stride + j * across.dilation - across.before
                exists = (row >= 0) & (row < down.length) & (column >= 0) & (column < across.length)
                at = x + lang.where(exists, row * down.step + column * across.step, 0)
                values = at.load(width) if in_vectors else [at[k] for k in lang.unrolled(width)]
                totals = [
                    lang.apply(
                        "maximum" if op == "max_pool" else "add",
                        total,
                        lang.where(exists, value.astype(wide), fill),
                    )
                    for total, value in zip(totals, values, strict=True)
                ]
        return totals if op == "max_pool" else [total / math.prod(window) for total in totals]

    if is_aligned & out.is_aligned(width):
        (out + item * width).store(taken(totals, True))
    else:
        for k, total in enumerate(taken(totals, False)):
            out[item * width + k] = total


def kernel(call: Call, axes: list[Axis]) -> Kernel | None:
    """None for any other layout."""
    (x, *divisors), (out,), (*outer, channels) = call.inputs, call.outputs, axes
    width, index = VECTOR_BYTES // x.itemsize, index_dtype(call)
    if (
        divisors
        or not (outer and x.contiguous and channels.is_pointwise)
        or channels.length % width
    ):
        return None
    down, across = (POINT._replace(step=outer[0].length * outer[0].step), *outer)[-2:]
    if down.taps * across.taps > MOST_TAPS:
        return None
    counts = [divisor(n, index) for n in (channels.length // width, across.outputs, down.outputs)]
    items, group = out.size // width, min(GROUP, gpu.limits(call.device).group)
    run = gpu.launch(
        call.device,
        pool_in_vectors,
        ceil_div(items, group),
        group,
        *(*gpu.operands(call), items, tuple(counts), (down, across)),
        index=index,
        op=call.op.name,
        window=(down.taps, across.taps),
        width=width,
    )
    return gpu.kernel(f"{call.op.name} in vectors", run)
