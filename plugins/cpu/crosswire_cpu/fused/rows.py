"""Chooses how a program with reductions walks its rows: where the lanes lie, and what is split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from crosswire.plugin import Call, Device, Program, Spec
from crosswire.plugin.dtypes import int64
from crosswire.plugin.layout import Loops, ceil_div
from crosswire.plugin.tuning import Threshold
from crosswire_cpu.common.accumulators import SEARCHES
from crosswire_cpu.common.loops import flattened, innermost, lane_strides
from crosswire_cpu.device.launch import CHUNK_NS, Argument, Stage, Workspace, operands
from crosswire_cpu.fused import packed
from crosswire_cpu.fused.costs import CHOICES_KEPT, LINE_NS, element_ns, sketch
from crosswire_cpu.fused.form import Form, constant_operands, vector_shape
from crosswire_cpu.fused.rowcode import BLOCK, FIELDS, Across, Along
from crosswire_cpu.fused.walks import Schedule

ROW_NS = 2.5
"""What a walk along a row costs besides its elements."""
COLUMN_NS, BAND_NS = 0.12, 8.0
"""The same across rows: for each column of a block, and for each band."""
SEARCH_NS = 6.0
"""As `ROW_NS`, where the lanes' positions must be compared too."""
CACHED_BAND = Threshold("elements in a cached band", 1 << 18, (1 << 17, 1 << 19))
"""So many stay in a core's second-level cache from walk to walk. With an eighth of them, the next
band and the outputs fit there too."""
SHORT_BAND = Threshold("elements in a band of short rows", 2048, (1024, 4096))
"""So many stay in the first-level cache."""
WIDEST_BAND = Threshold("rows in a band", 2048, (1024, 4096))
"""Their totals fit the first-level cache."""
NARROW_BAND = 256
"""Rows. A narrower band reads too little in one line for the prefetcher."""
ENOUGH_ITEMS = 128
"""For the largest machines. A row is split only to give more items than there are rows."""
MOST_SPLIT_WALKS = 4
"""Split rows keep nothing between walks, so their work grows with the square of this."""
LONGEST_ITEM_NS = 20e6
"""Ctrl-C is heard only between items."""


@dataclass(eq=False, slots=True)
class _Direction:
    """Where the lanes lie: along the rows, or in one of the loops across them."""

    axis: int | None
    element_ns: float
    form: Form
    walks: int
    lanes: int
    unroll: int


class _Cut(NamedTuple):
    """Rows are taken in bands of ``width``, and cut into segments of ``length``."""

    width: int
    bands: int
    length: int
    segments: int


def stages(
    call: Call,
    program: Program,
    args: Sequence[Argument],
    across: Loops,
    along: Loops,
    scratch: list[Spec],
) -> tuple[str, list[Stage]]:
    """The stages that run a program on rows, and a name for them. They may add to ``scratch``.

    A row lies through the loops of ``along``, which are walked in their order.
    """
    if short_rows := packed.stage(program, args, across, along):
        return "short rows", [short_rows]
    direction = _direction(program, sketch(across), sketch(along))
    if direction.axis is not None:
        across = innermost(across, direction.axis)
    count, walks = along.size, direction.walks
    cached = CACHED_BAND.on(call.device) if walks > 1 else 0
    total_ns = direction.element_ns * across.size * count
    width, bands, length, segments = _cut(call.device, direction, across, count, total_ns, cached)
    size, split = count * width, segments > 1
    keeping = walks > 1 and not split and (size <= cached or walks > MOST_SPLIT_WALKS)
    function, plan = _compiled(direction, split, keeping, keeping and size <= cached // 8)

    pitch = _rounded_up(width, max(direction.lanes, 8))
    slot, totals = _rounded_up(size + direction.lanes, 8), FIELDS * plan.reductions * pitch
    args = [*args, *flattened(across), *flattened(along), width, pitch, slot]
    args.append(Workspace(int64, slot * plan.slots + plan.settled * pitch + totals))
    name = "along rows" if direction.axis is None else "across rows"
    if not split:
        return name, [Stage(function, args, bands, total_ns / bands)]

    items = bands * segments
    scratch.append(Spec(call.device, int64, (items * totals,)))
    args += [operands(call, scratch)[-1], segments, length]
    item_ns = total_ns / items / walks
    found = [Stage(function, [*args, n, segments], items, item_ns) for n in range(walks)]
    if plan.walks[-1].reductions:
        found.append(Stage(function, [*args, walks, 1], bands, segments * pitch * COLUMN_NS))
    return f"{name}, split", found


@lru_cache(maxsize=CHOICES_KEPT)
def _direction(program: Program, across: Loops, along: Loops) -> _Direction:
    """The direction in which an element takes the least time."""
    form = Form(program, len(across.shape), len(along.shape), (), constant_operands(along))
    walks, count, line = len(form.schedule.walks), along.size, along.shape[-1]
    row_ns = SEARCH_NS if any(step.op in SEARCHES for step in program.steps) else ROW_NS

    def candidate(axis: int | None) -> _Direction:
        if axis is None:
            rows, loops, overhead = across, along, row_ns / count + LINE_NS / line
        else:
            rows = loops = innermost(across, axis)
            block = min(BLOCK, line)
            overhead = COLUMN_NS * (1 / block + 2 / count)
            overhead += (LINE_NS / block + BAND_NS / count) / rows.shape[-1]
        steps = zip(lane_strides(rows), form.constant, strict=True)
        between_rows = tuple([stride if constant else 0 for stride, constant in steps])
        chosen = form._replace(strides=lane_strides(loops), between_rows=between_rows)
        cost = element_ns(form, loops) + walks * overhead
        return _Direction(axis, cost, chosen, walks, *vector_shape(form.schedule, chosen.strides))

    axes = [None, *range(len(across.shape))] if across.size > 1 else [None]
    return min(map(candidate, axes), key=attrgetter("element_ns"))


@lru_cache(maxsize=CHOICES_KEPT)
def _compiled(
    direction: _Direction, split: bool, keeping: bool, prefetching: bool
) -> tuple[int, Schedule]:
    form = direction.form._replace(split=split, keeping=keeping, details=(prefetching,))
    return (Along if direction.axis is None else Across).function(form), form.schedule


def _cut(
    device: Device, direction: _Direction, across: Loops, count: int, total_ns: float, cached: int
) -> _Cut:
    rows, side, walks, lanes = across.size, across.shape[-1], direction.walks, direction.lanes
    wanted = max(1, min(ENOUGH_ITEMS, int(total_ns / CHUNK_NS)))
    if direction.axis is None:
        width = max(1, min(SHORT_BAND.on(device) // count, NARROW_BAND))
    elif walks > 1 and (count * NARROW_BAND <= cached or walks > MOST_SPLIT_WALKS):
        width = max(lanes, min(cached // 4 // count, rows // wanted, WIDEST_BAND.on(device)))
    elif count > NARROW_BAND:
        width = WIDEST_BAND.on(device)
    else:
        width = max(NARROW_BAND, min(rows // wanted, WIDEST_BAND.on(device)))
    width = ceil_div(side, ceil_div(side, width))
    if direction.axis is not None:
        width = _rounded_up(width, lanes)
    bands = rows // side * ceil_div(side, width)

    segments = wanted // bands if 4 * bands < wanted or bands == 1 else 1
    segments = max(segments, int(total_ns / bands / LONGEST_ITEM_NS)) // walks
    if walks > MOST_SPLIT_WALKS or (walks > 1 and bands > 1 and count * width <= cached):
        segments = 1
    # Each segment joins the totals of all the others, which must stay few beside its elements.
    segments = max(1, min(segments, math.isqrt(count) // (2 * walks - 1)))
    step = lanes * direction.unroll if direction.axis is None else BLOCK
    length = _rounded_up(ceil_div(count, segments), step)
    return _Cut(width, bands, length, ceil_div(count, length))


def _rounded_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple
