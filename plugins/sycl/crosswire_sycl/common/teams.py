"""Shares rows out among teams, as ``teams.cl`` reads them, for reductions, scans and programs."""

from functools import cache
from typing import NamedTuple

import numpy as np

from crosswire.plugin import Device, DType, HostArray, Shape, dtypes
from crosswire.plugin.layout import Loops, ceil_div
from crosswire.plugin.tuning import Threshold
from crosswire_sycl.common import cgen, folds
from crosswire_sycl.common.loops import (
    LEAST_DEPTH,
    SMALL,
    VECTOR_STEPS,
    KnownSteps,
    known_steps,
    operand_defines,
    packed,
)
from crosswire_sycl.common.sources import Defines
from crosswire_sycl.device.opencl import LANES

TEAMS_PER_UNIT = Threshold("teams per unit", 8, (4, 32))
"""Several for each core even out the cores' shares."""
FEWEST_STEPS = 4096
"""Of a team, in loads of its lanes. Less is done before another core has woken."""
WIDE_LANES = Threshold("lanes down columns", 64, (16, 32))
"""For a CPU's walk down columns, which then meets a new page for every four cache lines."""
MANY_COLUMNS = 16 * LANES
"""From which that walk has such lanes."""
LONG_RUN = 4 * LANES
"""Elements along a row, of which the masked last load is then a small part."""
IDLE_RATIO = 4
"""Rows are cut where there are this many teams for each."""

# Costs, in vector loads, from sums of 2^24 floats on the CPU device.
SCATTERED_COST = 12
MASKED_COST = Threshold("cost of masked single loads", 24, (12, 48))
RUN_COST = 6


class Demands(NamedTuple):
    """What a kernel asks of its tasks."""

    steps: int = 256 * 64
    """The most that a lane adds up in one part, which bounds the rounding error: 256 chains."""
    parts: int = 1024
    """The most. Where every task joins the totals of its row's parts, they must be few."""
    arithmetic: int = 0
    """The cost of a step beyond its loads and stores."""
    strip: int = 0
    """The vectors of rows that it walks down together, if it can."""
    passes: int = 1
    """Its walks along a row. Where rows are cut, each is a launch, and must be worth one."""


class Way(NamedTuple):
    across: bool
    """Each lane has a row of its own."""
    lanes: int


class Plan(NamedTuple):
    across: bool
    lanes: int
    parts: int
    steps: int
    """Along one part of a row."""
    teams: int
    singly: tuple[int, ...]
    """The operands that a CPU should load lane by lane."""
    constant: HostArray
    defines: Defines
    """Shared among plans, so not to be changed."""


def plan(
    device: Device, rows: Loops, along: Loops, demands: Demands, way: Way | None = None
) -> Plan:
    """The tasks for ``rows``, each of which has the elements of ``along``."""
    length, inner = along.size, rows.shape[-1]
    moving = [k for k, strides in enumerate(along.strides) if any(strides)]
    across, lanes = way or _cheapest(device, rows, along, moving, demands)
    row_lanes, element_lanes = (lanes, 1) if across else (1, lanes)
    # A line is the rows that a team has in its lanes at once, and a step is one load of them.
    outer, lines = rows.size // inner, ceil_div(inner, row_lanes)
    steps = ceil_div(length, element_lanes)
    work = outer * lines * steps * (1 + demands.arithmetic)
    teams = _teams(device, work)
    in_strips = across and demands.strip
    strips = ceil_div(lines, demands.strip) if in_strips else lines

    # Rows are cut where whole ones would leave most teams idle, or round too much.
    whole, parts = outer * strips, ceil_div(steps, demands.steps)
    if whole < teams:
        in_a_pass = _teams(device, work // demands.passes)
        if whole == 1 or whole * IDLE_RATIO <= in_a_pass:
            parts = max(parts, ceil_div(in_a_pass, whole))
    if parts > 1:
        steps = ceil_div(steps, min(parts, demands.parts))
        parts = ceil_div(length, steps * element_lanes)

    block = ceil_div(lines, strips if in_strips else ceil_div(teams, outer * parts))
    blocks = ceil_div(lines, block)
    tasks = outer * parts * blocks
    each = ceil_div(tasks, teams)
    depths = max(len(rows.shape), LEAST_DEPTH), len(along.shape)
    words = [tasks, each, blocks, block * row_lanes, parts, steps * element_lanes, length]
    constant = np.array(words + packed(rows, depths[0]) + packed(along, depths[1]), np.int64)
    known = known_steps(rows if across else along, VECTOR_STEPS if lanes > 1 else ())
    singly = tuple([k for k in moving if known[k] is None]) if lanes > 1 else ()
    defines = _defines(across, lanes, bool(singly), depths, known)
    return Plan(across, lanes, parts, steps, ceil_div(tasks, each), singly, constant, defines)


@cache
def _defines(across: bool, lanes: int, singly: bool, depths: Shape, known: KnownSteps) -> Defines:
    return {
        "ACROSS": across,
        "LANES": lanes,
        "SINGLY": singly,
        "ACROSS_DEPTH": depths[0],
        "ALONG_DEPTH": depths[1],
        **operand_defines(known),
    }


def _teams(device: Device, steps: int) -> int:
    """How many teams so much work keeps busy."""
    units = device.info.compute_units
    teams = steps // FEWEST_STEPS
    return min(teams, units * TEAMS_PER_UNIT.on(device)) if teams > units else max(teams, 1)


def _cheapest(
    device: Device, rows: Loops, along: Loops, moving: list[int], demands: Demands
) -> Way:
    """A team of one lane is scalar code, which also builds in half the time."""
    count, arithmetic = rows.size, demands.arithmetic
    size, inner, run = count * along.size, rows.shape[-1], along.shape[-1]
    if size * (1 + arithmetic // 4) <= SMALL:
        return Way(False, 1)
    if run >= LONG_RUN and all(along.strides[k][-1] in VECTOR_STEPS for k in moving):
        return Way(False, LANES)

    def cost(lying: Loops, scattered: int) -> int:
        loads, length = 0, lying.shape[-1]
        for k in moving:
            loads += 1 if lying.strides[k][-1] in VECTOR_STEPS else scattered
        return size // length * ceil_div(length, LANES) * ((loads or 1) + arithmetic)

    runs, masked = size // run * RUN_COST, MASKED_COST.on(device)
    lies_across = 0 < abs(rows.strides[0][-1]) < abs(along.strides[0][-1])
    # Across the rows every step is masked, and along them the last.
    crosswise = cost(rows, masked) + runs // min(inner, LANES)
    lengthwise = cost(along, masked if run < LONG_RUN or lies_across else SCATTERED_COST)
    lengthwise += runs + count * arithmetic
    if size * (max(len(moving), 1) + arithmetic) + runs < min(crosswise, lengthwise):
        return Way(lies_across and inner >= LANES // 2, 1)
    if lengthwise < crosswise:
        return Way(False, LANES)
    down_columns = lies_across and not demands.strip and inner >= MANY_COLUMNS
    return Way(True, WIDE_LANES.on(device) if down_columns else LANES)


def join_lanes(reduction: str, dtype: DType, total: str) -> str:
    """What joins a ``sum``, ``mean``, ``prod``, ``min`` or ``max`` over the lanes of a team."""
    ctype = cgen.ctype(dtype)
    if reduction == "prod" or dtype.kind == "c":
        both, fold = cgen.combine(reduction, dtype, "a", "b"), folds.fold(reduction, dtype)
        if not isinstance(fold, folds.Product):
            return f"JOIN_LANES({ctype}, {total}, ({both}))"
        return (
            f"JOIN_LANES({ctype}, {total}.mantissa, ({both})) "
            f"AMONG_LANES({total}.exponent = sub_group_reduce_add({total}.exponent); "
            f"{total} = {fold.normal(total)};)"
        )
    # The built-in functions take a third of the time of shuffles, but no type under 32 bits.
    builtin = reduction if reduction in ("min", "max") else "max" if dtype.kind == "b" else "add"
    joined = f"sub_group_reduce_{builtin}(+{total})"
    if builtin != "add" and dtypes.kind(dtype) == "f":
        joined = f"sub_group_any({total} != {total}) ? NAN : {joined}"
    return f"AMONG_LANES({total} = ({ctype})({joined});)"
