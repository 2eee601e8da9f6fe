"""Shares rows out among teams, as ``teams.cl`` reads them. Reductions, scans and row programs do."""

from typing import NamedTuple

import numpy as np

from crosswire.plugin import DeviceInfo, DType, HostArray, cgen, dtypes
from crosswire.plugin.layout import Loops, ceil_div
from crosswire_sycl.loops import KNOWN_STEPS, SMALL, known_steps, packed
from crosswire_sycl.opencl import LANES

TEAMS_PER_UNIT = 8
"""A GPU's execution unit holds that many threads; on a CPU it evens out the cores' shares."""
GPU_TEAMS_PER_GROUP = 4
FEWEST_STEPS = {"cpu": 2048, "gpu": 32}
"""Of a team, in loads of its lanes. On a CPU, less is done before another core has woken."""
GATHER_STEPS = 24
JOIN_STEPS = 8
"""What a gather and a join of the lanes cost on a CPU, beside one vector load."""


class Limits(NamedTuple):
    """What a kernel asks of its tasks."""

    steps: int
    """The most that a lane adds up in one part, which bounds the rounding error."""
    parts: int
    strip: int = 1
    """The most vectors of rows that a CPU's team can walk down together. 0 forbids ``ACROSS``."""


class Plan(NamedTuple):
    across: bool
    rows: int
    parts: int
    steps: int
    """Along one part of a row."""
    teams: int
    groups: int
    group: int
    constant: HostArray
    defines: dict[str, str | int]


def plan(info: DeviceInfo, rows: Loops, along: Loops, limits: Limits) -> Plan:
    """The tasks for ``rows``, each of which has the elements of ``along``."""
    on_cpu, count, length = info.kind == "cpu", rows.size, along.size
    size, inner = count * length, rows.shape[-1]
    across = size > SMALL and limits.strip > 0
    across = across and _cost(rows, length, 0) <= _cost(along, count, JOIN_STEPS)
    row_lanes, element_lanes = (LANES, 1) if across else (1, LANES)
    outer, lines, steps = (
        count // inner,
        ceil_div(inner, row_lanes),
        ceil_div(length, element_lanes),
    )
    fewest = FEWEST_STEPS["cpu" if on_cpu else "gpu"]
    teams = max(1, min(info.compute_units * TEAMS_PER_UNIT, outer * lines * steps // fewest))

    strip = min(limits.strip, lines) if across and on_cpu else 1
    whole = outer * ceil_div(lines, strip)
    to_fill = ceil_div(teams, whole) if whole * 4 <= teams or whole == 1 else 1
    parts = min(max(to_fill, ceil_div(steps, limits.steps)), limits.parts, steps)
    steps = ceil_div(steps, parts)
    parts = ceil_div(length, steps * element_lanes)

    block = max(
        strip, min(ceil_div(lines, ceil_div(teams, outer * parts)), ceil_div(fewest, steps))
    )
    if across and limits.strip > 1:
        block = min(block, strip)
    blocks = ceil_div(lines, block)
    tasks = outer * parts * blocks
    each = ceil_div(tasks, teams)
    together = 1 if on_cpu else min(GPU_TEAMS_PER_GROUP, info.work_group_size // LANES)
    groups = ceil_div(tasks, each * together)
    depths = max(len(rows.shape), 3), len(along.shape)
    words = [tasks, each, blocks, block * row_lanes, parts, steps * element_lanes, length]
    words += packed(rows, depths[0]) + packed(along, depths[1])
    defines: dict[str, str | int] = {
        "ACROSS": across,
        "ACROSS_DEPTH": depths[0],
        "ALONG_DEPTH": depths[1],
        "OPERANDS": len(rows.strides),
        "KNOWN_STEPS": known_steps(rows if across else along, size),
    }
    shape = (groups * together, groups, together * LANES)
    return Plan(across, count, parts, steps, *shape, np.array(words, np.int64), defines)


def _cost(lanes: Loops, times: int, join: int) -> int:
    """The steps, with the lanes along the innermost of these loops, which run ``times`` times."""
    inner = lanes.shape[-1]
    access = sum(
        [max(1, abs(s[-1])) if s[-1] in KNOWN_STEPS else GATHER_STEPS for s in lanes.strides]
    )
    return times * (lanes.size // inner * ceil_div(inner, LANES) * access + join)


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
    return f"{total} = ({ctype})({joined});"
