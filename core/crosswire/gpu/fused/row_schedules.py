"""Chooses how work-items share the rows of a program with reductions."""

import math
from functools import lru_cache
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias

from crosswire import gpu
from crosswire.gpu.common.teams import RESIDENT_ITEMS, fitting_group
from crosswire.gpu.common.vectors import SECTOR_BYTES, WORD_BYTES
from crosswire.gpu.fused.row_totals import bytes_joined_at_once
from crosswire.gpu.limits import LARGEST_GROUP
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Device, Program, lengths
from crosswire.plugin.layout import Loops, ceil_div, next_power_of_two
from crosswire.plugin.tuning import Threshold

Walk: TypeAlias = Literal["still", "unit", "strided"]
"""How an operand moves along a row: with a stride of 0, of 1, or any other."""

# The sizes were set by the softmax of 2^24 values, in rows of each length, on an H200.
GROUP = 256
USUAL_HELD_BYTES = Threshold("rows bytes held", 64, (32, 128))
"""The bytes of each value that one work-item holds, once the device is full."""
MOST_HELD_BYTES = 128
"""Half of the registers that a work-item of the largest group has."""
UNCROWDED_INPUTS = 2
"""The reductions of a program may read so many inputs at those sizes. With more, each gets less."""
COALESCED = 32
"""The work-items whose accesses a GPU combines, with or without shuffles among them."""
STREAMED_APART = 16
"""The rows side by side in a group, where they are too long to hold and lie across memory."""
STREAMED_VECTORS = 4
"""Of a work-item, while lengths vary."""
CLUSTERED_GROUPS = 256, 512, 1024
"""The sizes of a cluster's groups. The first is for many rows that run along memory."""
ROUND_BYTES = 32
"""Of each value in one round of outputs, where a work-item holds more than is usual."""
SPLIT_FROM_BYTES = Threshold("rows bytes to split", 512 << 10, (128 << 10, 2 << 20))
"""One group streams fewer bytes than this in less time than OpenCL takes for more launches."""
MOST_PIECES = 1024
"""The most pieces that one work-item adds up in turn, which bounds the rounding error."""
MOST_PARTS = 65535
"""The most groups along the second axis of a launch."""
SHORTEST_PEELED_ROW = 16
"""In vectors. Rows are peeled where an access would otherwise be narrower than a word."""
SMALLEST_TEAM = 4
"""The fewest work-items that share a row, unless one takes it alone."""


class Schedule(NamedTuple):
    """A ``team`` of work-items shares a row, and each holds some ``vectors`` of ``width`` elements.

    The members lie ``apart`` by 1 where a row's elements are neighbours in memory. Otherwise that
    many rows lie side by side. What a team holds at once is a piece.
    """

    group: int
    team: int
    apart: int
    width: int
    vectors: int
    peels: bool
    """Rows may start anywhere, so their vectors start at an aligned element, between loose ones."""
    streams: bool = False
    """A row has several pieces, so each pass loads it again."""
    stages: bool = False
    """Each work-item holds a whole row of the one dense output, and stores it by shared memory."""
    rounds: int = 1
    """Outputs are computed in so many, each of which loads its own share of a norm's weights."""
    resident: int = 0
    """The groups that should fit on a compute unit, if the compiler needs to be told."""

    @property
    def stored(self) -> int:
        """The vectors of one round."""
        return ceil_div(self.vectors, self.rounds)

    @property
    def cluster(self) -> int:
        """The groups that a team spans."""
        return ceil_div(self.team * self.apart, self.group)

    @property
    def rows(self) -> int:
        """The rows that those groups take."""
        return self.group * self.cluster // self.team


class _Layout(NamedTuple):
    """What follows from how the operands lie, whatever the numbers of rows and columns."""

    widest: int
    narrowest: int
    """The item sizes of the operands that move along a row."""
    held: int
    """The bytes of the widest value in registers."""
    apart: int
    least_apart: int
    """The rows that neighbouring work-items should take side by side, and how few would do."""
    width: int
    """The widest vector that the operands allow."""
    largest_group: int
    reduced_inputs: int
    """The inputs that move along a row and that reductions need, each of which takes registers."""


def walks_of(along: Loops) -> tuple[Walk, ...]:
    return tuple(["unit" if s == 1 else "strided" if s else "still" for (s,) in along.strides])


def peeled_body(length: Any, width: int) -> Any:
    """The elements in a peeled row's vectors. They are the same number wherever the row starts.

    At least ``width - 1`` loose elements lie on either side, so that an operand which is out of
    step with the others may read past the ends of a vector.
    """
    return (length - 3 * (width - 1)) & -width


def schedule(
    call: Call, across: Loops, along: Loops, walks: tuple[Walk, ...]
) -> tuple[Schedule, int]:
    """The schedule of a call, and the number of groups among which each row is split."""
    program, limits, rows, length = call.program, gpu.limits(call.device), across.size, along.size
    pairs = zip(across.strides, along.strides, strict=True)
    lies = tuple([(0 < abs(outer[-1]) < abs(step), any(outer)) for outer, (step,) in pairs])
    neighbours = min(next_power_of_two(across.shape[-1]), COALESCED)
    layout = _layout(call.device, program, walks, lies, neighbours)
    crowding = next_power_of_two(ceil_div(max(layout.reduced_inputs, 1), UNCROWDED_INPUTS))
    usual_bytes, most_bytes = (
        max(nbytes // crowding, layout.held)
        for nbytes in (USUAL_HELD_BYTES.on(call.device), MOST_HELD_BYTES)
    )
    width, peels = (1, False) if lengths.vary() else _vector(layout, length, usual_bytes)
    count = (peeled_body(length, width) if peels else length) // width
    usual, most = (size // layout.held // width for size in (usual_bytes, most_bytes))
    # Narrow elements would leave too few bytes in flight. But a short peeled row needs many
    # work-items, or each would hold many of its loose elements.
    if layout.widest < WORD_BYTES and width > 1 and not (peels and count <= COALESCED * usual):
        usual = min(2 * usual, most)

    largest, apart = layout.largest_group, layout.apart
    few, fits = rows < limits.units, count <= most * largest // layout.least_apart
    if lengths.vary():  # Only a kernel that streams takes rows of any length.
        largest, usual, fits = min(GROUP, largest), min(usual, STREAMED_VECTORS), False
        apart = neighbours = STREAMED_APART if any(crosses for crosses, _ in lies) else 1
    elif count > usual * largest // layout.least_apart and (few or not fits):
        groups = [size for size in CLUSTERED_GROUPS[few or apart > 1 :] if size <= largest]
        for group, beside in product(groups, (apart, layout.least_apart)):
            team = min(next_power_of_two(ceil_div(count, usual)), group // beside * limits.cluster)
            if team * beside > group and count <= most * team:
                plan = Schedule(group, team, beside, width, ceil_div(count, team), peels)
                fills = rows * team * 4 > limits.threads
                return _in_rounds(plan, layout) if fills else plan, 1
    if not fits:
        apart = min(neighbours, STREAMED_APART) if apart > 1 else 1
        pieces = ceil_div(count, largest // apart * usual)
        filling = limits.threads // largest // ceil_div(rows, apart)
        if length * apart * layout.widest < SPLIT_FROM_BYTES.on(call.device):
            filling = 1
        parts = min(max(filling, ceil_div(pieces, MOST_PIECES)), pieces, MOST_PARTS)
        return Schedule(largest, largest // apart, apart, width, usual, peels, streams=True), parts

    # Few rows are done soonest by many work-items each.
    each = max(1, min(usual, rows * count * 4 // limits.threads))
    team = min(_team(layout, count, width, each, usual), largest // layout.least_apart)
    group = min(GROUP, largest)
    if apart > 1:
        apart = min(max(apart, group // team), largest // team)
    group, out = max(group, team * apart), len(call.inputs)
    stages = (
        team == 1 < count
        and not peels
        and len(call.outputs) == 1
        and (walks[out], across.strides[out]) == ("unit", (length,))
        and group * length * call.outputs[0].itemsize <= limits.shared_bytes
    )
    plan = Schedule(group, team, apart, width, ceil_div(count, team), peels, stages=stages)
    holds_much = group == LARGEST_GROUP and plan.vectors * width * layout.held > usual_bytes
    return _in_rounds(plan, layout) if holds_much and not stages else plan, 1


def _in_rounds(plan: Schedule, layout: _Layout) -> Schedule:
    """For work-items that hold much, whose registers then limit the groups that run at once."""
    resident = RESIDENT_ITEMS // plan.group if layout.reduced_inputs == 1 else 0
    nbytes = plan.vectors * plan.width * layout.held
    return plan._replace(rounds=ceil_div(nbytes, ROUND_BYTES), resident=resident)


@lru_cache(maxsize=1024)
def _layout(
    device: Device,
    program: Program,
    walks: tuple[Walk, ...],
    lies: tuple[tuple[bool, bool], ...],
    neighbours: int,
) -> _Layout:
    """``lies`` says of each operand whether its rows lie closer than their elements, and differ."""
    kinds = (*program.inputs, *[program.dtypes[value] for value in program.outputs])
    crosses, differs = zip(*lies[: len(kinds)], strict=True)
    moving = [k for k in range(len(kinds)) if walks[k] != "still"]
    sizes = [kinds[k].itemsize for k in moving] or [WORD_BYTES]
    # A value takes a register at least, whatever its dtype.
    held = max(WORD_BYTES, *[dtype.itemsize for dtype in program.dtypes])
    apart = neighbours if any(crosses) else 1
    least_apart, width = min(apart, SECTOR_BYTES // max(sizes)), 1
    if not any(crosses) or not all(crosses[k] for k in moving if differs[k]):
        # Where operands lie both ways, a sub-group's patch has whole sectors in both directions.
        apart = least_apart
        if all(walks[k] == "unit" for k in moving if k >= len(program.inputs)):
            width = VECTOR_BYTES // max(sizes)
    # Teams that interleave at all may end up a whole sub-group apart.
    limits = gpu.limits(device)
    spread = limits.sub_group if apart > 1 else 1
    state_bytes = bytes_joined_at_once(program, spread < limits.sub_group)
    largest = fitting_group(device, limits.group, spread, state_bytes)
    needed = program.needed([number for each in program.passes for number in each])
    reduced = sum([k in needed for k in moving if k < len(program.inputs)])
    return _Layout(max(sizes), min(sizes), held, apart, least_apart, width, largest, reduced)


def _vector(layout: _Layout, length: int, usual_bytes: int) -> tuple[int, bool]:
    """The elements of a vector, and whether rows are peeled to have such vectors."""
    most = min(layout.width, usual_bytes // layout.held)
    even = math.gcd(most, length)
    narrow = layout.narrowest * even < WORD_BYTES <= layout.narrowest * most
    peels = narrow and layout.apart == 1 and length >= SHORTEST_PEELED_ROW * most
    return most if peels else even, peels


def _team(layout: _Layout, count: int, width: int, each: int, usual: int) -> int:
    """The work-items that share a row of ``count`` vectors, where each should hold ``each``."""
    if count == 1 or (count <= usual and width * layout.held < VECTOR_BYTES):
        return 1
    wanted = ceil_div(count, each)
    if layout.apart == 1:
        # A team's store should fill two sectors, if that leaves each member enough to do.
        filling = min(count // SMALLEST_TEAM, 2 * SECTOR_BYTES // (width * layout.held))
        wanted = max(wanted, min(count, max(SMALLEST_TEAM, filling)))
    return next_power_of_two(wanted)
