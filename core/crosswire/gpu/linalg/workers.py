"""How the work-items that share a matrix divide it, and where they keep it.

A kernel that is written with `Workers` serves three sizes. A tiny matrix has one work-item, whose
loops are unrolled so that it stays in registers. A larger one has a work-group and lies in shared
memory, and a panel of a still larger one has a work-group and lies in global memory.

A group is divided into teams. A column stays with one team and a row with one member of it, so an
element that a work-item writes in these loops is one that it may read again without a barrier.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.limits import Limits
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.lang import Pointer, Team
from crosswire.plugin import DType, Shape
from crosswire.plugin.layout import next_power_of_two, round_up

LARGEST_ALONE = 8
"""The most rows or columns of a matrix that fits one work-item's registers."""
MOST_BYTES_ALONE = 512
"""The most bytes of such a matrix, which are those of 8 by 8 in float64."""
MOST_STAGED_BYTES = 128
"""The most bytes of such a result that pass through shared memory, which any group has room for."""
GROUP_ALONE = 64
"""The size of a group in which each work-item has a matrix of its own."""
SMALLEST_GROUP = 32
LEAST_ROOM_BYTES = 4 << 10
"""Less shared memory would let no more groups be resident, and only add kernels to compile."""
ROWS_UNROLLED = 4
AHEAD_IN_GLOBAL = 8
"""The elements that a work-item loads from global memory before it stores any. Not timed."""


@dataclass(frozen=True, eq=False)
class Line:
    """A row or a column inside a kernel."""

    pointer: Pointer
    stride: Any

    def __getitem__(self, i: Any) -> Any:
        return self.pointer[i * self.stride]

    def __setitem__(self, i: Any, value: Any) -> None:
        self.pointer[i * self.stride] = value


@dataclass(frozen=True, eq=False)
class Block:
    """One matrix inside a kernel, in any kind of memory."""

    pointer: Pointer
    row_stride: Any
    column_stride: Any

    def __getitem__(self, place: tuple[Any, Any]) -> Any:
        return self.row(place[0])[place[1]]

    def __setitem__(self, place: tuple[Any, Any], value: Any) -> None:
        self.row(place[0])[place[1]] = value

    def row(self, i: Any) -> Line:
        return Line(self.pointer + i * self.row_stride, self.column_stride)

    def column(self, j: Any) -> Line:
        return self.T.row(j)

    @property
    def T(self) -> "Block":
        return Block(self.pointer, self.column_stride, self.row_stride)

    @property
    def dtype(self) -> DType:
        return self.pointer.dtype


def block(x: Matrix, number: Any) -> Block:
    """One matrix of a batch. Conjugation is left to the caller."""
    return Block(x.data + (x.offset + number * x.batch_stride), x.row_stride, x.column_stride)


class Workers(NamedTuple):
    """A constant of a kernel. With ``sizes``, each work-item is alone with a matrix."""

    lanes: int = 1
    """The members of a team."""
    room: int = 0
    """The elements of shared memory. Without any, a group works in global memory."""
    sizes: Shape = ()

    @property
    def alone(self) -> bool:
        return bool(self.sizes)

    @property
    def team(self) -> Team:
        return Team(self.lanes)

    @property
    def everyone(self) -> Team:
        return Team(1 if self.alone else lang.group_size())

    @property
    def teams(self) -> int:
        return self.everyone.size // self.lanes

    @property
    def ahead(self) -> int:
        """What `update` takes."""
        return 1 if self.alone or self.room else AHEAD_IN_GLOBAL

    def stages(self, dtype: DType) -> bool:
        """Whether square results go out by `store_staged`, which spare work-items must reach."""
        return self.alone and self.sizes[0] ** 2 * dtype.itemsize <= MOST_STAGED_BYTES

    def number(self) -> Any:
        """The place of these workers' matrix in the batch."""
        group = lang.group_id()
        return group * lang.group_size() + lang.local_id() if self.alone else group

    def block(self, x: Matrix, rows: Any, columns: Any, count: Any = None) -> Block:
        """These workers' matrix. Work-items that are alone get dense operands only.

        Given the ``count`` of matrices, spare ones repeat the last.
        """
        if self.alone:
            number = (
                self.number() if count is None else lang.apply("minimum", self.number(), count - 1)
            )
            return Block(x.data + number * (rows * columns), columns, 1)
        return block(x, self.number())

    def memory(self, dtype: DType, *lengths: Any, workspace: Matrix | None = None) -> list[Pointer]:
        """Unwritten arrays. A group's lie end to end in its ``room``, or else in ``workspace``."""
        if self.alone:
            return [lang.private(dtype, length) for length in lengths]
        start = block(workspace, self.number()).pointer if workspace else None
        start = start or lang.shared(dtype, self.room)
        return [start + skipped for skipped in accumulate(lengths[:-1], initial=0)]

    def barrier(self) -> None:
        if not self.alone:
            lang.barrier()

    def any(self, condition: Any) -> Any:
        """Whether a condition holds for any of the workers."""
        return self.everyone.reduce(condition, operator.or_)

    def steps(self, start: Any, stop: Any, step: int = 1, unroll: int = 1) -> Any:
        """A loop that every worker goes through."""
        if self.alone:
            return lang.unrolled(start, stop, step)
        return lang.loop(start, stop, step, unroll=unroll)

    def elements(self, count: Any) -> Any:
        """A loop that all the workers share."""
        first = 0 if self.alone else lang.local_id()
        return self.steps(first, count, self.everyone.size, unroll=0)

    def rows(self, start: Any, stop: Any) -> Any:
        """A loop that the members of a team share."""
        return self.steps(self.first_row(start), stop, self.lanes, unroll=ROWS_UNROLLED)

    def first_row(self, start: Any) -> Any:
        return start if self.lanes == 1 else start + (self.team.member - start & self.lanes - 1)

    def has_row(self, i: Any) -> Any:
        return self.lanes == 1 or i % self.lanes == self.team.member

    def columns(self, start: Any, stop: Any) -> Any:
        """A loop that the teams share.

        Teams that are larger than a sub-group meet at barriers, so they all make as many passes,
        and the last may lie past ``stop``.
        """
        if self.alone:
            return lang.unrolled(start, stop)
        skipped = self.team.number - start & self.teams - 1
        return self.steps(
            start + skipped, stop + skipped * (not self.team.in_sub_group), self.teams
        )


def update(
    indices: Any, compute: Callable[[Any], Any], store: Callable[[Any, Any], None], ahead: int
) -> None:
    """``store(i, compute(i))`` for the indices of a loop, with ``ahead`` computed at a time.

    A compiler cannot move a load ahead of a store to the same array, and so would wait for each.
    """
    if ahead == 1:
        for i in indices:
            store(i, compute(i))
        return
    first, stop, step = indices.start, indices.stop, indices.step
    while first + (ahead - 1) * step < stop:
        values = [compute(first + k * step) for k in range(ahead)]
        for k in lang.unrolled(ahead):
            store(first + k * step, values[k])
        first += ahead * step
    if first < stop:
        places = [first + k * step for k in range(ahead - 1)]
        values = [compute(lang.where(i < stop, i, first)) for i in places]
        for i, value in zip(places, values, strict=True):
            if i < stop:
                store(i, value)


def subtract_multiple(target: Line, source: Line, factor: Any, indices: Any, ahead: int) -> None:
    """``target -= factor * source``, at the indices of a loop."""
    update(indices, lambda i: lang.fma(-factor, source[i], target[i]), target.__setitem__, ahead)


def team_barrier(team: Team) -> None:
    """A barrier for a sub-group or for the whole group, whichever the team is."""
    if not team.in_sub_group:
        lang.barrier()
    elif team.size > 1:
        lang.sub_group_barrier()


def fits_alone(dtype: DType, m: int, n: int) -> bool:
    """Whether one work-item can hold a matrix."""
    return max(m, n) <= LARGEST_ALONE and m * n * dtype.itemsize <= MOST_BYTES_ALONE


def group_for(limits: Limits, items: int) -> int:
    """The size of a group with this many work-items, or as many as there can be."""
    return min(max(next_power_of_two(items), SMALLEST_GROUP, limits.sub_group), limits.group)


def room_for(limits: Limits, group: int, dtype: DType, elements: int) -> int:
    """The shared memory to compile for, in elements, or 0 if so many do not fit.

    It is rounded up by at most a quarter, so that matrices of similar sizes share a kernel.
    """
    for_teams = (group // limits.sub_group + 4) * (4 * dtype.itemsize + 16)
    most = (limits.shared_bytes - for_teams) // dtype.itemsize
    room = max(elements, LEAST_ROOM_BYTES // dtype.itemsize)
    step = next_power_of_two(room) // 8
    return min(round_up(room, step), most) if elements <= most else 0
