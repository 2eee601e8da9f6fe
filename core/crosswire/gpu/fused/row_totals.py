"""The totals of a program's row reductions, and how a team joins them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from crosswire import lang
from crosswire.kernels.totals import MOST_NARROW_FACTORS, Mean, State, Total, total_of
from crosswire.plugin import Program, dtypes

MOST_TOGETHER = 4
"""The most totals that share their barriers. Teams that interleave have room for only one."""


@lang.compile_time
def totals_of(program: Program, values: Sequence[int], streams: bool = True) -> list[Total]:
    """The totals of some reductions. Rows that fit in registers have few factors."""
    totals: list[Total] = []
    for op, _, dtype, _ in map(program.step, values):
        if op == "mean":  # A program has its own steps to keep a mean from overflowing.
            totals.append(Mean("add", dtypes.widened(dtype), (1,)))
        else:
            totals.append(total_of(op, dtype, dtype, MOST_NARROW_FACTORS + streams))
    return totals


@lang.compile_time
def joined(team: lang.Team, totals: list[Total], states: list[State], to_all: bool) -> list[State]:
    """The states of all the team's members. Without ``to_all``, only member 0 gets them."""
    together = MOST_TOGETHER if team.apart == 1 and lang.target().sub_group > 1 else 1
    results: list[State] = []
    for start in range(0, len(totals), together):
        some = slice(start, start + together)
        results += team.reduce(states[some], partial(join_each, totals[some]), to_all)
    return results


@lang.compile_time
def join_each(totals: list[Total], a: list[State], b: list[State]) -> list[Any]:
    return [total.join(x, y) for total, x, y in zip(totals, a, b, strict=True)]


def bytes_joined_at_once(program: Program, together: bool) -> int:
    """A bound on the shared memory that `joined` takes for each slot."""
    kinds = {total.parts for values in program.passes for total in totals_of(program, values)}
    count = min(MOST_TOGETHER, max(map(len, program.passes))) if together else 1
    return count * sum([part.itemsize for parts in kinds for part in parts])
