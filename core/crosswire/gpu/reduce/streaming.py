"""Any map-reduce that reduces, in one pass over its inputs. `Schedule` names the sizes.

A team walks the reduced loops round by round, and loads a whole round before it computes. Loads
past the end repeat the last, so that none is conditional. With few results, several groups share
each. Their parts are joined in a fixed order: by the last group to arrive where the target has a
fence, and otherwise by a second launch. So every call gives the same bits.
"""

import math
from functools import lru_cache, partial
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.arrivals import is_last
from crosswire.gpu.common.map_reduce import MapReduce, MapReduceCall
from crosswire.gpu.common.nests import Nest, nest
from crosswire.gpu.common.teams import RESIDENT_ITEMS
from crosswire.gpu.launching import ARRIVALS, Bound, prepare
from crosswire.gpu.limits import THREADS_PER_UNIT
from crosswire.gpu.reduce.schedules import SPLIT_GROUPS_A_UNIT, Grid, Schedule, schedule
from crosswire.gpu.reduce.tasks import Access, Reducing, Sizes, Task
from crosswire.kernels import moments
from crosswire.kernels.totals import (
    MOST_NARROW_FACTORS,
    Mean,
    Search,
    Spread,
    State,
    Total,
    load_state,
    state_bytes,
    store_state,
    total_of,
)
from crosswire.lang import Pointer, Value
from crosswire.lang.teams import chosen
from crosswire.plugin import DType, Kernel, Program, Spec, dtypes
from crosswire.plugin.layout import ceil_div


def reduce(
    operands: list[Any],
    parts: Pointer | None,
    arrivals: Pointer | None,
    sizes: Sizes,
    kept: Nest,
    along: Nest,
    *,
    how: Reducing,
    reserved: int,
) -> None:
    """With ``parts``, the groups along axis 1 share their results."""
    plan, member = how.schedule, how.schedule.team.member
    is_light = parts is None and sizes.length.dtype == dtypes.int32 and _is_light(how)
    lang.keep_resident((THREADS_PER_UNIT if is_light else RESIDENT_ITEMS) // plan.group)
    tasks = [Task(number, operands, sizes, kept, along, how) for number in range(plan.tasks)]
    states = [_joined(own, how) for own in _walked(tasks, parts is not None)]
    if parts is None:
        for task, own in zip(tasks, states, strict=True):
            if task.is_wanted and member == 0:
                task.store(own)
        return
    splits = lang.group_count(1)
    if member == 0:
        store_state(parts, _slot(plan, splits, lang.group_id(1)), states[0])
        if arrivals is not None:
            lang.fence()
    if arrivals is not None and is_last(arrivals + lang.group_id(), splits, reserved):
        _join_parts(tasks[0], parts, splits)


def join_parts(
    operands: list[Any],
    parts: Pointer,
    splits: Value,
    sizes: Sizes,
    kept: Nest,
    along: Nest,
    *,
    how: Reducing,
) -> None:
    _join_parts(Task(0, operands, sizes, kept, along, how), parts, splits)


def _is_light(how: Reducing) -> bool:
    """Whether this is a plain float32 total of dense rows, which fits in half the registers."""
    plan, totals = how.schedule, [(type(total), total.dtype) for total in how.totals]
    return (
        totals == [(Total, dtypes.float32)]
        and how.program.prologue == Program((dtypes.float32,), (), (0,))
        and how.accesses == ("dense",)
        and not plan.peels
        and plan.tasks * plan.batch <= 4
    )


def _walked(tasks: list[Task], is_split: bool) -> list[Any]:
    """The states of this work-item's own elements, for each task."""
    how, body = tasks[0].how, tasks[0].body
    plan, reads = how.schedule, zip(how.program.read_before, how.accesses, strict=True)
    member, stride = plan.team.member, plan.team_size * plan.run
    unvarying = [k for k, access in reads if access == "fixed"]
    fixed = [{k: task.first_elements(k) for k in unvarying} for task in tasks]
    origins = [_origins(task, own) for task, own in zip(tasks, fixed, strict=True)]
    loose = [_loose(task, is_split) for task in tasks]
    is_aligned = True
    for task in tasks:
        is_aligned &= task.is_aligned()

    states = [_empty(how) for _ in tasks]
    start = member * plan.run + (lang.group_id(1) * plan.piece if is_split else 0)
    step = plan.piece * (lang.group_count(1) if is_split else 1)
    for first in lang.loop(start, body, step, unroll=1):
        places = [first, *[min(first + b * stride, body - plan.run) for b in range(1, plan.batch)]]
        used = [True, *[b * stride < body - first for b in range(1, plan.batch)]]
        ats = [[task.head + place for place in places] for task in tasks]
        held = _loaded(tasks, ats, True) if is_aligned else _loaded(tasks, ats, False)
        for t, task in enumerate(tasks):
            values = [task.values(vectors, plan.width) for vectors in held[t]]
            states[t] = _extended(task, states[t], fixed[t], origins[t], values, ats[t], used)

    for t, task in enumerate(tasks):
        for at, is_used, vectors in loose[t]:
            terms = task.terms(fixed[t], task.values(vectors, 1), at, 0)
            for n, total in enumerate(how.totals):
                one = total.one(terms[n], task.position(at, 0), origins[t][0][n])
                states[t][0][n] = chosen(is_used, total.join(states[t][0][n], one), states[t][0][n])
    return states


def _loaded(tasks: list[Task], ats: list[Any], is_aligned: bool) -> list[Any]:
    width = tasks[0].how.schedule.width
    return [
        [task.load(at, width, is_aligned) for at in own]
        for task, own in zip(tasks, ats, strict=True)
    ]


def _origins(task: Task, fixed: Any) -> list[Any]:
    """The terms at the first reduced element, for each result."""
    how, across = task.how, task.how.schedule.across
    if Spread not in map(type, how.totals):
        return [[None] * len(how.totals)] * across
    first = {k: task.first_elements(k) for k in how.program.read_before}
    return [task.terms(fixed, first, 0, i) for i in range(across)]


def _loose(task: Task, is_split: bool) -> list[Any]:
    """This work-item's elements before and after the vectors of a peeled row.

    They are loaded with the first round, and added last.
    """
    plan, count, found = task.how.schedule, task.sizes.length - task.body, []
    for turn in lang.unrolled(ceil_div(2 * (plan.width - 1), plan.team_size) * plan.peels):
        number = turn * plan.team_size + plan.team.member
        is_used = (number < count) & (not is_split or lang.group_id(1) == 0)
        at = lang.where(number < task.head, number, min(number, count - 1) + task.body)
        found.append((at, is_used, task.load(at, 1)))
    return found


def _extended(
    task: Task, states: Any, fixed: Any, origins: Any, held: Any, ats: Any, used: Any
) -> list[Any]:
    """A task's states after one more round."""
    how, run, new = task.how, task.how.schedule.run, list[Any]()
    for result, own in enumerate(states):
        elements = [(b, result + i) for b in range(len(held)) for i in range(run)]
        terms = [task.terms(fixed, held[b], ats[b], i) for b, i in elements]
        new.append([])
        for n, total in enumerate(how.totals):
            xs, state, origin = [each[n] for each in terms], own[n], origins[result][n]
            mask = None if total.ignores_repeats else [used[b] for b, _ in elements]
            is_search = isinstance(total, Search)
            places = [task.position(ats[b], i) for b, i in elements] if is_search else []
            if is_search and not how.in_order:
                for i in lang.unrolled(0, len(xs), run):
                    some = total.several(xs[i : i + run], None, places[i : i + run])
                    state = total.join(state, some)
            elif how.is_one_round:
                state = total.several(xs, mask, places, origin)
            else:
                state = total.extended(state, xs, mask, places, origin)
            new[result].append(state)
    return new


def _empty(how: Reducing) -> list[list[State]]:
    return [[total.empty() for total in how.totals] for _ in range(how.schedule.across)]


def _joined(states: list[Any], how: Reducing) -> list[Any]:
    """Member 0 gets the team's states. They go one by one, so that they share the same memory."""
    team = how.schedule.team
    return [
        [team.reduce(own[n], total.join, to_all=False) for n, total in enumerate(how.totals)]
        for own in states
    ]


def _slot(plan: Schedule, splits: Value, split: Value) -> Any:
    return (lang.group_id().astype(dtypes.int64) * splits + split) * plan.teams + plan.team.number


def _join_parts(task: Task, parts: Pointer, splits: Value) -> None:
    how, plan = task.how, task.how.schedule
    states = _empty(how)
    for split in lang.loop(plan.team.member, splits, plan.team_size, unroll=4):
        others = load_state(parts, _slot(plan, splits, split), states)
        states = [
            [total.join(own[n], other[n]) for n, total in enumerate(how.totals)]
            for own, other in zip(states, others, strict=True)
        ]
    states = _joined(states, how)
    if task.is_wanted and plan.team.member == 0:
        task.store(states)


def kernel(work: MapReduceCall) -> Kernel:
    how, grid, operands, loops = _planned(work)
    device, plan = work.device, how.schedule
    launch = partial(gpu.launch, device, index=work.index_dtype, how=how)
    if grid.splits == 1:
        run = launch(reduce, grid.tiles, plan.group, operands, None, None, *loops, reserved=0)
        return gpu.kernel(plan.name, run)

    parts = [part for total in how.totals for part in total.parts] * plan.across
    slots = grid.tiles * grid.splits * plan.teams
    scratch = Spec(device, dtypes.uint8, (slots * state_bytes(parts),))
    memory, limits = gpu.Operand(len(operands), dtypes.uint8), gpu.limits(device)
    first = partial(launch, reduce, (grid.tiles, grid.splits), plan.group, operands, memory)
    if limits.target.has("fence"):
        # Unused memory keeps a group that starts early from being a third on its compute unit.
        reserved = limits.shared_bytes // (SPLIT_GROUPS_A_UNIT + 1) + 1 if grid.is_one_wave else 1
        runs = [first(ARRIVALS, *loops, reserved=reserved)]
    else:
        second = launch(join_parts, grid.tiles, plan.group, operands, memory, grid.splits, *loops)
        runs = [first(None, *loops, reserved=0), second]
    return gpu.kernel(f"{plan.name}, split", *runs, scratch=(scratch,))


def of_one_round(work: MapReduceCall) -> tuple[Schedule, Bound, list[Any]] | None:
    """What `kernel` would launch, if that takes one round. The numbers begin with `Sizes`."""
    how, _, operands, loops = _planned(work)
    if work.along.size > how.schedule.piece:
        return None
    args, constants = (operands, None, None, *loops), {"how": how, "reserved": 0}
    plan = how.schedule
    return plan, *prepare(work.device, reduce, plan.group, args, work.index_dtype, False, constants)


def _planned(work: MapReduceCall) -> tuple[Reducing, Grid, list[gpu.Operand], tuple[Any, ...]]:
    program, index, results, length = (
        work.program,
        work.index_dtype,
        work.kept.size,
        work.along.size,
    )
    # The totals depend only on which of these bounds holds.
    longest = moments.SHORT_ROW if moments.are_short(results, length) else MOST_NARROW_FACTORS
    totals, nbytes, real = _totals(program, longest if length <= longest else math.inf, index)
    plan, grid = schedule(work, nbytes)
    accesses = tuple([_access(work, plan, k) for k in program.read_before])
    # Only a spread gains enough from this to be worth compiling twice.
    is_one_round = real is not None and length <= plan.piece
    how = Reducing(program, totals, plan, accesses, work.lead, work.in_order, is_one_round)
    sizes = Sizes(results, length, grid.used, None if real is None else real.type(work.correction))
    return how, grid, work.operands, (sizes, nest(work.kept, index), nest(work.along, index))


@lru_cache(maxsize=1024)
def _totals(
    program: MapReduce, length: float, index: DType
) -> tuple[tuple[Total, ...], int, DType | None]:
    """The totals, the bytes of all their states, and the dtype of a correction if one needs it."""
    totals = [
        Mean("add", dtypes.widened(each.dtype), (1,))
        if each.name == "mean" and not each.may_overflow
        else total_of(each.name, given, each.dtype, length, moments.MANY_ROWS, index)
        for each, given in zip(program.reductions, program.term_dtypes, strict=True)
    ]
    reals = [total.parts[0] for total in totals if isinstance(total, Spread)]
    nbytes = state_bytes([part for total in totals for part in total.parts])
    return tuple(totals), nbytes, dtypes.promote(*reals) if reals else None


def _access(work: MapReduceCall, plan: Schedule, k: int) -> Access:
    along = work.along.strides[k]
    if not any(along) and (k != work.lead or work.specs[k].scalar):
        return "fixed"
    if along == (1,) and not plan.by_columns:
        return "dense"
    step, others = (work.kept.strides[k][-1], along) if plan.by_columns else (along[-1], along[:-1])
    if plan.width == 1 or step == 0:
        return "repeated"
    return "unit" if step == 1 and not any(s % plan.width for s in others) else "strided"
