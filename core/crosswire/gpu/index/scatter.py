"""``scatter``, for any shapes and strides. Of the picks that name one place, the last wins.

A table finds the winners. An entry is 0 if it is empty, and otherwise 1 more than the last pick so
far of some place, so an atomic maximum gives the same winner in any order. The table has an entry
for every place, or else it is hashed with linear probing, and is at most half full.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest, index_dtype
from crosswire.gpu.common.vectors import load_vector, store_vector
from crosswire.gpu.index.clearing import clearer
from crosswire.gpu.index.picking import GROUP, PICK, SELECTED, WITHIN, Picks, arguments, as_bits
from crosswire.lang import Pointer, Value
from crosswire.lang.conversions import unsigned
from crosswire.plugin import Answer, Call, Spec, Unsupported, dtypes
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.selection import selection_of

FEW_PICKS = 1024
"""Up to this many, a table in each work-group costs less than two more launches."""
PLACES_PER_PICK = 4
"""Up to this many, a table with an entry for each place is no larger than a hashed one."""
GOLDEN_RATIO = 0x9E3779B97F4A7C15
"""Its fraction in 64 bits, which spreads evenly spaced numbers over a table."""


class Table(NamedTuple):
    entries: Any
    bits: Any
    """A hashed table has 2 to the power of this many entries. It is None for any other."""

    def enter(self, picks: Picks, pick: Any) -> None:
        place, mark = picks.place_of(pick), pick + 1
        if not place.valid:
            return
        slot = self._home(place.number)
        while self.bits is not None:
            other = lang.atomic_compare_exchange(self.entries + slot, 0, mark)
            if other == 0:
                return
            if self._holds(picks, other, place.number):
                break
            slot = self._after(slot)
        lang.atomic_max(self.entries + slot, mark)

    def is_last(self, picks: Picks, pick: Value, number: Value) -> Any:
        """Whether a pick, whose place has this number, won. All picks have been entered."""
        slot, mark = self._home(number), (pick + 1).astype(self.entries.dtype)
        entry = self.entries[slot]
        while self.bits is not None and entry != mark and not self._holds(picks, entry, number):
            slot = self._after(slot)
            entry = self.entries[slot]
        return entry == mark

    def _holds(self, picks: Picks, entry: Value, number: Value) -> Any:
        return picks.place_of((entry - 1).astype(number.dtype)).number == number

    def _home(self, number: Value) -> Any:
        if self.bits is None:
            return number
        word = 8 * number.dtype.itemsize
        spread = number.astype(unsigned(number.dtype)) * (GOLDEN_RATIO >> 64 - word)
        return (spread >> (word - self.bits).astype(spread.dtype)).astype(number.dtype)

    def _after(self, slot: Value) -> Any:
        return lang.where((slot + 1) >> self.bits == 0, slot + 1, 0)


def claim(table: Table, count: Value, picks: Picks) -> None:
    pick = lang.group_id() * lang.group_size() + lang.local_id()
    if pick < count:
        table.enter(picks, pick)


def scatter(
    x: Pointer,
    values: Pointer,
    size: Value,
    loops: Nest,
    table: Table | None,
    count: Value,
    picks: Picks,
    *,
    width: int,
) -> None:
    """A table without entries is one that each work-group makes for itself."""
    item, group = lang.local_id(), lang.group_size()
    if table is not None and table.entries is None:
        table = Table(lang.shared(dtypes.uint32, 2 * FEW_PICKS), table.bits)
        for slot in range(item, 1 << table.bits, group):
            table.entries[slot] = 0
        lang.barrier()
        for entered in range(item, count, group):
            table.enter(picks, entered)
        lang.barrier()
    start, step = (lang.group_id() * group + item) * width, lang.group_count() * (group * width)
    for first in lang.loop(start, size, step, unroll=1):
        pick = loops.offset(PICK, first)
        vector = load_vector(values + loops.offset(SELECTED, first), width)
        place = picks.place_of(pick)
        if place.valid and (table is None or table.is_last(picks, pick, place.number)):
            store_vector(x + loops.offset(WITHIN, first) + place.offset, vector)


def kernel(call: Call) -> Answer:
    (x, values, *indices), selection, device = gpu.operands(call), selection_of(call), call.device
    limits, index = gpu.limits(device), index_dtype(call)
    picks, loops, width = arguments(selection, indices, index)
    size, count, group = selection.selected.size, selection.pick_count, min(GROUP, limits.group)
    groups, bits = ceil_div(size, group * width), np.int32((2 * count - 1).bit_length())
    launch = partial(gpu.launch, device, index=index)
    moved = as_bits(x), as_bits(values), size, loops
    if call.inputs[1].extent == (0, 0):  # All picks store the same value, so any may win.
        return gpu.kernel(
            "scatter", launch(scatter, groups, group, *moved, None, count, picks, width=width)
        )
    if count <= FEW_PICKS:
        groups, table = min(groups, limits.threads // group), Table(None, bits)
        run = launch(scatter, groups, group, *moved, table, count, picks, width=width)
        return gpu.kernel("scatter", run)
    entry = dtypes.uint32 if count < 2**32 else dtypes.uint64
    if not limits.target.has("atomic_compare_exchange", entry):
        return Unsupported(f"setting through {count} indices at once takes 64-bit atomics")
    direct = selection.place_count <= PLACES_PER_PICK * count
    entries = Spec(device, entry, (selection.place_count if direct else 1 << int(bits),))
    table = Table(gpu.operands(call, entries)[-1], None if direct else bits)
    return gpu.kernel(
        f"scatter, by a {'direct' if direct else 'hashed'} table",
        clearer(table.entries, entries),
        launch(claim, ceil_div(count, group), group, table, count, picks),
        launch(scatter, groups, group, *moved, table, count, picks, width=width),
        scratch=(entries,),
    )
