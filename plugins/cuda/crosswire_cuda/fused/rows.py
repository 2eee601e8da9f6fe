"""Kernels for programs with reductions along rows: softmax, the norms, and what ``jit`` fuses."""

import math
from itertools import product
from typing import NamedTuple

from crosswire.kernels import cgen
from crosswire.plugin import Answer, Call, Kernel, Spec, Unsupported, dtypes
from crosswire.plugin.layout import Loops, ceil_div, fold_program, next_power_of_two
from crosswire.plugin.tuning import Threshold
from crosswire_cuda.common.loops import (
    ACCESS_BYTES,
    SECTOR_BYTES,
    WARP,
    index_dtype,
    packed,
    resident_threads,
)
from crosswire_cuda.device.compile import HOPPER, function, generation
from crosswire_cuda.device.launch import in_turn, launcher
from crosswire_cuda.fused import rowcode

# The sizes were set by the softmax of 2^24 values, in rows of each length, on an H200.
BLOCK = 256
LARGEST_BLOCK = 1024
CLUSTERED_BLOCK = 512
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
TOTAL_BYTES = 16
"""The room for one total of one part, in any dtype."""


class _Plan(NamedTuple):
    """The sizes that ``rows.cu`` describes. ``parts`` is 0 for rows that are held whole."""

    block: int
    group: int
    step: int
    pack: int
    batch: int
    parts: int = 0
    cluster: int = 1


def kernel(call: Call) -> Answer:
    program = call.program
    assert program is not None
    across, along = fold_program(call)
    operands = (*call.inputs, *call.outputs)
    plan, index = _plan(call, across, along), index_dtype(call)
    walks = tuple([_walk(call, plan, k, across, along) for k in range(len(operands))])
    if plan.parts and len(program.passes) > MOST_CUT_PASSES:
        return Unsupported(f"more than {MOST_CUT_PASSES} passes over rows that fit no block")
    scratch: tuple[Spec, ...] = ()
    if plan.parts:
        totals = len(rowcode.reductions(program)) * across.size * plan.parts
        scratch = (Spec(call.device, dtypes.uint8, (totals * TOTAL_BYTES,)),)
    sizes = {
        "INDEX": cgen.ctype(index),
        "DEPTH": len(across.shape),
        "OPERANDS": len(across.strides),
        "BLOCK": plan.block,
        "GROUP": plan.group,
        "STEP": plan.step,
        "PACK": plan.pack,
        "BATCH": plan.batch,
        "CLUSTER": plan.cluster,
        "CUT": bool(plan.parts),
    }
    grid = ceil_div(across.size, plan.block // plan.group), plan.parts or plan.cluster
    constants = index.type(across.size), packed(across, index), packed(along, index)
    launches = [
        launcher(
            function(call.device, code, "rows", contract=False, follows=True, **sizes),
            grid,
            plan.block,
            (*operands, *scratch),
            *constants,
        )
        for code in (rowcode.cut(program, walks) if plan.parts else [rowcode.whole(program, walks)])
    ]
    name = "rows in parts" if plan.parts else "rows in registers"
    return Kernel(in_turn(launches), name, capturable=True, scratch=scratch)


def _walk(call: Call, plan: _Plan, k: int, across: Loops, along: Loops) -> rowcode.Walk:
    (stride,), written = along.strides[k], k >= len(call.inputs)
    if not written and call.inputs[k].scalar:
        return "scalar"
    if stride != 1:
        return "strided" if stride else "still"
    alone = plan.group == 1 < plan.batch and len(call.outputs) == 1
    return "short" if alone and written and across.strides[k] == (along.size,) else "unit"


def _plan(call: Call, across: Loops, along: Loops) -> _Plan:
    assert call.program is not None
    rows, threads = across.size, resident_threads(call.device)
    # A value takes a register at least, whatever its dtype.
    held_size = max(4, *[dtype.itemsize for dtype in call.program.dtypes])
    itemsize, step, fewest, pack = _arrangement(call, across, along)
    usual_bytes = USUAL_HELD_BYTES.on(call.device)
    pack = min(pack, usual_bytes // held_size)
    packs = along.size // pack
    usual, most = (size // held_size // pack for size in (usual_bytes, MOST_HELD_BYTES))
    if itemsize < 4 and pack > 1:  # Or a thread would have too few bytes in flight.
        usual = min(2 * usual, most)

    # Few rows are done soonest by many threads each.
    each = max(1, min(usual, rows * packs * 4 // threads))
    group = next_power_of_two(ceil_div(packs, each))
    if packs == 1 or (along.size <= usual * pack and pack * held_size < ACCESS_BYTES):
        group = 1
    elif step == 1:
        # A group's store should fill two sectors, if that leaves each thread enough to do.
        lanes = max(4, min(packs // 4, 2 * SECTOR_BYTES // (pack * held_size)))
        group = max(group, next_power_of_two(min(packs, lanes)))

    if packs > usual * LARGEST_BLOCK // fewest and generation(call.device) >= HOPPER:
        for block, apart in product((CLUSTERED_BLOCK, LARGEST_BLOCK), (step, fewest)):
            members = block // apart
            cluster = min(next_power_of_two(ceil_div(packs, usual * members)), LARGEST_CLUSTER)
            if (batch := ceil_div(packs, members * cluster)) <= most:
                return _Plan(block, members, apart, pack, batch, cluster=cluster)
    if packs <= most * LARGEST_BLOCK // fewest:
        group = min(group, LARGEST_BLOCK // fewest)
        if step > 1:
            step = min(max(step, BLOCK // group), LARGEST_BLOCK // group)
        return _Plan(max(BLOCK, group * step), group, step, pack, ceil_div(packs, group))

    step = min(next_power_of_two(across.shape[-1]), CUT_STEP) if step > 1 else 1
    group = LARGEST_BLOCK // step
    pieces = ceil_div(packs, group * usual)
    parts = max(threads // LARGEST_BLOCK // ceil_div(rows, step), ceil_div(pieces, MOST_PIECES))
    return _Plan(LARGEST_BLOCK, group, step, pack, usual, min(parts, pieces))


def _arrangement(call: Call, across: Loops, along: Loops) -> tuple[int, int, int, int]:
    """The widest element, the rows that a warp takes side by side, how few would do, the pack."""
    operands, count = (*call.inputs, *call.outputs), len(call.inputs)
    moving = [k for k in range(len(operands)) if along.strides[k][0]]
    itemsize = max([operands[k].dtype.itemsize for k in moving], default=4)
    crossing = [k for k in moving if 0 < abs(across.strides[k][-1]) < abs(along.strides[k][0])]
    step = min(next_power_of_two(across.shape[-1]), WARP) if crossing else 1
    fewest = min(step, SECTOR_BYTES // itemsize)
    if crossing and all(k in crossing for k in moving if any(across.strides[k])):
        return itemsize, step, fewest, 1
    # Where operands lie both ways, a warp's patch has whole sectors in both directions.
    in_packs = all(along.strides[k][0] == 1 for k in moving if k >= count)
    pack = math.gcd(ACCESS_BYTES // itemsize, along.size) if in_packs else 1
    return itemsize, fewest, fewest, pack
