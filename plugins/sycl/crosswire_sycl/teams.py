"""Shares rows out among teams, as ``teams.cl`` reads them, for reductions, scans and programs."""

from typing import NamedTuple

import numpy as np

from crosswire.plugin import DeviceInfo, DType, HostArray, cgen, dtypes
from crosswire.plugin.layout import Loops, ceil_div
from crosswire_sycl.loops import SMALL, VECTOR_STEPS, known_steps, packed
from crosswire_sycl.opencl import LANES

TEAMS_PER_UNIT = 8
"""A GPU's execution unit holds that many threads; on a CPU it evens out the cores' shares."""
FEWEST_CPU_STEPS = 4096
"""Of a team, in loads of its lanes. Less is done before another core has woken."""
FEWEST_GPU_STEPS = 32
WIDE_LANES = 64
"""For a CPU's walk down columns, which then meets a new page for every four cache lines."""

# Costs, in vector loads, from sums of 2^24 floats on the CPU device.
SCATTERED_COST = 12
MASKED_COST = 24
ROW_COST = 6


class Demands(NamedTuple):
    """What a kernel asks of its tasks."""

    steps: int = 256 * 64
    """The most that a lane adds up in one part, which bounds the rounding error: 256 chains."""
    parts: int = 1024
    """The most. Where every task joins the totals of its row's parts, they must be few."""
    arithmetic: int = 0
    """The cost of a step beyond its loads and stores."""
    strip: int = 0
    """On a CPU, the vectors of rows that it walks down together, if it can."""


class Plan(NamedTuple):
    across: bool
    lanes: int
    parts: int
    steps: int
    """Along one part of a row."""
    teams: int
    singly: list[int]
    """The operands that a CPU should load lane by lane."""
    constant: HostArray
    defines: dict[str, str | int]


def plan(
    info: DeviceInfo,
    rows: Loops,
    along: Loops,
    demands: Demands,
    way: tuple[bool, int] | None = None,
) -> Plan:
    """The tasks for ``rows``, each of which has the elements of ``along``.

    ``way`` says whether the lanes lie across the rows, and how many a team has.
    """
    on_cpu, length, inner = info.kind == "cpu", along.size, rows.shape[-1]
    across, lanes = way or _way(on_cpu, rows, along, demands)
    row_lanes, element_lanes = (lanes, 1) if across else (1, lanes)
    outer, lines = rows.size // inner, ceil_div(inner, row_lanes)
    steps, fewest = (
        ceil_div(length, element_lanes),
        FEWEST_CPU_STEPS if on_cpu else FEWEST_GPU_STEPS,
    )
    work = outer * lines * steps * (1 + demands.arithmetic)
    teams = max(1, min(info.compute_units * TEAMS_PER_UNIT, work // fewest))

    strip = demands.strip if across and on_cpu and demands.strip else 1
    whole = outer * ceil_div(lines, strip)
    to_fill = ceil_div(teams, whole) if whole * 4 <= teams or whole == 1 else 1
    parts = min(max(to_fill, ceil_div(steps, demands.steps)), demands.parts, steps)
    steps = ceil_div(steps, parts)
    parts = ceil_div(length, steps * element_lanes)

    block = ceil_div(lines, ceil_div(teams, outer * parts))
    if across and demands.strip:
        block = ceil_div(lines, ceil_div(lines, strip))
    blocks = ceil_div(lines, block)
    tasks = outer * parts * blocks
    each = ceil_div(tasks, teams)
    depths = max(len(rows.shape), 3), len(along.shape)
    words = [tasks, each, blocks, block * row_lanes, parts, steps * element_lanes, length]
    words += packed(rows, depths[0]) + packed(along, depths[1])
    lying = rows if across else along
    apart = [k for k in _moving(along) if lying.strides[k][-1] not in VECTOR_STEPS]
    singly = apart if on_cpu and lanes > 1 else []
    defines: dict[str, str | int] = {
        "SINGLY": bool(singly),
        "ACROSS": across,
        "LANES": lanes,
        "ACROSS_DEPTH": depths[0],
        "ALONG_DEPTH": depths[1],
        "OPERANDS": len(rows.strides),
        "KNOWN_STEPS": known_steps(lying, VECTOR_STEPS if lanes > 1 else ()),
    }
    constant = np.array(words, np.int64)
    return Plan(across, lanes, parts, steps, ceil_div(tasks, each), singly, constant, defines)


def _way(on_cpu: bool, rows: Loops, along: Loops, demands: Demands) -> tuple[bool, int]:
    """The cheapest way. A team of one lane is scalar code, which also builds in half the time."""
    size = rows.size * along.size
    if on_cpu and size * (1 + demands.arithmetic // 4) <= SMALL:
        return False, 1

    moving = _moving(along)

    def cost(lying: Loops, lanes: int, scattered: int) -> int:
        moves = [lying.strides[k][-1] for k in moving]
        loads = sum([1 if step in VECTOR_STEPS else scattered for step in moves])
        steps = size // lying.shape[-1] * ceil_div(lying.shape[-1], lanes)
        return steps * (max(loads, 1) + demands.arithmetic)

    runs, inner = size // along.shape[-1] * ROW_COST, rows.shape[-1]
    lies_across = 0 < abs(rows.strides[0][-1]) < abs(along.strides[0][-1])
    # Across the rows every step is masked, and along them the last.
    scattered = MASKED_COST if along.shape[-1] < 4 * LANES or lies_across else SCATTERED_COST
    costs = {
        (True, LANES): cost(rows, LANES, MASKED_COST) + runs // min(inner, LANES),
        (False, LANES): cost(along, LANES, scattered) + runs + rows.size * demands.arithmetic,
    }
    if on_cpu:
        costs[lies_across and inner >= LANES // 2, 1] = cost(along, 1, 1) + runs
    across, lanes = min(costs, key=costs.__getitem__)
    if (
        on_cpu
        and across
        and lies_across
        and lanes > 1
        and not demands.strip
        and inner >= 4 * WIDE_LANES
    ):
        lanes = WIDE_LANES
    return across, lanes


def _moving(along: Loops) -> list[int]:
    return [k for k, strides in enumerate(along.strides) if any(strides)]


def join_lanes(reduction: str, dtype: DType, total: str) -> str:
    """What joins a ``sum``, ``mean``, ``prod``, ``min`` or ``max`` over the lanes of a team."""
    ctype = cgen.ctype(dtype)
    if reduction == "prod" or dtype.kind == "c":
        return f"JOIN_LANES({ctype}, {total}, ({cgen.combine(reduction, dtype, 'a', 'b')}))"
    # The built-in functions take a third of the time of shuffles, but no type under 32 bits.
    builtin = reduction if reduction in ("min", "max") else "max" if dtype.kind == "b" else "add"
    joined = f"sub_group_reduce_{builtin}(+{total})"
    if builtin != "add" and dtypes.kind(dtype) == "f":
        joined = f"sub_group_any({total} != {total}) ? NAN : {joined}"
    return f"AMONG_LANES({total} = ({ctype})({joined});)"
