"""A schedule of a loop program, and how long it is likely to take."""

import math
from collections import defaultdict
from typing import NamedTuple

from crosswire.fusion import costs, indices, programs, terms
from crosswire.fusion.costs import CACHED_BYTES
from crosswire.fusion.programs import LoopProgram, loops_in
from crosswire.fusion.terms import Term
from crosswire.kernels.totals import Spread
from crosswire.plugin.abilities import Processor
from crosswire.plugin.layout import ceil_div

LINE_BYTES, LINE_OPERATIONS = 128, 4
"""What a GPU's cache gives to one sub-group at a time, and how long that takes."""
SHORT_RUN, GAPS = 1.4, 1.2
"""How much longer a GPU's memory takes where neighbouring work-items read under half a line or
write a line at most, and where they leave gaps for later stores."""
STRIDED = 1.3, 1.8
"""The same, at the least, where each lane has a line of its own. The second is for a GPU's team."""
TRIPS_IN_A_ROW = 8
"""The rest of a row that takes no more iterations is read while its line is still cached."""
RECIPROCAL = 4
"""The operations of a GPU's division that serve all those by one divisor."""
STREAMS, UNFORESEEN = 32, 2.5
"""A CPU fetches ahead in so many rows. Walking down more takes this many times as long."""
RECORDS, SHUFFLE = 80, 3
"""On a CPU, the accesses to a few neighbouring elements for each lane, and one step of the
transposition that follows. These and the next were fitted to 1,200 timed schedules."""
TILED_CODE = 4000
"""A CPU takes twice as long for each operation of a kernel of this `costs.code_size`."""
CHECKED_LOAD, CALL = 6, 150
"""On a CPU: a vector load that must test for a wrap, and a function that has no vector form."""
OPERATION_US, LOAD_US, CACHED_LOAD_US = 0.0015, 0.5, 0.1
"""What one work-item of a GPU waits for an operation, and for each batch of loads."""
LIGHT_BODY = 48
"""Terms for each element. A GPU unrolls a lighter loop, to keep enough loads in flight."""
MOST_LIVE = 72
"""Loads and totals of a work-item from which it takes so many registers that fewer can run."""


class Schedule(NamedTuple):
    """A program as it is to run. A *team* of work-items takes one point of the ``outer`` axes.

    The members of a team share the last axis of each loop that is inside no other.
    """

    program: LoopProgram
    outer: tuple[Term, ...]
    """The last runs fastest among the teams."""
    group: int
    team: int = 1
    apart: int = 1
    """The distance between the members of a team."""
    spacing: int = 1
    """So many teams take neighbouring points of the last outer axis, and then skip its tile."""

    def extent(self, axis: Term) -> tuple[int, int]:
        """The steps along an outer axis, and the positions that each takes."""
        length = axis.data.span + (self.spacing - 1) * (axis is self.outer[-1])
        return ceil_div(axis.data.size, length), length

    @property
    def teams(self) -> int:
        return math.prod([self.extent(axis)[0] for axis in self.outer], start=self.spacing)

    @property
    def groups(self) -> int:
        return ceil_div(self.teams * self.team, self.group)

    @property
    def is_exact(self) -> bool:
        """Whether each point of the stores has one team of one work-item."""
        divides = all(axis.data.size % self.extent(axis)[1] == 0 for axis in self.outer)
        return divides and self.team == 1

    def sharing(self, axis: Term) -> int:
        """How many members share a loop over this axis. One that is too short is repeated."""
        return self.team if axis.data.size >= self.team * axis.data.span else 1


def unrolling(body: list[Term], axis: Term) -> int:
    """How many iterations of an innermost loop a GPU's compiler is to write out."""
    is_light = len(body) <= LIGHT_BODY * axis.data.span and not loops_in(body)
    return 1 if not is_light else 4 if axis.data.span == 1 else 2


def branching_loops(found: list[Term]) -> set[Term]:
    """The axes of the spreads, whose step has a branch that the next loads cannot pass."""
    return {x.data.axes[-1] for x in loops_in(found) if isinstance(x.data.total, Spread)}


def microseconds(schedule: Schedule, processor: Processor, nbytes: dict[int, float]) -> float:
    """``nbytes`` is the `costs.traffic` of the program before it was tiled."""
    item, items = _WorkItem(schedule, processor), schedule.groups * schedule.group
    moving = item.moved(nbytes) / processor.bytes_per_us
    if processor.in_vectors:
        computing = (item.arithmetic() + item.vector_accesses()) * item.crowding() * items
        idle = max(1, processor.items / items)
        busy = moving * idle, computing * idle / processor.operations_per_us
        return costs.overlapped(*busy, processor)
    moving = max(moving, item.refetched() / processor.bytes_per_us)
    issuing, passing = item.cached_accesses()
    work = item.arithmetic() + issuing
    on_the_busiest = ceil_div(schedule.groups, processor.units) * schedule.group
    computing = max(work, passing) * on_the_busiest * processor.units / processor.operations_per_us
    waves = max(1, items / item.resident())
    waiting = (work * OPERATION_US + item.waits(nbytes)) * waves
    return costs.overlapped(moving, max(computing, waiting), processor)


class _Access(NamedTuple):
    operand: int
    offset: Term
    times: float
    """How often one work-item makes it."""
    lane: Term | None
    """The axis along which neighbouring work-items differ there."""
    stride: int | None
    """The elements between theirs, or None if those are scattered."""
    width: int
    """The elements of the vector that it is part of."""


class _WorkItem:
    """What one work-item of a schedule does."""

    def __init__(self, schedule: Schedule, processor: Processor) -> None:
        self._schedule, self._processor, program = schedule, processor, schedule.program
        self._outer, self._terms = frozenset(schedule.outer), terms.walk(program.roots)
        self._uses, self._states = costs.uses(program, self._terms), loops_in(self._terms)
        self._loops = {(x.data.axes, x.height): x.free <= self._outer for x in self._states}
        """Whether each is inside no other. Those of the stores have height 0."""
        for store in program.stores:
            inner = tuple([axis for axis in store.axes if axis not in self._outer])
            if inner and not any(inner == axes for axes, _ in self._loops):
                self._loops[inner, 0] = True
        self._outermost = [loop for loop, is_outermost in self._loops.items() if is_outermost]
        self._shared = {axes[-1] for axes, _ in self._outermost}
        self._trips = {axis: costs.points([axis]) for axes, _ in self._loops for axis in axes}
        for axis in self._shared:
            self._trips[axis] = ceil_div(self._trips[axis], schedule.sharing(axis))
        self._around = defaultdict[Term, set[Term]](set)
        for state in reversed(self._states):
            enclosing = set(state.free).union(*[self._around[axis] for axis in state.free])
            for k, axis in enumerate(state.data.axes):
                self._around[axis] |= enclosing.union(state.data.axes[:k])
        self._counts: dict[frozenset[Term], int] = {}
        found = programs.accesses(program, self._terms)
        runs = programs.runs(found, program.operands, processor)
        self._accesses = [self._access(*each, len(runs.get(each, [each]))) for each in found]

    def _times(self, axes: frozenset[Term]) -> int:
        """How often it computes what depends on these axes."""
        if axes not in self._counts:
            every = axes.union(*[self._around[axis] for axis in axes])
            self._counts[axes] = math.prod([self._trips.get(axis, 1) for axis in every])
        return self._counts[axes]

    def _access(self, operand: int, index: Term, width: int) -> _Access:
        schedule = self._schedule
        if schedule.team > 1 and schedule.apart == 1:
            lane = next(iter(index.free & self._shared), None)
        else:
            lane = schedule.outer[-1] if schedule.outer else None
        stride = indices.slope(index, lane) if lane else 0
        if stride and lane and schedule.spacing == 1:
            stride *= lane.data.span
        share, axes = self._uses[index]
        count = self._times(axes) * share
        return _Access(operand, index, count, lane, stride and abs(stride), width)

    def _itemsize(self, access: _Access) -> int:
        return self._schedule.program.operands[access.operand].dtype.itemsize

    def arithmetic(self) -> float:
        """Its operations, with those that find its place, count its loops and join its team."""
        schedule, processor = self._schedule, self._processor
        work = (6.0 + 4 * len(self._outer)) / (2 if processor.in_vectors else 1)
        work += sum([3 * self._times(frozenset(axes)) for axes, _ in self._loops])
        joins = (schedule.team.bit_length() - 1) * (3 if schedule.apart == 1 else 24)
        divisors = set[Term]()
        for term in self._terms:
            own, (share, axes) = costs.operations(term, processor), self._uses[term]
            if term.op == "apply" and term.data == "divide" and not processor.in_vectors:
                own -= RECIPROCAL - 1
                divisors.add(term.args[1])
            if term.op == "reduce" and term.data.axes:
                work += joins * own / (len(term.args) - 1) * (term.free <= self._outer)
                axes = axes.union(term.data.axes)
            if term.op == "scan" and processor.in_vectors:
                own += 2 * joins
            own += CALL * (term.op == "apply" and term.data in processor.called)
            work += own * self._times(axes) * share
        return work + sum([RECIPROCAL * self._times(each.free) for each in divisors])

    def crowding(self) -> float:
        """How much longer a large tile takes on a CPU, as its values do not fit in registers."""
        return 1 + costs.code_size(self._terms, self._processor) / TILED_CODE

    def vector_accesses(self) -> float:
        """The operations of its loads and stores on a CPU."""
        return sum([self._vector_access(each) * each.times for each in self._accesses])

    def _vector_access(self, access: _Access) -> float:
        _, index, _, lane, stride, width = access
        scattered = RECORDS / width + SHUFFLE * math.log2(width) if width > 1 else costs.GATHER
        if self._schedule.team == self._schedule.spacing == 1:  # The lanes run through all axes.
            return scattered if index.free & self._outer else 1
        if lane is None or lane not in index.free:
            return 0.5
        if stride is None or not 0 < stride <= 4:
            return 2 * width.bit_length() if stride == width else scattered
        if all(atom is lane or lane not in atom.free for atom, _ in indices.parts(index)[1]):
            return 1.5 * stride
        return CHECKED_LOAD if stride == 1 else costs.GATHER

    def cached_accesses(self) -> tuple[float, float]:
        """On a GPU, the operations that issue its accesses, and the time that the cache takes."""
        issuing, passing, lanes = 0.0, 0.0, self._processor.lanes
        for each in self._accesses:
            apart = LINE_BYTES // 2 if each.stride is None else each.stride * self._itemsize(each)
            lines = min(max(lanes * apart / LINE_BYTES, 1), lanes)
            issuing += 1.5 * each.times / each.width
            passing += LINE_OPERATIONS * lines * each.times / each.width
        return issuing, passing

    def waits(self, nbytes: dict[int, float]) -> float:
        """The microseconds for which it waits for loads."""
        total, branching = LOAD_US, branching_loops(self._states)
        for (*others, last), height in self._outermost:
            operands = [each.operand for each in self._accesses if last in each.offset.free]
            is_far = any(nbytes.get(operand, 0) > CACHED_BYTES for operand in operands)
            together = 1
            if height and last not in branching:
                together = unrolling([term for term in self._terms if last in term.free], last)
            batches = self._times(frozenset(others)) * ceil_div(self._trips[last], together)
            total += batches * (LOAD_US if is_far else CACHED_LOAD_US)
        return total

    def resident(self) -> float:
        """How many like it a GPU holds at once."""
        live = len(self._accesses) + sum([len(each.data.total.parts) for each in self._states])
        live += 2 * sum([term.op == "apply" and term.data == "divide" for term in self._terms])
        return self._processor.items * (0.75 if live < MOST_LIVE else 0.375)

    def moved(self, nbytes: dict[int, float]) -> float:
        """What all work-items move, where a poor order counts as more bytes."""
        waste = dict.fromkeys(nbytes, 1.0)
        for each in self._accesses:
            if nbytes.get(each.operand, 0) > CACHED_BYTES:
                waste[each.operand] = max(waste[each.operand], self._waste(each))
        passes = len({height for _, height in self._outermost})
        moved = sum([n * waste[operand] for operand, n in nbytes.items()])
        moved += costs.REREAD * max(passes - 1, 0) * max(nbytes.values())
        overlaps = [math.prod(self._schedule.extent(a)) / a.data.size for a in self._outer]
        return moved * math.sqrt(math.prod(overlaps))

    def refetched(self) -> float:
        program, outer = self._schedule[:2]
        return costs.refetched(program, self._terms, outer[-1]) if outer and not self._loops else 0

    def _waste(self, access: _Access) -> float:
        (_, index, _, lane, stride, width), itemsize = access, self._itemsize(access)
        if stride and stride * itemsize > LINE_BYTES:
            least = STRIDED[self._schedule.team > 1 and not self._processor.in_vectors]
            return max(least, costs.SECTOR_BYTES / 2 / (width * itemsize))
        if not self._processor.in_vectors:
            return self._waste_on_a_gpu(access)
        if not (lane in self._outer and lane in index.free):
            return 1
        steps = {a: abs(indices.slope(index, a) or 0) * itemsize for a in index.free - self._outer}
        rows = math.prod([self._trips[a] for a, step in steps.items() if step > 4 * LINE_BYTES])
        return UNFORESEEN if rows > STREAMS else 1

    def _waste_on_a_gpu(self, access: _Access) -> float:
        (operand, _, _, lane, stride, width), schedule = access, self._schedule
        if not (stride and lane):
            return 1
        is_store = operand >= schedule.program.inputs
        neighbours = schedule.apart if schedule.apart > 1 else schedule.team
        if neighbours > 1 and costs.points([lane]) > neighbours * TRIPS_IN_A_ROW:
            run = neighbours * stride * self._itemsize(access)
            if run <= LINE_BYTES if is_store else 2 * run < LINE_BYTES:
                return SHORT_RUN
        return GAPS if is_store and stride > width else 1
