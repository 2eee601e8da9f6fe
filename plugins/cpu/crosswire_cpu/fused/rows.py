"""Chooses how a program with reductions walks its rows: where the lanes lie, and what is split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from crosswire.plugin import Call, Device, Kernel, Program, Spec, lengths
from crosswire.plugin.dtypes import int64
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire.plugin.layout import Loops, ceil_div, fold, fold_program, round_up
from crosswire.plugin.tuning import Threshold
from crosswire_cpu.common.accumulators import SEARCHES
from crosswire_cpu.common.loops import flattened, innermost, lane_strides
from crosswire_cpu.device.launch import (
    CHUNK_NS,
    Argument,
    Stage,
    Workspace,
    native_kernel,
    operands,
)
from crosswire_cpu.fused import elementwise, packed, small
from crosswire_cpu.fused.costs import CHOICES_KEPT, LINE_NS, element_ns, sketch
from crosswire_cpu.fused.form import Form, constant_operands, vector_shape
from crosswire_cpu.fused.rowcode import BLOCK, CLEARING, FIELDS, Across, Along
from crosswire_cpu.fused.walks import Schedule

ROW_NS = 2.5
"""What a walk along a row costs besides its elements."""
SEARCH_NS = 6.0
"""The same, where the lanes' positions must be compared too."""
COLUMN_NS = 0.12
"""What a walk across rows costs for each column of a block."""
BAND_NS = 8.0
CACHED_BAND = Threshold("elements in a cached band", 1 << 18, (1 << 17, 1 << 19))
"""So many stay in a core's second-level cache from walk to walk. With an eighth of them, the next
band and the outputs fit there too."""
SHORT_BAND = Threshold("elements in a band of short rows", 2048, (1024, 4096))
"""So many stay in the first-level cache."""
MOST_SHORT_ROWS = 256
"""In such a band."""
BAND_LINE = Threshold("bytes in a line across a band", 1024, (2048, 4096))
"""The lines being read, those being prefetched and the totals all fit the first-level cache. A sum
of (3001, 5003) over axis 0 takes half as long again with 4,096."""
ENOUGH_ITEMS = 128
"""For the largest machines. A row is split only to give more items than there are rows."""
FEW_BANDS = 8
"""So many that are walked several times are not split. Fewer are, and take their turns, so that
the shared cache keeps each from walk to walk."""
MOST_SPLIT_WALKS = 4
"""Split rows keep nothing between walks, so their work grows with the square of this."""
MOST_GENERAL = 1 << 16
"""Elements. While lengths vary, so few take the kernel for long rows, whatever theirs are."""
LONGEST_ITEM_NS = 20e6
"""Ctrl-C is heard only between items."""

_LINE_WORDS = CACHE_LINE // int64.itemsize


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
    together: int
    """How many bands go through all their walks before the next ones start."""


def kernel(call: Call, program: Program) -> Kernel:
    """Inputs that lie across the outputs are first copied to the outputs' order."""
    args, inputs, scratch, copies = operands(call), list(call.inputs), list[Spec](), list[Stage]()
    for number, spec in enumerate(call.inputs):
        if not _crosses(call, spec):
            continue
        inputs[number] = dense = spec.dense()
        # A lone output is written in the last walk, so it can hold an input until then.
        if copies or call.outputs != (dense,):
            scratch.append(dense)
        source, args[number] = args[number], operands(call, scratch)[-1]
        loops = fold(spec.shape, [spec.strides, dense.strides])
        copies.append(elementwise.copy(source, args[number], loops))
    across, along = fold_program(replace(call, inputs=tuple(inputs)) if copies else call)
    name, walks = stages(call, program, args, across, along, scratch)
    return native_kernel(name, call, *copies, *walks, scratch=tuple(scratch))


def _crosses(call: Call, spec: Spec) -> bool:
    """Whether an input is transposed beside an output, so that no direction of lanes suits both."""
    steps = [stride for stride in spec.strides if stride]
    if 1 not in steps[:-1] or spec.size <= small.ELEMENTWISE or spec.contiguous:
        return False
    # Lanes along a contiguous row can still store to a few rows that interleave.
    axis = call.params["axis"]
    return any(
        out.shape == spec.shape
        and (spec.strides[axis] != 1 or out.strides[axis] > packed.LONGEST_ROW)
        for out in call.outputs
    )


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
    # A length that varies may be short, which should not lead to a kernel of its own.
    is_general = lengths.vary() and across.size * along.size <= MOST_GENERAL
    if not is_general and (short_rows := packed.stage(program, args, across, along)):
        return "short rows", [short_rows]
    direction = _direction(program, sketch(across), sketch(along), is_general)
    if direction.axis is not None:
        across = innermost(across, direction.axis)
    cut = _cut(call.device, direction, across, along)
    function, plan = _function(call.device, direction, cut, along)

    pitch = round_up(cut.width, max(direction.lanes, _LINE_WORDS))
    slot = round_up(along.size * cut.width + direction.lanes, _LINE_WORDS)
    totals = FIELDS * plan.reductions * pitch
    args = [*args, *flattened(across), *flattened(along), cut.width, pitch, slot]
    args.append(Workspace(int64, slot * plan.slots + plan.settled * pitch + totals))
    name = "along rows" if direction.axis is None else "across rows"
    band_ns = direction.element_ns * across.size * along.size / cut.bands
    if cut.segments == 1:
        return name, [Stage(function, args, cut.bands, band_ns)]

    scratch.append(Spec(call.device, int64, (cut.bands * cut.segments * totals,)))
    args += [operands(call, scratch)[-1], cut.segments, cut.length]
    items, item_ns = cut.together * cut.segments, band_ns / cut.segments / direction.walks
    # Items follow memory, so that each thread reads what it wrote in the kernel before.
    is_abreast = direction.axis is not None and cut.together == cut.bands
    abreast = ceil_div(across.shape[-1], cut.width) if is_abreast else 1
    found = [
        Stage(function, [*args, walk, cut.segments, first_band, abreast], items, item_ns)
        for first_band in range(0, cut.bands, cut.together)
        for walk in range(direction.walks)
    ]
    if direction.axis is None and any(walk.ends_early for walk in plan.walks):
        clearing = [*args, CLEARING, 1, 0, 1]
        found.insert(0, Stage(function, clearing, cut.bands, cut.width * COLUMN_NS))
    if plan.walks[-1].reductions:
        joining_ns = cut.segments * pitch * COLUMN_NS
        found.append(Stage(function, [*args, direction.walks, 1, 0, 1], cut.bands, joining_ns))
    return f"{name}, split", found


@lru_cache(maxsize=CHOICES_KEPT)
def _direction(program: Program, across: Loops, along: Loops, lengthwise: bool) -> _Direction:
    """The direction in which an element takes the least time, unless it must be ``lengthwise``."""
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

    axes = [None, *range(len(across.shape))] if across.size > 1 and not lengthwise else [None]
    return min(map(candidate, axes), key=attrgetter("element_ns"))


def _function(
    device: Device, direction: _Direction, cut: _Cut, along: Loops
) -> tuple[int, Schedule]:
    split, lengthwise, walks = cut.segments > 1, direction.axis is None, direction.walks
    size, room = along.size * cut.width, CACHED_BAND.on(device) if walks > 1 else 0
    keeping = not split and (size <= room or walks > MOST_SPLIT_WALKS)
    cached = lengthwise and keeping and size <= room // 8
    short = lengthwise and len(along.shape) == 1 and along.size <= BLOCK * direction.lanes
    if lengths.vary():
        cached = short = False
    return _compiled(direction, split, keeping, cached, short)


@lru_cache(maxsize=CHOICES_KEPT)
def _compiled(
    direction: _Direction, split: bool, keeping: bool, cached: bool, short: bool
) -> tuple[int, Schedule]:
    form = direction.form._replace(split=split, keeping=keeping, cached=cached, short=short)
    return (Along if direction.axis is None else Across).function(form), form.schedule


def _cut(device: Device, direction: _Direction, across: Loops, along: Loops) -> _Cut:
    count, side, walks = along.size, across.shape[-1], direction.walks
    total_ns = direction.element_ns * across.size * count
    wanted = _items_for(total_ns)
    if direction.axis is None:
        width = max(1, min(SHORT_BAND.on(device) // _unbroken(across, along), MOST_SHORT_ROWS))
    else:
        width = _band_width(device, direction, across.size // wanted, count)
    width = ceil_div(side, ceil_div(side, width))
    if direction.axis is not None:
        step = direction.lanes * direction.unroll
        width = round_up(width, step if side > width > step else direction.lanes)
    bands = across.size // side * ceil_div(side, width)

    together, segments, band_ns = bands, 1, total_ns / bands
    if walks == 1 and (4 * bands < wanted or bands == 1):
        segments = wanted // bands
    elif walks > 1 and (bands == 1 or count * width > CACHED_BAND.on(device)) and bands < FEW_BANDS:
        together, segments = 1, _items_for(band_ns) // walks
    segments = max(segments, int(band_ns / walks / LONGEST_ITEM_NS))
    if direction.axis is None and width > 1:
        # Rows that interleave share cache lines, which must last from the first row to the last.
        segments = max(segments, 4 * count * width // CACHED_BAND.on(device))
    if walks > MOST_SPLIT_WALKS:
        segments = 1
    # Each segment joins the totals of all the others, which must stay few beside its elements.
    segments = max(1, min(segments, math.isqrt(count) // (2 * walks - 1)))
    step = direction.lanes * direction.unroll if direction.axis is None else BLOCK
    length = round_up(ceil_div(count, segments), step)
    return _Cut(width, bands, length, ceil_div(count, length), together)


def _items_for(nanoseconds: float) -> int:
    return max(1, min(ENOUGH_ITEMS, int(nanoseconds / CHUNK_NS)))


def _unbroken(across: Loops, along: Loops) -> int:
    """How many of a row's elements lie in memory before some of the next row's."""
    count = along.size
    for between, steps in zip(across.strides, along.strides, strict=True):
        if 0 < (gap := abs(between[-1])) < abs(steps[0]):
            inner = [n for n, step in zip(along.shape, steps, strict=True) if abs(step) < gap]
            count = min(count, math.prod(inner))
    return count


def _band_width(device: Device, direction: _Direction, share: int, count: int) -> int:
    """For lanes across rows of ``count`` elements. Bands of ``share`` rows give enough items."""
    widest = BAND_LINE.on(device) // direction.form.dtypes[0].itemsize
    if direction.walks > 1:
        room = CACHED_BAND.on(device)
        if count * widest <= room or direction.walks > MOST_SPLIT_WALKS:
            return max(direction.lanes, min(room // 4 // count, share, widest))
    return widest
