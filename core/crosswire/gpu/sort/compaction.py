"""``flatnonzero``: the positions of the true elements of a dense mask.

A work-group owns ``share`` neighbours, which are whole tiles of `RUN` elements for each work-item.
A first launch counts the true elements of each share, so that each group of the second knows where
its own positions begin. No more than ``room`` positions are written.
"""

from functools import partial
from operator import add
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.nests import index_dtype
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Kernel, Spec
from crosswire.plugin.dtypes import int32, uint16, uint32
from crosswire.plugin.layout import ceil_div

GROUP = 256
RUN = 16
"""The neighbours that a work-item takes with one vector load."""
MOST_GROUPS_PER_UNIT = 32
"""Each work-group adds up the counts of all before it, so their number is bounded."""


def _run_bits(mask: Pointer, tile: Value, size: Value) -> Any:
    """A bit for each element of this work-item's run in the tile that starts there."""
    first, bits = tile + lang.local_id() * RUN, lang.cast(0, uint32)
    if first + RUN <= size and (mask + first).is_aligned(RUN):
        for k, word in enumerate((mask + first).view(uint32).load(RUN // 4)):
            # The top bit of each byte that is not 0. The product gathers those in the top four.
            tops = ((word & 0x7F7F7F7F) + 0x7F7F7F7F | word) & 0x80808080
            bits |= tops * 0x00204081 >> 28 << 4 * k
    else:
        for i in lang.loop(0, lang.cast(min(size - first, RUN), int32), unroll=4):
            bits |= mask[first + i].astype(uint32) << i.astype(uint32)
    return bits


def _tiles(size: Value, share: Value) -> Any:
    start = lang.group_id() * share
    return range(start, min(start + share, size), lang.group_size() * RUN)


def tally(mask: Pointer, counts: Pointer, size: Value, share: Value) -> None:
    count = lang.cast(0, counts.dtype)
    for tile in _tiles(size, share):
        count += lang.count_ones(_run_bits(mask, tile, size))
    count = lang.Team(lang.group_size()).reduce(count, add, to_all=False)
    if lang.local_id() == 0:
        counts[lang.group_id()] = count


def compact(
    mask: Pointer, counts: Pointer, size: Value, share: Value, out: Pointer, room: Value
) -> None:
    item, group = lang.local_id(), lang.group_size()
    team, found = lang.Team(group), lang.shared(uint16, group * RUN)
    place = lang.cast(0, counts.dtype)
    for earlier in range(item, lang.group_id(), group):
        place += counts[earlier]
    place = team.reduce(place, add)
    # The positions go through shared memory, so that neighbouring work-items write neighbours.
    for tile in _tiles(size, share):
        bits = _run_bits(mask, tile, size)
        slot, total = team.scan(lang.count_ones(bits), lang.cast(0, int32), add)
        for i in lang.unrolled(RUN):
            if bits >> i & 1:
                found[slot] = item * RUN + i
                slot += 1
        lang.barrier()
        for i in lang.loop(item, min(total, room - place), group, unroll=4):
            out[place + i] = tile + found[i]
        place += total
        # A scan that needs shared memory starts with a barrier of its own.
        if team.in_sub_group:
            lang.barrier()


def kernel(call: Call) -> Kernel:
    limits, index, size = gpu.limits(call.device), index_dtype(call), call.inputs[0].size
    group = min(GROUP, limits.group)
    share = group * RUN * ceil_div(size, MOST_GROUPS_PER_UNIT * limits.units * group * RUN)
    scratch = Spec(call.device, index, (groups := ceil_div(size, share),))
    mask, out, counts = gpu.operands(call, scratch)
    launch, args = partial(gpu.launch, call.device, index=index), (mask, counts, size, share)
    launches = [launch(tally, groups, group, *args)] if groups > 1 else []
    launches.append(launch(compact, groups, group, *args, out, call.outputs[0].size))
    return gpu.kernel("compact", *launches, scratch=(scratch,))
