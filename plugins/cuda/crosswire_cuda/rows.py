"""Kernels for programs with reductions along rows: softmax, the norms, and what ``jit`` fuses."""

from dataclasses import dataclass

from crosswire.plugin import Answer, Call, Kernel, Spec, Unsupported, cgen, dtypes
from crosswire.plugin.layout import Loops, ceil_div, fold_program, next_power_of_two
from crosswire_cuda import rowcode
from crosswire_cuda.compile import function
from crosswire_cuda.launch import in_turn, launcher
from crosswire_cuda.loops import ACCESS_BYTES, THREADS_PER_UNIT, WARP, index_dtype, packed

BLOCK = 128
LARGEST_BLOCK = 1024
USUAL_HELD_BYTES = 64
"""Of each value, in one thread, once the card is full."""
MOST_HELD_BYTES = 128
"""Half of the registers that a thread of the largest block has."""
SECTOR_BYTES = 32
CUT_BLOCK = 256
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
        "CUT": bool(plan.parts),
    }
    grid = ceil_div(across.size, plan.block // plan.group), plan.parts or 1
    constants = index.type(across.size), packed(across, index), packed(along, index)
    launches = [
        launcher(
            function(call.device, code, "rows", contract=False, **sizes),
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
    rows, width = across.size, along.size
    operands = (*call.inputs, *call.outputs)
    moving = [k for k in range(len(operands)) if along.strides[k][0]]
    itemsize = max([operands[k].dtype.itemsize for k in moving], default=4)
    # A value takes a register at least, whatever its dtype.
    held_size = max(4, *[dtype.itemsize for dtype in call.program.dtypes])
    usual, most = USUAL_HELD_BYTES // held_size, MOST_HELD_BYTES // held_size
    threads = call.device.info.compute_units * THREADS_PER_UNIT

    def lies_across(k: int) -> bool:
        return 0 < abs(across.strides[k][-1]) < abs(along.strides[k][0])

    pack, step = 1, 1
    if sum([1 if lies_across(k) else -1 for k in moving if any(across.strides[k])]) > 0:
        step = min(next_power_of_two(across.shape[-1]), WARP)
    elif all(along.strides[k][0] == 1 for k in moving if k >= len(call.inputs)):
        pack = min(ACCESS_BYTES // itemsize, width & -width, usual)
    packs = width // pack

    # Few rows are done soonest by many threads each.
    each = max(1, min(usual // pack, rows * packs * 4 // threads))
    group = next_power_of_two(ceil_div(packs, each))
    if step == 1:
        group = 1 if packs * pack <= 4 else max(group, min(next_power_of_two(packs), 4))
    fewest = min(step, max(1, SECTOR_BYTES // itemsize))
    if packs * pack <= most * (LARGEST_BLOCK // fewest):
        group = min(group, LARGEST_BLOCK // fewest)
        if step > 1:
            step = min(max(step, BLOCK // group), LARGEST_BLOCK // group)
        return _Plan(max(BLOCK, group * step), group, step, pack, ceil_div(packs, group))

    group, batch = CUT_BLOCK // step, max(1, usual // pack // (1 if step > 1 or pack == 1 else 2))
    pieces = ceil_div(packs, group * batch)
    parts = max(threads // CUT_BLOCK // ceil_div(rows, step), ceil_div(pieces, MOST_PIECES))
    return _Plan(CUT_BLOCK, group, step, pack, batch, min(parts, pieces))
