"""Finds the expert of each *pair* of a token and an expert, or sorts the pairs into tiles by those.

To sort, one work-group counts each expert's pairs, and then gives each pair a *place* among those.
Their order within an expert may vary from run to run, but no result depends on it.
"""

import math
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu.common.indices import resolved
from crosswire.gpu.common.joins import each_sum
from crosswire.gpu.launching import REPORT
from crosswire.gpu.limits import SMALLEST_GROUP
from crosswire.gpu.quant.layers import has_experts, sharing
from crosswire.kernels.launches import Run
from crosswire.lang import Team, Value
from crosswire.lang.signature import Constant
from crosswire.plugin import Call, Spec
from crosswire.plugin.dtypes import int32
from crosswire.plugin.layout import ceil_div, next_power_of_two

ENTRY = 4
"""The words of a tile in the table. A first entry has only their number."""
# The 30B-A3B shape on an H200 set both.
PAIR_COST = 0.55
"""The time of a pair on its own, over that of a tile."""
SORTING_BYTES = 14 << 20
"""Sorting the pairs costs as much as tiles of so many weights."""
MOST_EXPERTS = 2048
"""Their counts fit in the shared memory of any GPU."""


class Picks(NamedTuple):
    """The numbers of the pairs' experts, of which there are ``total``. See `layers.sharing`."""

    experts: Any
    report: Any
    total: Any
    sharing: Any

    def load(self, pair: Any) -> tuple[Any, Any]:
        """Its row of the input, and its expert, which is yet to be `checked`."""
        return pair // self.sharing, self.experts[pair]

    def checked(self, expert: Any) -> Any:
        """One that is out of range is reported, and the first stands in for it."""
        return resolved(expert, self.total, self.report)[0]


class Routes(NamedTuple):
    """``order`` has the pair at each place."""

    order: Any
    table: Any

    def tiles(self) -> Any:
        """How many there are."""
        return self.table[0]

    def tile(self, number: Any) -> list[Any]:
        """Its expert, its first place, and the places that the expert has from there on."""
        return (self.table + (number + 1) * ENTRY).load(ENTRY)[:3]


def quant_route(picks: Picks, routes: Routes, pairs: Value, *, count: int, tile: int) -> None:
    item, group, places = lang.local_id(), lang.group_size(), lang.shared(int32, count)
    zero = lang.cast(0, int32)
    for expert in range(item, count, group):
        places[expert] = 0
    lang.barrier()
    for pair in lang.loop(item, pairs, group, unroll=4):
        lang.atomic_add(places + picks.checked(picks.experts[pair]), 1)
    lang.barrier()
    done = [zero, zero]
    for start in range(0, count, group):
        expert = start + item
        own = places[expert] if expert < count else zero
        before, total = Team(group).scan([own, (own + tile - 1) // tile], [zero, zero], each_sum)
        place, number = each_sum(done, before)
        done = each_sum(done, total)
        if expert < count:
            places[expert] = place
        for skip in range(0, own, tile):
            entry = routes.table + (number + skip // tile + 1) * ENTRY
            entry.store([expert, place + skip, own - skip, 0])
    if item == 0:
        routes.table[0] = done[1]
    lang.barrier()
    for pair in lang.loop(item, pairs, group, unroll=4):
        expert = picks.checked(picks.experts[pair])
        routes.order[lang.atomic_add(places + expert, 1)] = pair


def sizes(call: Call) -> tuple[int, int]:
    """The pairs and the experts of a product."""
    return call.inputs[2].size, call.inputs[1].shape[0]


def picks(call: Call) -> Picks | None:
    """For the arguments of a launch, if the product has experts."""
    if not has_experts(call):
        return None
    return Picks(gpu.operands(call)[2], REPORT, sizes(call)[1], Constant(sharing(call)))


def is_worthwhile(call: Call) -> bool:
    """Whether so many pairs are likely to share their experts that sorting them pays."""
    (pairs, count), weights = sizes(call), call.inputs[1]
    if call.inputs[2].shape[0] == 1 or count > MOST_EXPERTS:
        return False
    chosen = count * (1 - (1 - 1 / count) ** pairs)
    return bool((PAIR_COST * pairs - chosen) * weights.nbytes / count > SORTING_BYTES)


def together(call: Call) -> int:
    """The tokens that a matrix gets. With experts, few get more than this if the picks are even."""
    if not has_experts(call):
        return call.inputs[0].shape[0]
    pairs, count = sizes(call)
    return min(call.inputs[2].shape[0], math.ceil(pairs / count + math.sqrt(pairs / count)))


def most_tiles(call: Call, tile: int) -> int:
    if not has_experts(call):
        return ceil_div(call.inputs[0].shape[0], tile)
    pairs, count = sizes(call)
    return min(pairs, ceil_div(pairs, tile) + count - 1)


def scratch(call: Call, tile: int) -> tuple[Spec, ...]:
    """The arrays of `Routes`."""
    table = Spec(call.device, int32, (most_tiles(call, tile) + 1, ENTRY))
    return Spec(call.device, int32, (sizes(call)[0],)), table


def sorting(call: Call, routes: Routes, tile: int) -> Run:
    """The launch that fills them."""
    (pairs, count), limits = sizes(call), gpu.limits(call.device)
    group = min(limits.group, max(SMALLEST_GROUP, next_power_of_two(max(pairs, count))))
    args = picks(call), routes, pairs
    return gpu.launch(call.device, quant_route, 1, group, *args, count=count, tile=tile)
