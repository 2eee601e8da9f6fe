"""Kernels for programs with reductions along rows: softmax, the norms, and what ``jit`` fuses."""

import math
from functools import cache, lru_cache
from itertools import product, zip_longest
from typing import NamedTuple

from crosswire.kernels import cgen
from crosswire.kernels.launches import in_turn
from crosswire.kernels.programs import Scalars, reductions, total_bytes
from crosswire.plugin import (
    Answer,
    Call,
    Convert,
    Device,
    DType,
    Kernel,
    Program,
    Shape,
    Spec,
    Unsupported,
    dtypes,
)
from crosswire.plugin.layout import Loops, ceil_div, fold_program, next_power_of_two
from crosswire.plugin.tuning import Threshold
from crosswire_cuda.common.loops import (
    ACCESS_BYTES,
    SECTOR_BYTES,
    WARP,
    WORD_BYTES,
    WORTH_TURNING,
    coarse,
    index_dtype,
    packed,
    peeled,
    resident_threads,
)
from crosswire_cuda.device.compile import HOPPER, Function, function, generation
from crosswire_cuda.device.launch import launcher
from crosswire_cuda.fused import rowcode

# The sizes were set by the softmax of 2^24 values, in rows of each length, on an H200.
BLOCK = 256
LARGEST_BLOCK = 1024
CLUSTERED_BLOCKS = 256, 512, 1024
"""The first is for many rows that run along memory, whose clusters then overlap."""
LARGEST_CLUSTER = 8
USUAL_HELD_BYTES = Threshold("rows bytes held", 64, (32, 128))
"""Of each value, in one thread, once the card is full."""
MOST_HELD_BYTES = 128
"""Half of the registers that a thread of the largest block has."""
CUT_STEP = 16
"""The rows side by side in a block, where they are cut and lie across memory."""
MOST_CUT_PASSES = 8
"""Each pass over a cut row computes its values anew, so the work grows as the square."""
MOST_PIECES = 1024
"""That one thread adds up in turn, which bounds the rounding error."""
SHORTEST_PEELED_ROW = 16
"""In packs. Rows are peeled where an access would otherwise be narrower than a word."""
FEWEST_LANES = 4
"""That share a row, unless one thread takes it alone."""


class _Layout(NamedTuple):
    """What follows from how the operands lie, whatever the numbers of rows and columns."""

    walks: tuple[rowcode.Walk, ...]
    widest: int
    narrowest: int
    """The item sizes of the operands that move along a row."""
    held: int
    """The bytes of the widest value in registers."""
    step: int
    fewest: int
    """The rows that a warp takes side by side, and how few would do."""
    pack: int
    """The most that the operands allow."""


class _Plan(NamedTuple):
    """The sizes that ``rows.cu`` describes. ``parts`` is 0 for rows that are held whole."""

    block: int
    group: int
    step: int
    batch: int
    parts: int = 0
    cluster: int = 1


def kernel(call: Call) -> Answer:
    program, device = call.program, call.device
    assert program is not None
    across, along = fold_program(call)
    rows, width, operands = across.size, along.size, (*call.inputs, *call.outputs)
    if rows * width >= WORTH_TURNING and (turning := _turning(call, across, along)):
        return turning
    scalars = tuple([spec.scalar for spec in call.inputs])
    neighbours = min(next_power_of_two(across.shape[-1]), WARP)
    layout = _layout(program, scalars, _lies(across.strides, along.strides), neighbours)
    usual_bytes = USUAL_HELD_BYTES.on(device)
    pack, peels = _pack(layout, width, usual_bytes)
    packs = peeled(width, pack, margin=pack - 1) if peels else width // pack
    plan = _plan(device, layout, coarse(rows), coarse(packs), pack, peels, neighbours, usual_bytes)

    scratch: tuple[Spec, ...] = ()
    if plan.parts:
        if len(program.passes) > MOST_CUT_PASSES:
            return Unsupported(f"more than {MOST_CUT_PASSES} passes over rows that fit no block")
        totals = len(reductions(program)) * rows * plan.parts
        scratch = (Spec(device, dtypes.uint8, (totals * total_bytes(program),)),)
    walks, index = layout.walks, index_dtype(call)
    if plan.group == 1 < plan.batch and not peels and len(call.outputs) == 1:
        out = len(scalars)
        if walks[out] == "unit" and across.strides[out] == (width,):
            walks = (*walks[:out], "short")
    grid = ceil_div(rows, plan.block // plan.group), plan.parts or plan.cluster
    constants = index.type(rows), packed(across, index), packed(along, index)
    launches = [
        launcher(code, grid, plan.block, operands + scratch, *constants)
        for code in _compiled(device, program, walks, plan, pack, peels, len(across.shape), index)
    ]
    name = "rows in parts" if plan.parts else "rows in registers"
    return Kernel(in_turn(launches), name, capturable=True, scratch=scratch)


def _turning(call: Call, across: Loops, along: Loops) -> Convert | None:
    """The request to copy inputs whose neighbours lie neither along a row nor in the next."""
    wanted = list(call.inputs)
    for k, spec in enumerate(call.inputs):
        *outer, inner = (abs(stride) * spec.itemsize for stride in across.strides[k])
        nearest = min(inner, abs(along.strides[k][0]) * spec.itemsize)
        if nearest >= SECTOR_BYTES and any(0 < apart < SECTOR_BYTES for apart in outer):
            wanted[k] = spec.dense()
    return None if tuple(wanted) == call.inputs else Convert(*wanted)


@lru_cache(maxsize=1024)
def _compiled(
    device: Device,
    program: Program,
    walks: tuple[rowcode.Walk, ...],
    plan: _Plan,
    pack: int,
    peels: bool,
    depth: int,
    index: DType,
) -> list[Function]:
    sizes = {
        "INDEX": cgen.ctype(index),
        "DEPTH": depth,
        "OPERANDS": len(walks) + program.counts,
        "BLOCK": plan.block,
        "GROUP": plan.group,
        "STEP": plan.step,
        "PACK": pack,
        "BATCH": plan.batch,
        "PEELS": peels,
        "CLUSTER": plan.cluster,
        "CUT": bool(plan.parts),
    }
    codes = (
        rowcode.cut(program, walks) if plan.parts else [rowcode.whole(program, walks, plan.step)]
    )
    return [function(device, code, "rows", contract=False, follows=True, **sizes) for code in codes]


_Lie = tuple[rowcode.Walk, bool, bool]
"""An operand's walk, whether its rows lie closer than their elements, and whether they differ."""


def _lies(across: tuple[Shape, ...], along: tuple[Shape, ...]) -> tuple[_Lie, ...]:
    lies: list[_Lie] = []
    for outer, (stride,) in zip(across, along, strict=True):
        walk: rowcode.Walk = "unit" if stride == 1 else "strided" if stride else "still"
        lies.append((walk, 0 < abs(outer[-1]) < abs(stride), any(outer)))
    return tuple(lies)


@cache
def _layout(program: Program, scalars: Scalars, lies: tuple[_Lie, ...], neighbours: int) -> _Layout:
    kinds = (*program.inputs, *[program.dtypes[value] for value in program.outputs])
    walks, crosses, differs = zip(*lies[: len(kinds)], strict=True)
    moving = [k for k, walk in enumerate(walks) if walk != "still"]
    sizes = [kinds[k].itemsize for k in moving] or [WORD_BYTES]
    # A value takes a register at least, whatever its dtype.
    held = max(WORD_BYTES, *[dtype.itemsize for dtype in program.dtypes])
    step = neighbours if any(crosses) else 1
    fewest, pack = min(step, SECTOR_BYTES // max(sizes)), 1
    if not any(crosses) or not all(crosses[k] for k in moving if differs[k]):
        # Where operands lie both ways, a warp's patch has whole sectors in both directions.
        step = fewest
        if all(walks[k] == "unit" for k in moving if k >= len(scalars)):
            pack = ACCESS_BYTES // max(sizes)
    walks = tuple(["scalar" if scalar else walk for walk, scalar in zip_longest(walks, scalars)])
    return _Layout(walks, max(sizes), min(sizes), held, step, fewest, pack)


def _pack(layout: _Layout, width: int, usual_bytes: int) -> tuple[int, bool]:
    """The elements of a pack, and whether rows are peeled to have such packs."""
    most = min(layout.pack, usual_bytes // layout.held)
    even = math.gcd(most, width)
    narrow = layout.narrowest * even < WORD_BYTES <= layout.narrowest * most
    peels = narrow and layout.step == 1 and width >= SHORTEST_PEELED_ROW * most
    return most if peels else even, peels


@lru_cache(maxsize=1024)
def _plan(
    device: Device,
    layout: _Layout,
    rows: int,
    packs: int,
    pack: int,
    peels: bool,
    neighbours: int,
    usual_bytes: int,
) -> _Plan:
    threads, step, fewest = resident_threads(device), layout.step, layout.fewest
    usual, most = (size // layout.held // pack for size in (usual_bytes, MOST_HELD_BYTES))
    # Narrow elements would leave too few bytes in flight. But a short peeled row needs many
    # threads, or each would hold many of its loose elements.
    if layout.widest < WORD_BYTES and pack > 1 and not (peels and packs <= WARP * usual):
        usual = min(2 * usual, most)

    few, fits = rows < device.info.compute_units, packs <= most * LARGEST_BLOCK // fewest
    long = packs > usual * LARGEST_BLOCK // fewest
    if long and (few or not fits) and generation(device) >= HOPPER:
        blocks = CLUSTERED_BLOCKS[1:] if few or step > 1 else CLUSTERED_BLOCKS
        for block, apart in product(blocks, (step, fewest)):
            members = block // apart
            cluster = min(next_power_of_two(ceil_div(packs, usual * members)), LARGEST_CLUSTER)
            if (batch := ceil_div(packs, members * cluster)) <= most:
                return _Plan(block, members, apart, batch, cluster=cluster)
    if fits:
        # Few rows are done soonest by many threads each.
        each = max(1, min(usual, rows * packs * 4 // threads))
        group = min(_group(layout, packs, pack, each, usual), LARGEST_BLOCK // fewest)
        if step > 1:
            step = min(max(step, BLOCK // group), LARGEST_BLOCK // group)
        return _Plan(max(BLOCK, group * step), group, step, ceil_div(packs, group))

    step = min(neighbours, CUT_STEP) if step > 1 else 1
    group = LARGEST_BLOCK // step
    pieces = ceil_div(packs, group * usual)
    parts = max(threads // LARGEST_BLOCK // ceil_div(rows, step), ceil_div(pieces, MOST_PIECES))
    return _Plan(LARGEST_BLOCK, group, step, usual, min(parts, pieces))


def _group(layout: _Layout, packs: int, pack: int, each: int, usual: int) -> int:
    """The threads that share a row, where each should hold about ``each`` packs."""
    if packs == 1 or (packs <= usual and pack * layout.held < ACCESS_BYTES):
        return 1
    wanted = ceil_div(packs, each)
    if layout.step == 1:
        # A group's store should fill two sectors, if that leaves each thread enough to do.
        filling = min(packs // FEWEST_LANES, 2 * SECTOR_BYTES // (pack * layout.held))
        wanted = max(wanted, min(packs, max(FEWEST_LANES, filling)))
    return next_power_of_two(wanted)
