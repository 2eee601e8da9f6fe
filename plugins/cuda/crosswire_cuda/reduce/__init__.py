"""Reductions: one kernel, whose threads are laid over the input by its shape and strides."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from crosswire.gpu.launching import ARRIVAL_COUNTERS
from crosswire.kernels import cgen
from crosswire.kernels.accumulator import accumulator, has_short_means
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
    WORD_BYTES,
    WORTH_TURNING,
    coarse,
    index_dtype,
    packed,
    peeled,
    resident_threads,
)
from crosswire_cuda.device.card import card
from crosswire_cuda.device.compile import Function, function, source
from crosswire_cuda.device.launch import launcher
from crosswire_cuda.fused.elementwise import copier

# The sizes were set by sums of 2^24 float32 values, in rows and columns of each length, on an H200.
BLOCK = 256
SPLIT_BLOCK = 512
"""Larger, so that the last block has fewer parts to join."""
SPLIT_BLOCKS_A_UNIT = 2
"""In an even wave: as many as fit, whatever registers the kernel takes."""
LARGEST_BLOCK = 1024
BYTES_IN_FLIGHT = Threshold("reduce bytes in flight", 64, (32, 128))
"""For each thread."""
MOST_LOADS = 8
MOST_NARROW_LOADS = 32
"""Of less than a word each."""
LONGEST_LONE_ROW = 64
"""In bytes: the row that one thread takes alone, where it has no whole packs."""
FEWEST_LANES = 4
"""That share a row, unless one thread takes it alone."""
SHORTEST_PEELED_ROW, SHORTEST_NARROW_PEELED_ROW = 8, 3
"""In packs. The second holds where a load would otherwise be narrower than a word."""
MOST_TASKS = 4
MOST_STATE_BYTES = 64
"""That a thread keeps for all its outputs."""
COSTLY_STATE_BYTES = 16
"""Joining such states takes as long as many loads, so a row gets no more threads than it needs."""
FEWEST_ROUNDS = Threshold("reduce rounds before a split", 2, (1, 4, 8))
"""Of loads by each thread, for a split to pay for its joining."""
MOST_ROUNDS = 512
"""That one thread adds up in turn, which bounds the rounding error."""
FEWEST_SPLITS, MOST_SPLITS = 3, 65535
EVEN_ENOUGH = 0.94
"""The share of the multiprocessors that one wave of blocks must occupy. Each reads at most a fifth
more than its share of the memory's rate, so an uneven wave is better cut finer."""


class _Work(NamedTuple):
    """What a plan is made for. Its sizes are `coarse`, so that similar shapes share the plan."""

    device: Device
    outputs: int
    length: int
    """The loads that make one output."""
    pack: int
    itemsize: int
    state_bytes: int
    bytes_in_flight: int

    @property
    def loads(self) -> int:
        """That a thread has in flight."""
        nbytes = self.pack * self.itemsize
        most = MOST_NARROW_LOADS if nbytes < WORD_BYTES else MOST_LOADS
        return min(self.bytes_in_flight // (self.pack * max(self.itemsize, 2)), most)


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


def kernel(call: Call) -> Answer:
    kept, reduced = fold_reduction(call)
    (out,), (given, stored) = call.outputs, kept.strides
    if stored[-1] * out.itemsize < SECTOR_BYTES or out.size < WORTH_TURNING:
        return _reduction(call, kept, reduced)
    # Many results that lie across the input's memory are stored in its order, and then turned.
    in_order = Spec(call.device, out.dtype, kept.shape)
    inner = _reduction(call, fold(kept.shape, [given, in_order.strides]), reduced)
    turn = copier(in_order, Spec(call.device, out.dtype, kept.shape, stored)).run

    def run(x: Handle, out: Handle, results: Handle, *parts: Handle) -> None:
        inner.run(x, results, *parts)
        turn(results, out)

    return Kernel(run, f"{inner.name}, turned", capturable=True, scratch=(in_order, *inner.scratch))


def _reduction(call: Call, kept: Loops, reduced: Loops) -> Kernel:
    (x,), (out,), device = call.inputs, call.outputs, call.device
    reduced, index = _following_memory(reduced), index_dtype(call)
    arithmetic = accumulator(call.op.name, x.dtype, out.dtype, index, has_short_means(call))
    outputs, count = out.size, reduced.size
    plan = _plan(device, kept, reduced, x.itemsize, arithmetic.state_bytes)
    width = plan.pack if plan.columns else 1
    tiles = ceil_div(outputs, plan.used * plan.tasks * width)
    rounds = ceil_div(count * width, plan.group * plan.batch * plan.pack)
    splits, shared = _splits(plan, rounds, tiles, device) if rounds > 1 else (1, 0)
    depths = len(kept.shape), len(reduced.shape)
    in_order, unit = len(reduced.strides) == 1, reduced.strides[0][-1] == 1
    launch = launcher(
        _compiled(device, arithmetic.source, plan, depths, in_order, unit, splits > 1, index),
        (tiles, splits),
        plan.block,
        4 if splits > 1 else 2,
        np.array([outputs, count, plan.used], index),
        arithmetic.real.type(call.params.get("correction", 0)),
        packed(kept, index),
        packed(reduced, index),
        shared=shared,
    )
    name = "reduce by columns" if plan.columns else "reduce by rows"
    if splits == 1:
        return Kernel(launch, name, capturable=True)

    def run(x: Handle, out: Handle, parts: Handle) -> None:
        launch(x, out, parts, card(device).arrivals)

    states = tiles * splits * (plan.block // plan.group) * width
    parts = Spec(device, dtypes.uint8, (states * arithmetic.state_bytes,))
    return Kernel(run, f"{name}, split", capturable=True, scratch=(parts,))


@lru_cache(maxsize=1024)
def _compiled(
    device: Device,
    arithmetic: str,
    plan: _Plan,
    depths: tuple[int, int],
    in_order: bool,
    unit: bool,
    split: bool,
    index: DType,
) -> Function:
    return function(
        device,
        arithmetic + source("reduce/reduce.cu"),
        "reduce",
        follows=True,
        INDEX=cgen.ctype(index),
        KEPT=depths[0],
        REDUCED=depths[1],
        IN_ORDER=in_order,
        UNIT=unit,
        BLOCK=plan.block,
        COLUMNS=plan.columns,
        GROUP=plan.group,
        STEP=plan.block // plan.group if plan.columns else 1,
        PACK=plan.pack,
        BATCH=plan.batch,
        SEVERAL=plan.batch * (1 if plan.columns else plan.pack),
        TASKS=plan.tasks,
        PEELS=plan.peels,
        SPLIT=split,
    )


def _following_memory(reduced: Loops) -> Loops:
    """A search's loops come in row-major order. If memory differs, its positions are an operand."""
    shape, (strides,) = reduced
    if len(shape) == 1:
        return reduced
    order = memory_order(strides, range(len(shape)))
    return reduced if order == sorted(order) else fold(shape, [strides, row_major(shape)], order)


def _plan(device: Device, kept: Loops, reduced: Loops, itemsize: int, state_bytes: int) -> _Plan:
    """Packs run along the outputs or along the reduced elements, whichever lie closer."""
    across, along, count = kept.strides[0], reduced.strides[0], reduced.size
    widest, pack, peels = ACCESS_BYTES // itemsize, 1, False
    by_columns = count == 1 or 0 < abs(across[-1]) < (abs(along[-1]) or math.inf)
    if by_columns and across[-1] == 1:
        widest = min(widest, MOST_STATE_BYTES // state_bytes)
        pack = math.gcd(widest, kept.shape[-1], *across[:-1], *along)
    elif not by_columns and along[-1] == 1:
        pack = math.gcd(widest, reduced.shape[-1], *across, *along[:-1])
        narrow = pack * itemsize < WORD_BYTES
        shortest = SHORTEST_NARROW_PEELED_ROW if narrow else SHORTEST_PEELED_ROW
        peels = len(along) == 1 and pack < widest <= count // shortest
        pack, count = (widest, peeled(count, widest)) if peels else (pack, count // pack)
    sizes = coarse(kept.size), coarse(count), pack, itemsize, state_bytes
    work = _Work(device, *sizes, BYTES_IN_FLIGHT.on(device))
    return _columns(work, coarse(kept.shape[-1] // pack)) if by_columns else _rows(work, peels)


@lru_cache(maxsize=1024)
def _rows(work: _Work, peels: bool) -> _Plan:
    threads, packs, loads = resident_threads(work.device), work.length, work.loads
    # Few rows are done soonest by many threads each.
    each = max(1, min(loads, work.outputs * packs // threads))
    block = _block(_to_fill(work.outputs, threads), work.outputs, work.device)
    group = min(max(next_power_of_two(ceil_div(packs, each)), FEWEST_LANES), block)
    if work.state_bytes >= COSTLY_STATE_BYTES:
        group = min(group, max(WARP, _to_fill(work.outputs, threads)))
    nbytes = work.pack * work.itemsize
    short = nbytes < ACCESS_BYTES and packs * nbytes <= LONGEST_LONE_ROW and each > 1
    if not peels and (packs <= 2 or short):
        group = 1
    batch = min(ceil_div(packs, group), loads)
    tasks = _tasks(work, batch, work.outputs * group, work.state_bytes)
    block = max(BLOCK, group)
    return _Plan(False, block, group, work.pack, batch, tasks, block // group, peels)


@lru_cache(maxsize=1024)
def _columns(work: _Work, neighbours: int) -> _Plan:
    """``neighbours`` counts the packs of outputs whose elements lie side by side."""
    packs, nbytes = ceil_div(work.outputs, work.pack), work.pack * work.itemsize
    fewest_across = min(next_power_of_two(neighbours), LINE_BYTES // nbytes, WARP)
    # Threads go along the reduced loops to fill the card, or where few outputs are neighbours.
    rounds, few = ceil_div(work.length, work.loads), neighbours * nbytes < 2 * SECTOR_BYTES
    local = min(BLOCK // fewest_across, rounds // 2) if few else 1
    filling = _to_fill(packs, resident_threads(work.device))
    group = next_power_of_two(min(max(filling, local), rounds))
    block = _block(group * fewest_across, ceil_div(packs, fewest_across), work.device)
    if work.state_bytes > ACCESS_BYTES:  # Or its states would not fit in shared memory.
        block = min(block, LARGEST_BLOCK // 2)
    group = min(group, block // fewest_across)
    across = block // group
    used = across // neighbours * neighbours if few and neighbours < across else across
    batch = min(next_power_of_two(ceil_div(work.length, group)), work.loads)
    tasks = _tasks(work, batch, packs * group, work.state_bytes * work.pack)
    return _Plan(True, block, group, work.pack, batch, tasks, used)


def _to_fill(outputs: int, threads: int) -> int:
    """The threads for each output that keep the card busy."""
    return next_power_of_two(ceil_div(threads * 3 // 4, outputs))


def _block(wanted: int, tiles: int, device: Device) -> int:
    """The block that has as many threads, or fills the card evenly. Else outputs will be split."""
    units = device.info.compute_units
    if wanted <= LARGEST_BLOCK or EVEN_ENOUGH * units <= tiles <= units:
        return min(max(wanted, BLOCK), LARGEST_BLOCK)
    return SPLIT_BLOCK


def _tasks(work: _Work, batch: int, busy: int, state_bytes: int) -> int:
    """Several outputs for each thread where one gives it too few loads, once the card is full."""
    wanted = ceil_div(work.loads, 2 * batch)
    if busy < wanted * resident_threads(work.device):
        return 1
    return min(wanted, MOST_TASKS, MOST_STATE_BYTES // state_bytes)


def _splits(plan: _Plan, rounds: int, tiles: int, device: Device) -> tuple[int, int]:
    """The blocks that share a tile of outputs, and the shared memory that each should ask for."""
    if plan.tasks > 1 or tiles > ARRIVAL_COUNTERS:
        return 1, 0
    fewest = min(ceil_div(rounds, MOST_ROUNDS), MOST_SPLITS)
    most = rounds // FEWEST_ROUNDS.on(device) if plan.block == SPLIT_BLOCK else 1
    wave = SPLIT_BLOCKS_A_UNIT * device.info.compute_units
    if max(fewest, 2) <= wave // tiles <= most and wave // tiles * tiles >= EVEN_ENOUGH * wave:
        # Unused memory keeps a block that starts early from being a third on its multiprocessor.
        return wave // tiles, device.info.local_memory // (SPLIT_BLOCKS_A_UNIT + 1) + 1
    to_fill = min(2 * wave // tiles, most)
    return max(fewest, to_fill if to_fill >= FEWEST_SPLITS else 1), 0
