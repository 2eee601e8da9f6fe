"""Users' kernels. Each work-item takes the iterations of a parallel loop that lie a grid apart.

The last counter runs fastest, so neighbouring work-items touch neighbouring elements of a row. Each
group leaves its totals in scratch memory, and a second launch joins them in order and runs what
follows the loop. The grid depends only on the call's sizes, so the bits are the same every time.
"""

import math
from functools import partial
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu import launching
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.kernels.launches import in_turn
from crosswire.lang import Pointer, Value, ir
from crosswire.lang.loops import running
from crosswire.lang.loops.inlining import Inliner
from crosswire.lang.loops.parallel import joined
from crosswire.lang.loops.phases import Phase
from crosswire.lang.loops.running import Job, Launch
from crosswire.plugin import Answer, Call, Device, Unsupported, dtypes
from crosswire.plugin.layout import ceil_div

# The sizes were set by the kernels of `crosswire bench kernels` on an H200.
GROUP = 256
SPREADING_GROUP = 64
"""For a loop that would otherwise leave compute units idle."""
MOST_GROUPS = 1 << 22
LIGHT_WORK = 40
"""Operations of an iteration. A lighter reduction is unrolled, to keep enough loads in flight."""
UNROLL = 4
TILE_WIDTH = 32
TILE_STEPS, TILED_WORK = 4, 400
"""A work-item takes so many iterations of a tile, if each has fewer than so many operations."""
NARROWEST_TILED = 4 * TILE_WIDTH
"""Narrower rows would leave too much of their last tile empty."""


def parallel_loop(
    args: list[Any],
    report: Pointer | None,
    partials: Pointer | None,
    divisors: tuple[Divisor, ...] | None,
    *,
    phase: Phase,
    alone: bool,
    unroll: int,
) -> None:
    """With ``alone`` there is one group, which finishes the phase itself."""
    inliner, loop, size = Inliner(phase, args, report), phase.loop, lang.group_size()
    assert loop is not None
    first = lang.group_id() * size + lang.local_id()
    extents = [inliner.value(extent).astype(first.dtype) for extent in loop.extents]
    totals = [Value(each.identity.dtype, each.identity) for each in loop.reductions]
    for position in lang.loop(first, math.prod(extents), lang.group_count() * size, unroll=unroll):
        given = dict(zip(loop.counters, _counters(position, extents, divisors), strict=True))
        given |= {each.partial: total for each, total in zip(loop.reductions, totals, strict=True)}
        totals = inliner.run(loop.body, given, {r.updated: r.partial for r in loop.reductions})
    if totals:
        totals = lang.Team(size).reduce(totals, partial(_join, loop), to_all=False)
    if alone and phase.epilogue:
        lang.barrier()
        _conclude(inliner, phase, totals)
    elif partials and lang.local_id() == 0:
        for k, total in enumerate(totals):
            _slot(partials, k, lang.group_id(), lang.group_count(), total)[0] = total


def tiled_loop(
    args: list[Any],
    report: Pointer | None,
    across: Divisor,
    divisors: tuple[Divisor, ...],
    *,
    phase: Phase,
    steps: int,
) -> None:
    """Each group takes a tile of the last two counters, so that stencils find rows in the cache.

    The loop has no reduction. ``across`` divides by the number of tiles in a row.
    """
    inliner, loop = Inliner(phase, args, report), phase.loop
    assert loop is not None
    height, tile = lang.group_size() // TILE_WIDTH, lang.group_id()
    *outer, width = [inliner.value(extent).astype(tile.dtype) for extent in loop.extents]
    down = across.quotient(tile)
    column = (tile - down * across.length) * TILE_WIDTH + lang.local_id() % TILE_WIDTH
    top = down * (height * steps) + lang.local_id() // TILE_WIDTH
    if column < width:
        for row in lang.loop(top, min(top + height * steps, math.prod(outer)), height, unroll=1):
            counters = *_counters(row, outer, divisors), column
            inliner.run(loop.body, dict(zip(loop.counters, counters, strict=True)), {})


def _counters(position: Value, extents: list[Any], divisors: tuple[Divisor, ...] | None) -> Any:
    """The counters at a row-major position. ``divisors`` are those of all extents but the first."""
    counters: list[Any] = []
    for k in lang.unrolled(len(extents) - 1, 0, -1):
        outer = divisors[k - 1].quotient(position) if divisors else position // extents[k]
        counters, position = [position - outer * extents[k], *counters], outer
    return [position, *counters]


def serial(
    args: list[Any],
    report: Pointer | None,
    partials: Pointer | None,
    groups: Value,
    *,
    phase: Phase,
) -> None:
    """One group joins the totals that ``groups`` have left, and then runs the epilogue."""
    inliner, loop, totals = Inliner(phase, args, report), phase.loop, []
    if loop and partials:
        totals = [Value(each.identity.dtype, each.identity) for each in loop.reductions]
        for group in range(lang.local_id(), groups, lang.group_size()):
            left = [_slot(partials, k, group, groups, total)[0] for k, total in enumerate(totals)]
            totals = _join(loop, totals, left)
        totals = lang.Team(lang.group_size()).reduce(totals, partial(_join, loop), to_all=False)
    _conclude(inliner, phase, totals)


def _conclude(inliner: Inliner, phase: Phase, totals: list[Any]) -> None:
    reductions = phase.loop.reductions if phase.loop else []
    if lang.local_id() == 0:
        inliner.run(
            phase.epilogue, {r.total: x for r, x in zip(reductions, totals, strict=True)}, {}
        )


def _join(loop: ir.Parallel, a: list[Any], b: list[Any]) -> list[Any]:
    return [joined(each.op, x, y) for each, x, y in zip(loop.reductions, a, b, strict=True)]


def _slot(partials: Pointer, number: int, group: Any, groups: Value, like: Value) -> Pointer:
    return (partials + number * groups + group).view(like.dtype)


def kernel(call: Call) -> Answer:
    limits = gpu.limits(call.device)
    if call.op.body.target.float64 and not limits.target.float64:
        return Unsupported("the kernel was traced with float64")
    return running.kernel(call, partial(_launch, call.device), _filling(limits))


def _filling(limits: gpu.Limits) -> int:
    """The groups that fill the device."""
    return ceil_div(limits.threads, min(GROUP, limits.group))


def _tiled(
    job: Job, limits: gpu.Limits, given: tuple[Any, ...], divisors: tuple[Divisor, ...]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """The launch in tiles, for a loop with long rows that fills the device."""
    assert job.extents is not None
    most, width = running.iterations(job.extents), divisors[-1].length
    size, is_light = min(GROUP, limits.group), job.work < TILED_WORK and not job.open_ended
    steps = TILE_STEPS if is_light and most >= 4 * TILE_STEPS * limits.threads else 1
    height, across = size // TILE_WIDTH * steps, ceil_div(width, TILE_WIDTH)
    if width < NARROWEST_TILED or most < limits.threads or most // width < 4 * height:
        return None
    groups, tiles = ceil_div(most // width, height) * across, divisor(across, dtypes.int32)
    args = tiled_loop, groups, size, *given, tiles, divisors[:-1]
    return args, {"phase": job.phase, "steps": steps}


def _launch(device: Device, job: Job, count: int) -> Launch:
    limits, phase, launches = gpu.limits(device), job.phase, list[Any]()
    size, groups, alone = min(GROUP, limits.group), 1, False
    given = job.arguments, launching.REPORT if phase.may_fail else None, job.partials
    if phase.loop:
        most = limits.threads if job.extents is None else running.iterations(job.extents)
        if not job.partials and most < size * limits.units:
            size = SPREADING_GROUP
        groups = max(
            1, min(ceil_div(most, size), _filling(limits) if job.partials else MOST_GROUPS)
        )
        fits = job.extents is not None and most + 2 * UNROLL * groups * size < 2**31
        index, alone = dtypes.int32 if fits else dtypes.int64, groups == 1 and bool(phase.epilogue)
        inner = None if job.extents is None else job.extents[1:]
        exact = inner is not None and all(low == high > 0 for low, high in inner)
        divisors = tuple([divisor(n, index) for n, _ in inner]) if inner and exact else None
        unroll = UNROLL if job.partials and job.work < LIGHT_WORK else 1
        constants = {"index": index, "phase": phase, "alone": alone, "unroll": unroll}
        launches.append(((parallel_loop, groups, size, *given, divisors), constants))
        if divisors and fits and not job.partials and not alone:
            launches[0] = _tiled(job, limits, given[:2], divisors) or launches[0]
    if phase.epilogue and not alone:
        launches.append(
            ((serial, 1, size if job.partials else 1, *given, groups), {"phase": phase})
        )
    runs = [gpu.launch(device, *args, **constants) for args, constants in launches]

    def source() -> str:
        return "\n".join(
            [launching.source(device, *args, **named).text for args, named in launches]
        )

    return Launch(in_turn(runs), source, phase.may_fail)
