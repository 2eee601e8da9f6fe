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
CACHED_UNIT = 1 << 18
"""Elements. A unit up to this size stays in a core's cache from one walk to the next."""
WIDEST_BAND, NARROW_BAND = 2048, 256
"""The totals of the widest fit the first-level cache. The narrow still reads whole pages' worth
of lines in a few steps."""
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


def kernel(
    call: Call, program: Program, args: Sequence[Argument], across: Loops, along: Loops
) -> Kernel:
    """The kernel for rows that run through ``along``, which is walked in its order."""
    if short_rows := packed.stage(program, args, across, along):
        return native_kernel("short rows", call, short_rows)
    form = Form(program, len(across.shape), len(along.shape), (), constant_operands(along))
    cost, lanes_across, across, along = min(_layouts(form, across, along))
    form = form._replace(strides=lane_strides(across if lanes_across else along))
    count, walks = along.size, len(form.schedule.walks)
    lanes, unroll = vector_shape(form.schedule, form.strides)
    wanted = min(ENOUGH_ITEMS, int(cost * across.size * count / (2 * CHUNK_NS)))

    width, units = 1, across.size
    if lanes_across:
        width = _band(across, count, walks, wanted, lanes)
        units = across.size // across.shape[-1] * ceil_div(across.shape[-1], width)
    unit_ns = cost * count * across.size / units
    segments = _segments(units, count * width, count, walks, wanted, unit_ns)
    length = (
        ceil_div(ceil_div(count, segments), step := BLOCK if lanes_across else lanes * unroll)
        * step
    )
    segments = ceil_div(count, length)

    keeping = (
        walks > 1 and segments == 1 and (count * width <= CACHED_UNIT or walks > MOST_SPLIT_WALKS)
    )
    form = form._replace(split=segments > 1, keeping=keeping)
    reductions = sum([len(walk.reductions) for walk in form.schedule.walks])
    slot = ceil_div(count * width + lanes, 8) * 8
    args = [*args, *flattened(across), *flattened(along)]
    args += [Workspace(int64, slot * form.schedule.slots), slot]
    totals = FIELDS * reductions * width
    if lanes_across:
        args += [width, Workspace(int64, totals), Workspace(int64, reductions * width)]
    name, function = (
        ("across rows", Across.function(form))
        if lanes_across
        else ("along rows", Along.function(form))
    )
    if not form.split:
        return native_kernel(name, call, Stage(function, args, units, unit_ns))

    scratch = Spec(call.device, int64, (units * segments * totals,))
    args += [Operand(len(call.inputs) + len(call.outputs), int64), segments, length]
    stages = [
        Stage(function, [*args, phase, segments], units * segments, unit_ns / segments / walks)
        for phase in range(walks)
    ]
    if form.schedule.walks[-1].reductions:
        stages.append(Stage(function, [*args, walks, 1], units, segments * (1 + width * COLUMN_NS)))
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


def _band(across: Loops, count: int, walks: int, wanted: int, lanes: int) -> int:
    """How many rows are walked side by side."""
    length = across.shape[-1]
    width = min(WIDEST_BAND, max(NARROW_BAND, across.size // max(wanted, 1)))
    if walks > 1 and (count * NARROW_BAND <= CACHED_UNIT or walks > MOST_SPLIT_WALKS):
        width = max(lanes, min(width, CACHED_UNIT // 4 // count))
    elif count > 32 * BLOCK:
        width = WIDEST_BAND
    even = ceil_div(length, ceil_div(length, width))
    return ceil_div(even, lanes) * lanes


def _segments(units: int, size: int, count: int, walks: int, wanted: int, unit_ns: float) -> int:
    """Into how many pieces a unit is cut. Their totals must stay few beside the elements."""
    if walks > MOST_SPLIT_WALKS or (walks > 1 and size <= CACHED_UNIT and units > 1):
        return 1
    segments = max(
        wanted // units if 4 * units < wanted or units == 1 else 1, int(unit_ns / LONGEST_ITEM_NS)
    )
    return max(1, min(segments // walks, math.isqrt(count) // (2 * walks - 1)))
