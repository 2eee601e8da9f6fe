"""Reductions: one kernel, whose threads are laid over the input by its shape and strides."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.accumulator import accumulator
from crosswire.plugin import Answer, Call, Device, DType, Handle, Kernel, Spec, dtypes
from crosswire.plugin.layout import (
    Loops,
    ceil_div,
    fold,
    fold_reduction,
    memory_order,
    next_power_of_two,
)
from crosswire.plugin.spec import row_major
from crosswire.plugin.tuning import Threshold
from crosswire_cuda.common.loops import (
    ACCESS_BYTES,
    LINE_BYTES,
    SECTOR_BYTES,
    WARP,
    index_dtype,
    packed,
    resident_threads,
)
from crosswire_cuda.device.card import ARRIVAL_COUNTERS, card
from crosswire_cuda.device.compile import function, source
from crosswire_cuda.device.launch import launcher

# The sizes were set by sums of 2^24 float32 values, in rows and columns of each length, on an H200.
BLOCK = 256
SPLIT_BLOCK = 512
"""Larger, so that the last block has fewer parts to join."""
LARGEST_BLOCK = 1024
BYTES_IN_FLIGHT = Threshold("reduce bytes in flight", 64, (32, 128))
"""For each thread."""
MOST_LOADS = 8
FEWEST_LANES = 4
"""That share a row, unless one thread takes it alone."""
SHORTEST_PEELED_ROW = 8
"""In packs."""
MOST_STATE_BYTES = 64
"""That a thread keeps for all its outputs."""
FEWEST_ROUNDS = Threshold("reduce rounds before a split", 2, (1, 4, 8))
"""Of loads by each thread, for a split to pay for its joining."""
MOST_ROUNDS = 512
"""That one thread adds up in turn, which bounds the rounding error."""
MOST_SPLITS = 65535


class _Plan(NamedTuple):
    """The sizes that ``reduce.cu`` describes. A block has ``used`` groups that work."""

    columns: bool
    block: int
    group: int
    pack: int
    batch: int
    tasks: int
    used: int
    peels: bool = False

    @property
    def width(self) -> int:
        return self.pack if self.columns else 1


def kernel(call: Call) -> Answer:
    (x,), (out,), device = call.inputs, call.outputs, call.device
    kept, reduced = fold_reduction(call)
    reduced, index = _following_memory(reduced), index_dtype(call)
    arithmetic = accumulator(call.op.name, x.dtype, out.dtype, index)
    kept_step, reduced_step = abs(kept.strides[0][-1]), abs(reduced.strides[0][-1])
    by_columns = reduced.size == 1 or 0 < kept_step < (reduced_step or math.inf)
    plan = (_columns if by_columns else _rows)(
        kept, reduced, x.dtype.itemsize, arithmetic.state_bytes, device
    )
    tiles = ceil_div(kept.size, plan.used * plan.tasks * plan.width)
    splits = _splits(plan, reduced.size, tiles, device)
    code = function(
        device,
        _code(call.op.name, x.dtype, out.dtype, index),
        "reduce",
        follows=True,
        INDEX=cgen.ctype(index),
        KEPT=len(kept.shape),
        REDUCED=len(reduced.shape),
        IN_ORDER=len(reduced.strides) == 1,
        BLOCK=plan.block,
        COLUMNS=plan.columns,
        GROUP=plan.group,
        STEP=plan.block // plan.group if plan.columns else 1,
        PACK=plan.pack,
        BATCH=plan.batch,
        TASKS=plan.tasks,
        PEELS=plan.peels,
        SPLIT=splits > 1,
    )
    launch = launcher(
        code,
        (tiles, splits),
        plan.block,
        4 if splits > 1 else 2,
        np.array([kept.size, reduced.size, plan.used], index),
        arithmetic.real.type(call.params.get("correction", 0)),
        packed(kept, index),
        packed(reduced, index),
    )
    name = "reduce by columns" if plan.columns else "reduce by rows"
    if splits == 1:
        return Kernel(launch, name, capturable=True)

    def run(x: Handle, out: Handle, parts: Handle) -> None:
        launch(x, out, parts, card(device).arrivals)

    states = tiles * splits * (plan.block // plan.group) * plan.width
    parts = Spec(device, dtypes.uint8, (states * arithmetic.state_bytes,))
    return Kernel(run, f"{name}, split", capturable=True, scratch=(parts,))


@cache
def _code(name: str, given: DType, result: DType, index: DType) -> str:
    return accumulator(name, given, result, index).source + source("reduce/reduce.cu")


def _following_memory(reduced: Loops) -> Loops:
    """A search's loops come in row-major order. If memory differs, its positions are an operand."""
    shape, (strides,) = reduced
    if len(shape) == 1:
        return reduced
    order = memory_order(strides, range(len(shape)))
    return reduced if order == sorted(order) else fold(shape, [strides, row_major(shape)], order)


def _rows(kept: Loops, reduced: Loops, itemsize: int, state: int, device: Device) -> _Plan:
    threads = resident_threads(device)
    pack, peels = 1, False
    if reduced.strides[0][-1] == 1:
        widest = ACCESS_BYTES // itemsize
        pack = math.gcd(widest, reduced.shape[-1], *kept.strides[0], *reduced.strides[0][:-1])
        if len(reduced.shape) == 1 and pack < widest <= reduced.size // SHORTEST_PEELED_ROW:
            pack, peels = widest, True
    packs, loads = reduced.size // pack, _loads(pack, itemsize, device)
    # Few rows are done soonest by many threads each.
    each = max(1, min(loads, kept.size * packs // threads))
    block = _block(_to_fill(kept.size, threads))
    group = min(max(next_power_of_two(ceil_div(packs, each)), FEWEST_LANES), block)
    if packs <= 2 or (pack * itemsize < ACCESS_BYTES and packs <= 2 * loads and each > 1):
        group = 1
    batch = min(ceil_div(packs, group), loads)
    tasks = _tasks(loads // batch, kept.size * group, state, threads)
    block = max(BLOCK, group)
    return _Plan(False, block, group, pack, batch, tasks, block // group, peels)


def _columns(kept: Loops, reduced: Loops, itemsize: int, state: int, device: Device) -> _Plan:
    threads = resident_threads(device)
    pack = 1
    if kept.strides[0][-1] == 1:
        widest = max(1, min(ACCESS_BYTES // itemsize, MOST_STATE_BYTES // state))
        pack = math.gcd(widest, kept.shape[-1], *kept.strides[0][:-1], *reduced.strides[0])
    count, loads = reduced.size, _loads(pack, itemsize, device)
    neighbours, packs = kept.shape[-1] // pack, kept.size // pack
    fewest_across = min(next_power_of_two(neighbours), LINE_BYTES // (pack * itemsize), WARP)
    # Threads go along the reduced loops to fill the card, or where few outputs are neighbours.
    rounds, few = ceil_div(count, loads), neighbours * pack * itemsize < 2 * SECTOR_BYTES
    local = min(BLOCK // fewest_across, rounds // 2) if few else 1
    group = next_power_of_two(min(max(_to_fill(packs, threads), local), rounds))
    block = _block(group * fewest_across)
    if state > ACCESS_BYTES:  # Or its states would not fit in shared memory.
        block = min(block, SPLIT_BLOCK)
    group = min(group, block // fewest_across)
    across = block // group
    used = across // neighbours * neighbours if few and neighbours < across else across
    batch = min(next_power_of_two(ceil_div(count, group)), loads)
    tasks = _tasks(loads // batch, packs * group, state * pack, threads)
    return _Plan(True, block, group, pack, batch, tasks, used)


def _to_fill(outputs: int, threads: int) -> int:
    """The threads for each output that keep the card busy."""
    return next_power_of_two(ceil_div(threads * 3 // 4, outputs))


def _block(wanted: int) -> int:
    """The block that has as many threads, or half of them, before outputs have to be split."""
    return SPLIT_BLOCK if wanted > 2 * LARGEST_BLOCK else min(max(wanted, BLOCK), LARGEST_BLOCK)


def _loads(pack: int, itemsize: int, device: Device) -> int:
    return min(BYTES_IN_FLIGHT.on(device) // (pack * max(itemsize, 2)), MOST_LOADS)


def _tasks(spare_loads: int, busy: int, state: int, threads: int) -> int:
    """Several outputs for each thread where one gives it too few loads, once the card is full."""
    wanted = spare_loads // 2
    return max(1, min(wanted, MOST_STATE_BYTES // state)) if busy >= wanted * threads else 1


def _splits(plan: _Plan, count: int, tiles: int, device: Device) -> int:
    rounds = ceil_div(count * plan.width, plan.group * plan.batch * plan.pack)
    if rounds == 1 or plan.tasks > 1 or tiles > ARRIVAL_COUNTERS:
        return 1
    blocks = resident_threads(device) // plan.block
    to_fill = min(blocks // tiles, rounds // FEWEST_ROUNDS.on(device))
    return min(max(1, to_fill if to_fill > 2 else 1, ceil_div(rounds, MOST_ROUNDS)), MOST_SPLITS)
