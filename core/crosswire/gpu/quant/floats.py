"""Experts of plain floats, with any strides, in float32 arithmetic.

A team takes a few rows of one expert for a tile of its pairs. Where rows are contiguous, its
members share the columns; elsewhere a work-item is a team. The tile is one pair unless many have
the same expert, and those are then sorted first (see `routes`).
"""

from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu import epilogues
from crosswire.gpu.common.joins import each_sum
from crosswire.gpu.common.vectors import load_vector
from crosswire.gpu.quant import layers, routes
from crosswire.gpu.quant.blocks import Plain, compiled_for
from crosswire.gpu.quant.routes import Picks, Routes
from crosswire.lang import Pointer, Team, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Kernel
from crosswire.plugin.dtypes import float32
from crosswire.plugin.layout import broadcast_strides, ceil_div

GROUP = 128
ROWS = 4
"""Of a team."""
TILE = 8
MOST_LANES = 32


class Matrices(NamedTuple):
    """The weights, and their strides."""

    first: Any
    expert: Any
    row: Any
    column: Any


def expert_floats(
    x: Pointer,
    weights: Matrices,
    out: Pointer,
    picks: Picks,
    sorted_: Routes | None,
    length: Value,
    *,
    layout: Plain,
    lanes: int,
    gated: bool,
) -> None:
    if sorted_ is None:
        pairs, count = [lang.group_id()], 1
        expert = picks.checked(picks.experts[lang.group_id()])
    else:
        if lang.group_id() >= sorted_.tiles():
            return
        expert, place, count = sorted_.tile(lang.group_id())
        pairs = [sorted_.order[place + min(i, count - 1)].astype(length.dtype) for i in range(TILE)]
    team, teams, cols = Team(lanes), lang.group_size() // lanes, layout.cols
    start = lang.group_id(1) * teams * (ROWS >> gated) + team.number
    outputs = [start + i * teams for i in range(ROWS >> gated)]
    numbers = [min(i, length - 1) + half * length for i in outputs for half in range(1 + gated)]
    rows = [weights.first + (expert * weights.expert + i * weights.row) for i in numbers]
    width = VECTOR_BYTES // weights.first.dtype.itemsize if lanes > 1 else 1
    sums = [[lang.cast(0, float32)] * ROWS for _ in pairs]

    def load(starts: list[Pointer], width: int) -> list[list[Any]]:
        return [[v.astype(float32) for v in load_vector(start, width)] for start in starts]

    whole = cols // width * width
    for first, end, each in [(0, whole, width), (whole, cols, 1)][: 1 + (whole < cols)]:
        for column in lang.loop(first + team.member * each, end, lanes * each, unroll=2):
            own = load([row + column * (weights.column if lanes == 1 else 1) for row in rows], each)
            tokens = load([x + (pair // picks.sharing * cols + column) for pair in pairs], each)
            for i in lang.unrolled(each):
                sums = [
                    [
                        lang.fma(row[i], token[i], total)
                        for row, total in zip(own, line, strict=True)
                    ]
                    for token, line in zip(tokens, sums, strict=True)
                ]
    sums = team.reduce(sums, each_sum)
    for t, pair in enumerate(pairs):
        for i, output in enumerate(outputs):
            if (team.member == (t * ROWS + i) % lanes) & (t < count) & (output < length):
                index, both = pair * length + output, sums[t][i << gated : i + 1 << gated]
                others = epilogues.others_at(out, index)
                epilogues.plain(out)[index] = epilogues.finished(out, both, others)


def kernel(call: Call) -> Kernel:
    limits, (pairs, length, gated) = gpu.limits(call.device), layers.sizes(call)
    strides = broadcast_strides(call.inputs[1], call.inputs[1].shape)
    group, lanes = (
        min(GROUP, limits.group),
        min(MOST_LANES, limits.sub_group) if strides[2] == 1 else 1,
    )
    scratch = routes.scratch(call, TILE) if routes.is_worthwhile(call) else ()
    x, weights, _, out, *rest = layers.operands(call, *scratch)
    sorted_, how = Routes(*rest) if rest else None, compiled_for(call)
    how |= {"lanes": lanes, "gated": gated}
    tiles = routes.most_tiles(call, TILE) if sorted_ else pairs
    grid = tiles, ceil_div(length << gated, group // lanes * ROWS)
    args = x, Matrices(weights, *strides), out, routes.picks(call), sorted_, length
    runs = [routes.sorting(call, sorted_, TILE)] if sorted_ else []
    runs.append(gpu.launch(call.device, expert_floats, grid, group, *args, **how))
    return layers.kernel_of(call, "sorted floats" if sorted_ else "floats", *runs, scratch=scratch)
