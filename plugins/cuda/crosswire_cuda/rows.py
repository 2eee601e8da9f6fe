"""Kernels for programs with reductions along rows: softmax, the norms, and what ``jit`` fuses."""

import math
from dataclasses import dataclass
from itertools import product

from crosswire.plugin import Answer, Call, Kernel, Spec, Unsupported, cgen, dtypes
from crosswire.plugin.layout import Loops, ceil_div, fold_program, next_power_of_two
from crosswire_cuda import rowcode
from crosswire_cuda.compile import HOPPER, function, generation
from crosswire_cuda.launch import in_turn, launcher
from crosswire_cuda.loops import ACCESS_BYTES, THREADS_PER_UNIT, WARP, index_dtype, packed

BLOCK = 256
LARGEST_BLOCK = 1024
CLUSTERED_BLOCK = 512
LARGEST_CLUSTER = 8
USUAL_HELD_BYTES = 64
"""Of each value, in one thread, once the card is full."""
MOST_HELD_BYTES = 128
"""Half of the registers that a thread of the largest block has."""
SECTOR_BYTES = 32
MOST_CUT_PASSES = 8
"""Each pass over a cut row computes its values anew, so the work grows as the square."""
MOST_PIECES = 1024
"""That one thread adds up in turn, which bounds the rounding error."""
TOTAL_BYTES = 16


@dataclass(frozen=True)
class _Plan:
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
    walks = tuple([_walk(spec, step) for spec, (step,) in zip(operands, along.strides)])  # noqa: B905
    plan, index = _plan(call, across, along), index_dtype(call)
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


def _walk(spec: Spec, stride: int) -> rowcode.Walk:
    return (
        "scalar" if spec.scalar else "still" if not stride else "unit" if stride == 1 else "strided"
    )


def _plan(call: Call, across: Loops, along: Loops) -> _Plan:
    assert call.program is not None
    rows, threads = across.size, call.device.info.compute_units * THREADS_PER_UNIT
    # A value takes a register at least, whatever its dtype.
    held_size = max(4, *[dtype.itemsize for dtype in call.program.dtypes])
    step, fewest, pack = _arrangement(call, across, along)
    pack = min(pack, USUAL_HELD_BYTES // held_size)
    packs = along.size // pack
    usual, most = (size // held_size // pack for size in (USUAL_HELD_BYTES, MOST_HELD_BYTES))

    # Few rows are done soonest by many threads each.
    each = max(1, min(usual, rows * packs * 4 // threads))
    group = next_power_of_two(ceil_div(packs, each))
    if step == 1:
        group = 1 if along.size <= 4 else max(group, min(next_power_of_two(packs), 4))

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

    group, batch = BLOCK // step, usual if pack == 1 else ceil_div(usual, 2)
    pieces = ceil_div(packs, group * batch)
    parts = max(threads // BLOCK // ceil_div(rows, step), ceil_div(pieces, MOST_PIECES))
    return _Plan(BLOCK, group, step, pack, batch, min(parts, pieces))


def _arrangement(call: Call, across: Loops, along: Loops) -> tuple[int, int, int]:
    """How many rows a warp should take side by side, how few would do, and the widest pack."""
    operands, count = (*call.inputs, *call.outputs), len(call.inputs)
    moving = [k for k in range(len(operands)) if along.strides[k][0]]
    itemsize = max([operands[k].dtype.itemsize for k in moving], default=4)
    crossing = [k for k in moving if 0 < abs(across.strides[k][-1]) < abs(along.strides[k][0])]
    step = min(next_power_of_two(across.shape[-1]), WARP) if crossing else 1
    fewest = min(step, SECTOR_BYTES // itemsize)
    if crossing and all(k in crossing for k in moving if any(across.strides[k])):
        return step, fewest, 1
    # Where operands lie both ways, a warp's patch has whole sectors in both directions.
    in_packs = all(along.strides[k][0] == 1 for k in moving if k >= count)
    return fewest, fewest, math.gcd(ACCESS_BYTES // itemsize, along.size) if in_packs else 1
