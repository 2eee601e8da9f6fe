"""Reductions and scans among the work-items of a group, for any size of sub-group.

They use shuffles as far as those reach, and shared memory beyond. A value is a number, or a tuple
or list of numbers, and ``join`` gives a value of the same types from two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from crosswire.lang import trees
from crosswire.lang.builder import current
from crosswire.lang.clusters import cluster_barrier, cluster_rank, of_peer
from crosswire.lang.conversions import value_of
from crosswire.lang.elementwise import where
from crosswire.lang.groups import (
    barrier,
    group_size,
    local_id,
    shuffle,
    shuffle_up,
    shuffle_xor,
    target,
    unrolled,
)
from crosswire.lang.pointers import Pointer, shared
from crosswire.lang.tracing import function
from crosswire.plugin.dtypes import widened

Join = Callable[[Any, Any], Any]

MOST_READ_BY_ALL = 4
"""Up to this many partial results a lane, each sub-group joins them itself to save a barrier."""
FAN_IN = 8
"""Without shuffles, a work-item joins this many partial results between two barriers."""


@dataclass(frozen=True)
class Team:
    """``size`` work-items that lie ``apart`` from each other. Both are powers of two.

    Teams follow one another in the group if ``apart`` is 1, and otherwise they interleave. Every
    work-item of the group must make each call, unless the team is `in_sub_group`.

    On a target that has ``cluster_barrier``, teams may span a few neighbouring groups along axis 0,
    which all make each call. Such teams can only `reduce`.
    """

    size: int
    apart: int = 1

    @property
    def member(self) -> Any:
        """This work-item's number in its team."""
        if self.groups > 1:
            return cluster_rank(self.groups) * self._in_group.size + self._in_group.member
        return local_id() // self.apart % self.size

    @property
    def number(self) -> Any:
        """This team's number in the group."""
        span = self.apart * self.size
        place = local_id() % self.apart
        return place if span >= group_size() else local_id() // span * self.apart + place

    @property
    def in_sub_group(self) -> bool:
        """Whether it needs neither shared memory nor barriers."""
        return self._lanes == self.size

    @property
    def groups(self) -> int:
        """The work-groups that it spans."""
        return max(1, self.size * self.apart // group_size())

    @property
    def _in_group(self) -> "Team":
        return Team(self.size // self.groups, self.apart)

    @property
    def _lanes(self) -> int:
        """The members that share a sub-group."""
        return max(1, min(self.size, target().sub_group // self.apart))

    @function
    def reduce(self, value: Any, join: Join, to_all: bool = True) -> Any:
        """The members' values, joined in a fixed order. ``join`` is commutative.

        Without ``to_all``, only member 0 gets the result.
        """
        if self.groups > 1:
            return self._across_groups(self._in_group.reduce(value, join), join)
        lanes, member = self._lanes, self.member
        value = self._across(trees.mapped(value_of, value), join, lanes)
        if self.in_sub_group:
            return value
        parts = self.size // lanes
        slots = self._slots(value, parts)
        if member % lanes == 0:
            slots[member // lanes] = value
        barrier()
        parts = self._narrowed(slots, parts, join, FAN_IN * lanes)
        readers = min(lanes, parts)
        by_all = to_all and parts <= MOST_READ_BY_ALL * readers
        # Whole sub-groups take the branch, as they shuffle.
        if by_all or member < lanes:
            value = slots[member % readers]
            for i in unrolled(readers, parts, readers):
                value = join(value, slots[i + member % readers])
            value = self._across(value, join, readers)
        if to_all and not by_all:
            if member == 0:
                slots[parts] = value
            barrier()
            value = slots[parts]
        return value

    @function
    def scan(self, value: Any, identity: Any, join: Join) -> tuple[Any, Any]:
        """The values of the members before this one joined in order, and those of all members."""
        lanes, member = self._lanes, self.member
        lane, running = member % lanes, trees.mapped(value_of, value)
        for doubling in unrolled(lanes.bit_length() - 1):
            earlier = shuffle_up(running, self.apart << doubling)
            if lane >= 1 << doubling:
                running = join(earlier, running)
        before = chosen(
            lane == 0, identity, shuffle_up(running, self.apart) if lanes > 1 else running
        )
        if self.in_sub_group:
            last = local_id() % target().sub_group + (lanes - 1 - lane) * self.apart
            return before, shuffle(running, last) if lanes > 1 else running
        parts, own = self.size // lanes, member // lanes
        slots = self._slots(running, parts)
        if lane == lanes - 1:
            slots[own] = running
        barrier()
        if parts > FAN_IN:
            self._scan_slots(slots, parts, join)
            if own > 0:
                before = join(slots[own - 1], before)
            return before, slots[parts - 1]
        total = slots[0]
        for i in unrolled(1, parts):
            if own == i:
                before = join(total, before)
            total = join(total, slots[i])
        return before, total

    @function
    def broadcast(self, value: Any, member: Any = 0) -> Any:
        """The value of one member, whose number is the same for the whole team."""
        value = trees.mapped(value_of, value)
        if self.size == 1:
            return value
        if self.in_sub_group:
            return shuffle(
                value, local_id() % target().sub_group + (member - self.member) * self.apart
            )
        slots = self._slots(value, 0)
        if self.member == member:
            slots[0] = value
        barrier()
        return slots[0]

    def _across(self, value: Any, join: Join, lanes: int) -> Any:
        for doubling in range(lanes.bit_length() - 1):
            value = join(value, shuffle_xor(value, self.apart << doubling))
        return value

    @function
    def _across_groups(self, value: Any, join: Join) -> Any:
        """Each group writes its value to all, so that none is accessed after the barrier."""
        own, rank = self._in_group, cluster_rank(self.groups)
        slots = own._slots(value, self.groups, cluster_barrier)
        for first in unrolled(0, self.groups, own.size):
            if first + own.member < self.groups:
                slots.of_peer(first + own.member)[rank] = value
        cluster_barrier()
        value = slots[0]
        for i in unrolled(1, self.groups):
            value = join(value, slots[i])
        return value

    @function
    def _narrowed(self, slots: "_Slots", parts: int, join: Join, most: int) -> int:
        """Join partial results in place until at most ``most`` are left, and give their number."""
        if parts <= most:
            return parts
        left = max(parts // FAN_IN, 1)
        if self.member < left:
            value = slots[self.member]
            for i in unrolled(left, parts, left):
                value = join(value, slots[i + self.member])
            slots[self.member] = value
        barrier()
        return self._narrowed(slots, left, join, most)

    @function
    def _scan_slots(self, slots: "_Slots", parts: int, join: Join, step: int = 1) -> None:
        """Turn every ``step``-th slot into the join of all up to it, run by run."""
        run = min(FAN_IN, parts // step)
        runs, member = parts // step // run, self.member
        if member < runs:
            place = member * run * step + step - 1
            value = slots[place]
            for i in unrolled(1, run):
                value = join(value, slots[place + i * step])
                slots[place + i * step] = value
        barrier()
        if runs > 1:
            self._scan_slots(slots, parts, join, step * run)
            if member >= run and member < runs * run and member % run != run - 1:
                place = member * step + step - 1
                slots[place] = join(slots[member // run * run * step - 1], slots[place])
            barrier()

    def _slots(self, value: Any, parts: int, wait: Callable[[], None] = barrier) -> "_Slots":
        """Room for one more value than ``parts``, which no work-item is still reading.

        Two sets of buffers take turns, so that no barrier is needed ahead of the first write. In a
        branch or a loop the turns are not known, so a third set is used, after a barrier.
        """
        if self.groups > 1:
            raise TypeError("a team that is larger than a work-group can only reduce")
        builder, teams = current(), group_size() // self.size
        if builder.body is builder.root and not any(label.paths for label in builder.jumps):
            turn = next(builder.notes.setdefault(("turns", wait), count())) % 2
        else:
            turn = 2
            wait()
        pointers, used = [], dict[Any, int]()
        for leaf in trees.leaves(value):
            dtype, length = widened(leaf.dtype), teams * (parts + 1)
            start = used.get(dtype, 0)
            used[dtype] = start + length
            whole = builder.notes.setdefault(("slots", wait, turn, dtype), shared(dtype, 1))
            whole.base.length = max(whole.base.length, used[dtype] * len(leaf.nodes))
            pointers.append(whole + start + self.number)
        return _Slots(value, pointers, teams)


class _Slots:
    """Values in shared memory. Those of all teams interleave, so that no two share a bank."""

    def __init__(self, model: Any, pointers: list[Pointer], stride: int) -> None:
        self._model, self._pointers, self._stride = model, pointers, stride

    def of_peer(self, rank: Any) -> "_Slots":
        return _Slots(self._model, [of_peer(each, rank) for each in self._pointers], self._stride)

    def __getitem__(self, index: Any) -> Any:
        loaded = iter([pointer[index * self._stride] for pointer in self._pointers])
        return trees.mapped(lambda leaf: next(loaded).astype(leaf.dtype), self._model)

    def __setitem__(self, index: Any, value: Any) -> None:
        for pointer, leaf in zip(self._pointers, trees.leaves(value), strict=True):
            pointer[index * self._stride] = leaf


def chosen(condition: Any, a: Any, b: Any) -> Any:
    """`where` for tuples and lists of values."""
    return trees.mapped(lambda x, y: where(condition, x, y), a, b)
