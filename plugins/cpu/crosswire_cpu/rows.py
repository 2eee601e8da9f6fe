"""Chooses how a program with reductions walks its rows: where the lanes lie, and what is split."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from crosswire.plugin import Call, Kernel, Program, Spec
from crosswire.plugin.dtypes import int64
from crosswire.plugin.layout import Loops, ceil_div
from crosswire_cpu import packed
from crosswire_cpu.launch import CHUNK_NS, Argument, Operand, Stage, Workspace, native_kernel
from crosswire_cpu.nest import flattened, lane_strides, reordered
from crosswire_cpu.programs import Form, constant_operands, element_ns, vector_shape
from crosswire_cpu.row_kernels import BLOCK, FIELDS, Across, Along

ROW_NS, LINE_NS, COLUMN_NS, BAND_NS = 2.5, 1.0, 0.12, 8.0
"""What a walk costs besides its elements: along a row and each line of it; across, for each
column of a block, and for each band."""
CACHED_BAND, SHORT_BAND = 1 << 18, 2048
"""Elements that stay in a core's second-level cache, and in its first, from walk to walk."""
WIDEST_BAND, NARROW_BAND = 2048, 256
"""Rows. The totals of the widest fit the first-level cache; narrower than the other, a band
reads too little in a line for the prefetcher."""
ENOUGH_ITEMS = 128
"""For the largest machines. A row is split only to give more items than there are rows."""
MOST_SPLIT_WALKS = 4
"""Split rows keep nothing between walks, so their work grows with the square of this."""
LONGEST_ITEM_NS = 20e6


class _Layout(NamedTuple):
    element_ns: float
    lanes_across: bool
    across: Loops
    along: Loops


class _Cut(NamedTuple):
    """Rows are taken in bands of ``width``, and cut into segments of ``length``."""

    width: int
    bands: int
    length: int
    segments: int


def kernel(
    call: Call, program: Program, args: Sequence[Argument], across: Loops, along: Loops
) -> Kernel:
    """The kernel for rows that run through ``along``, which is walked in its order."""
    if short_rows := packed.stage(program, args, across, along):
        return native_kernel("short rows", call, short_rows)
    form = Form(program, len(across.shape), len(along.shape), (), constant_operands(along))
    layout = min(_layouts(form, across, along))
    cost, lanes_across, across, along = layout
    strides, walks = lane_strides(across if lanes_across else along), form.schedule.walks
    lanes, unroll = vector_shape(form.schedule, strides)
    width, bands, length, segments = _cut(layout, len(walks), lanes, unroll)

    size, band_ns = along.size * width, cost * along.size * across.size / bands
    keeping = len(walks) > 1 == segments and (size <= CACHED_BAND or len(walks) > MOST_SPLIT_WALKS)
    between_rows = [s if c else 0 for s, c in zip(lane_strides(across), form.constant, strict=True)]
    form = form._replace(
        strides=strides, split=segments > 1, keeping=keeping, details=tuple(between_rows)
    )
    reductions = sum([len(walk.reductions) for walk in walks])
    saved = reductions + sum([len(walk.settled) for walk in form.schedule.walks])
    pitch, slot = _rounded_up(width, max(lanes, 8)), _rounded_up(size + lanes, 8)
    totals = FIELDS * reductions * pitch
    args = [*args, *flattened(across), *flattened(along), width, pitch, slot]
    args += [Workspace(int64, n) for n in (slot * form.schedule.slots, saved * pitch, totals)]
    name, writer = ("across rows", Across) if lanes_across else ("along rows", Along)
    function = writer.function(form)
    if not form.split:
        return native_kernel(name, call, Stage(function, args, bands, band_ns))

    scratch = Spec(call.device, int64, (bands * segments * totals,))
    args += [Operand(len(call.inputs) + len(call.outputs), int64), segments, length]
    items, item_ns = bands * segments, band_ns / segments / len(walks)
    stages = [Stage(function, [*args, n, segments], items, item_ns) for n in range(len(walks))]
    if walks[-1].reductions:
        stages.append(Stage(function, [*args, len(walks), 1], bands, segments * pitch * COLUMN_NS))
    return native_kernel(f"{name}, split", call, *stages, scratch=(scratch,))


def _layouts(form: Form, across: Loops, along: Loops) -> list[_Layout]:
    """The lanes may lie in the innermost loop of the rows, or in any loop across them."""
    walks, count, line = len(form.schedule.walks), along.size, along.shape[-1]
    overhead = walks * (ROW_NS / count + LINE_NS / line)
    found = [_Layout(element_ns(form, along) + overhead, False, across, along)]
    depth = len(across.shape)
    for axis in range(depth) if across.size > 1 else ():
        turned = reordered(across, [*[k for k in range(depth) if k != axis], axis])
        block = min(BLOCK, line)
        overhead = (
            COLUMN_NS * (1 / block + 2 / count)
            + (LINE_NS / block + BAND_NS / count) / turned.shape[-1]
        )
        found.append(_Layout(element_ns(form, turned) + walks * overhead, True, turned, along))
    return found


def _cut(layout: _Layout, walks: int, lanes: int, unroll: int) -> _Cut:
    count, rows, side = layout.along.size, layout.across.size, layout.across.shape[-1]
    total_ns = layout.element_ns * rows * count
    wanted = max(1, min(ENOUGH_ITEMS, int(total_ns / CHUNK_NS)))
    if not layout.lanes_across:
        width = max(1, min(SHORT_BAND // count, NARROW_BAND))
    elif walks > 1 and (count * NARROW_BAND <= CACHED_BAND or walks > MOST_SPLIT_WALKS):
        width = max(lanes, min(CACHED_BAND // 4 // count, rows // wanted, WIDEST_BAND))
    elif count > NARROW_BAND:
        width = WIDEST_BAND
    else:
        width = max(NARROW_BAND, min(rows // wanted, WIDEST_BAND))
    width = ceil_div(side, ceil_div(side, width))
    if layout.lanes_across:
        width = _rounded_up(width, lanes)
    bands = rows // side * ceil_div(side, width)

    segments = wanted // bands if 4 * bands < wanted or bands == 1 else 1
    segments = max(segments, int(total_ns / bands / LONGEST_ITEM_NS)) // walks
    if walks > MOST_SPLIT_WALKS or (walks > 1 and bands > 1 and count * width <= CACHED_BAND):
        segments = 1
    # Each segment joins the totals of all the others, which must stay few beside its elements.
    segments = max(1, min(segments, math.isqrt(count) // (2 * walks - 1)))
    length = _rounded_up(
        ceil_div(count, segments), BLOCK if layout.lanes_across else lanes * unroll
    )
    return _Cut(width, bands, length, ceil_div(count, length))


def _rounded_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple
