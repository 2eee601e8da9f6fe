"""Reductions: one kernel, whose threads are laid over the input by its shape and strides."""

import math
from dataclasses import dataclass
from functools import cache

from crosswire.plugin import Answer, Call, DType, Handle, Kernel, Spec, cgen, dtypes
from crosswire.plugin.accumulator import accumulator
from crosswire.plugin.layout import (
    Loops,
    ceil_div,
    fold,
    fold_reduction,
    memory_order,
    next_power_of_two,
)
from crosswire.plugin.spec import row_major
from crosswire_cuda.card import ARRIVAL_COUNTERS, card
from crosswire_cuda.compile import function, source
from crosswire_cuda.launch import launcher
from crosswire_cuda.loops import ACCESS_BYTES, THREADS_PER_UNIT, WARP, index_dtype, packed

BLOCK = 256
BYTES_IN_FLIGHT = 64
"""For each thread."""
MOST_LOADS = 8
SHORT_ROW_BYTES = 32
"""A thread takes a row of this size alone."""
SHORTEST_PEELED_ROW = 8
"""In packs."""
MOST_STATE_BYTES = 64
"""That a thread keeps for all its outputs."""
FEWEST_ROUNDS = 2
"""Of loads by each thread, for a split to pay for its joining."""
MOST_ROUNDS = 512
"""That one thread adds up in turn, which bounds the rounding error."""
MOST_SPLITS = 65535
FILL = 1.0
TASK_SHARE = 2


@dataclass(frozen=True)
class _Plan:
    """The sizes that ``reduce.cu`` describes. A block has ``used`` groups that work."""

    columns: bool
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
    threads = device.info.compute_units * THREADS_PER_UNIT
    kept_step, reduced_step = abs(kept.strides[0][-1]), abs(reduced.strides[0][-1])
    by_columns = reduced.size == 1 or 0 < kept_step < (reduced_step or math.inf)
    plan = (_columns if by_columns else _rows)(
        kept, reduced, x.dtype.itemsize, arithmetic.state_bytes, threads
    )
    tiles = ceil_div(kept.size, plan.used * plan.tasks * plan.width)
    splits = _splits(plan, reduced.size, tiles, threads // BLOCK)
    code = function(
        device,
        _code(call.op.name, x.dtype, out.dtype, index),
        "reduce",
        follows=True,
        INDEX=cgen.ctype(index),
        KEPT=len(kept.shape),
        REDUCED=len(reduced.shape),
        IN_ORDER=len(reduced.strides) == 1,
        BLOCK=BLOCK,
        COLUMNS=plan.columns,
        GROUP=plan.group,
        STEP=BLOCK // plan.group if plan.columns else 1,
        PACK=plan.pack,
        BATCH=plan.batch,
        TASKS=plan.tasks,
        PEELS=plan.peels,
        SPLIT=splits > 1,
    )
    launch = launcher(
        code,
        (tiles, splits),
        BLOCK,
        4 if splits > 1 else 2,
        *map(index.type, (kept.size, reduced.size, plan.used)),
        arithmetic.real.type(call.params.get("correction", 0)),
        packed(kept, index),
        packed(reduced, index),
    )
    name = "reduce by columns" if plan.columns else "reduce by rows"
    if splits == 1:
        return Kernel(launch, name, capturable=True)

    def run(x: Handle, out: Handle, parts: Handle) -> None:
        launch(x, out, parts, card(device).arrivals)

    states = tiles * splits * (BLOCK // plan.group) * plan.width
    parts = Spec(device, dtypes.uint8, (states * arithmetic.state_bytes,))
    return Kernel(run, f"{name}, split", capturable=True, scratch=(parts,))


@cache
def _code(name: str, given: DType, result: DType, index: DType) -> str:
    return accumulator(name, given, result, index).source + source("reduce.cu")


def _following_memory(reduced: Loops) -> Loops:
    """A search's loops come in row-major order. If memory differs, its positions are an operand."""
    shape, (strides,) = reduced
    order = memory_order(strides, range(len(shape)))
    return reduced if order == sorted(order) else fold(shape, [strides, row_major(shape)], order)


def _rows(kept: Loops, reduced: Loops, itemsize: int, state: int, threads: int) -> _Plan:
    pack, peels = 1, False
    if reduced.strides[0][-1] == 1:
        widest = ACCESS_BYTES // itemsize
        pack = math.gcd(widest, reduced.shape[-1], *kept.strides[0], *reduced.strides[0][:-1])
        if len(reduced.shape) == 1 and pack < widest <= reduced.size // SHORTEST_PEELED_ROW:
            pack, peels = widest, True
    packs, loads = reduced.size // pack, _loads(pack * itemsize)
    spare = max(1, threads // (kept.size * ceil_div(packs, loads)))
    group = 1
    if reduced.size * itemsize > SHORT_ROW_BYTES:
        fewest = min(next_power_of_two(packs), 2 * SHORT_ROW_BYTES // (pack * itemsize), WARP)
        group = min(max(next_power_of_two(ceil_div(packs, max(1, loads // spare))), fewest), BLOCK)
    batch = min(next_power_of_two(ceil_div(packs, group)), loads)
    tasks = _tasks(loads // batch // TASK_SHARE, kept.size * group, state, threads)
    return _Plan(False, group, pack, batch, tasks, BLOCK // group, peels)


def _columns(kept: Loops, reduced: Loops, itemsize: int, state: int, threads: int) -> _Plan:
    pack = 1
    if kept.strides[0][-1] == 1:
        widest = max(1, min(ACCESS_BYTES // itemsize, MOST_STATE_BYTES // state))
        pack = math.gcd(widest, kept.shape[-1], *kept.strides[0][:-1], *reduced.strides[0])
    count, loads = reduced.size, _loads(pack * itemsize)
    neighbours, packs = kept.shape[-1] // pack, kept.size // pack
    # Threads go along the reduced loops to fill the card, or where few outputs are neighbours.
    group = next_power_of_two(ceil_div(threads, packs)) if neighbours >= WARP else BLOCK
    fewest_across = min(
        next_power_of_two(neighbours), max(4 * SHORT_ROW_BYTES // (pack * itemsize), 8), WARP
    )
    group = min(group, BLOCK // fewest_across, next_power_of_two(ceil_div(count, loads)))
    across = BLOCK // group
    used = across // neighbours * neighbours if neighbours < across else across
    batch = min(next_power_of_two(ceil_div(count, group)), loads)
    tasks = _tasks(loads // batch // TASK_SHARE, packs * group, state * pack, threads)
    return _Plan(True, group, pack, batch, tasks, used)


def _loads(nbytes: int) -> int:
    return min(BYTES_IN_FLIGHT // nbytes, MOST_LOADS)


def _tasks(wanted: int, busy: int, state: int, threads: int) -> int:
    """Several outputs for each thread where one gives it too few loads, once the card is full."""
    return max(1, min(wanted, MOST_STATE_BYTES // state)) if busy >= wanted * threads else 1


def _splits(plan: _Plan, count: int, tiles: int, blocks: int) -> int:
    rounds = ceil_div(count * plan.width, plan.group * plan.batch * plan.pack)
    if plan.tasks > 1 or tiles > ARRIVAL_COUNTERS:
        return 1
    to_fill = min(int(blocks * FILL) // tiles, rounds // FEWEST_ROUNDS)
    return min(max(1, to_fill if to_fill > 2 else 1, ceil_div(rounds, MOST_ROUNDS)), MOST_SPLITS)
