"""Finds the quickest way to spread a loop program over a processor, among a few kinds.

- **Across**: neighbouring work-items take neighbouring results, each a tile of them. Where results
  are too few to fill a GPU, several work-items that lie apart share the loops of each.
- **Along**: neighbouring work-items share the loops of one result, as for the rows of a matrix.
- **In parts**: a first launch reduces parts of a long loop, and a second joins them.

The lanes of a processor's vector are scheduled as the work-items of one small group.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from crosswire.fusion import costs, indices, programs, reductions, terms, timing
from crosswire.fusion.programs import LoopProgram, Store, loops_in
from crosswire.fusion.terms import Term
from crosswire.fusion.timing import Schedule
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin.abilities import Processor
from crosswire.plugin.layout import ceil_div, next_power_of_two

MOST_TERMS, MOST_CODE, MOST_TILED_CODE = 1500, 2500, 1200
"""Of one kernel, which keeps a compiler under a second. The last two are a `costs.code_size`."""
TINY_AXIS, SHORT_AXIS, SHORT_LOOP = 4, 16, 32
"""Axes of the first length are always unrolled. Stores and reductions of the others may be."""
TILE = 4
GOOD_ENOUGH = 1.15
"""The search ends at a schedule that takes this many times what its memory traffic does."""
SHORTEST_PART = 16
"""Iterations of a work-item. Fewer do not repay storing a state and joining it."""


class Way(NamedTuple):
    """The schedules that run a program, one after another."""

    microseconds: float
    schedules: tuple[Schedule, ...] = ()


NONE = Way(math.inf)


@lru_cache(maxsize=512)
def quickest(program: LoopProgram, processor: Processor) -> Way:
    """It takes for ever if no schedule can run the program."""
    return _best(options(program, processor), program, processor)


def options(program: LoopProgram, processor: Processor) -> Iterator[Way]:
    """The ways to run a program, from the likeliest."""
    usual = programs.short_axes_unrolled(program, TINY_AXIS, TINY_AXIS, MOST_TERMS)
    usual = programs.stores_in_loops(usual)
    yield from _single(usual, processor)
    if not processor.in_vectors and (cut := programs.in_rows(usual, costs.NEAR_ELEMENTS)) != usual:
        yield from _single(cut, processor)
    if (unrolled := programs.stacks_unrolled(usual, SHORT_LOOP, MOST_TERMS)) != usual:
        yield from _single(unrolled, processor)
    for stored in (TINY_AXIS, SHORT_AXIS):
        more = programs.short_axes_unrolled(unrolled, stored, SHORT_LOOP, MOST_TERMS)
        if more != unrolled:
            yield from _single(unrolled := more, processor)
    for each in dict.fromkeys([usual, unrolled]):
        for first, second in _in_parts(each, processor):
            time, joining = _best(_single(second, processor), second, processor)
            for found in _single(first, processor):
                yield Way(found.microseconds + time, found.schedules + joining)
        for *copies, last in _transposing(each) if processor.in_vectors else ():
            before = [_best(_single(copy, processor), copy, processor) for copy in copies]
            time, copying = sum([x[0] for x in before]), tuple([x.schedules[0] for x in before])
            for found in _single(last, processor):
                yield Way(found.microseconds + time, copying + found.schedules)


def _best(candidates: Iterable[Way], program: LoopProgram, processor: Processor) -> Way:
    best, enough = NONE, GOOD_ENOUGH * costs.least(program, processor)
    for each in candidates:
        best = each if each.microseconds < best.microseconds else best
        if best.microseconds <= enough:
            break
    return best


def _in_parts(program: LoopProgram, processor: Processor) -> Iterator[Sequence[LoopProgram]]:
    if not (states := programs.separable(program)):
        return
    results = math.prod([axis.data.size for axis in program.common_axes])
    axes = states[0].data.axes
    most = math.prod([axis.data.size for axis in axes]) // SHORTEST_PART
    longest = max(axes, key=lambda axis: axis.data.size)
    teams = processor.group, processor.lanes, 2
    counts = [ceil_div(processor.items, results * team) for team in teams]
    if processor.in_vectors:
        counts = [4 * counts[0], ceil_div(longest.data.size, timing.STREAMS)]
        axes, most = (longest,), min(most, longest.data.size // 2)
    for count in dict.fromkeys([min(count, most) for count in counts]):
        if cuts := _cuts(axes, count):
            yield programs.in_parts(program, states, cuts)


def _cuts(axes: Sequence[Term], count: int) -> dict[Term, int]:
    """The outermost loops are cut first, so that a part has whole rows if it can."""
    cuts = {}
    for axis in axes:
        if count > 1:
            cuts[axis] = min(count, axis.data.size)
        count //= axis.data.size
    return cuts


def _transposing(program: LoopProgram) -> Iterator[list[LoopProgram]]:
    loops = [state.data.axes[-1] for state in loops_in(terms.walk(program.roots))]
    lanes = [a for a in dict.fromkeys([*program.common_axes, *loops]) if a.data.size >= SHORT_AXIS]
    return filter(None, [programs.transposing(program, lane) for lane in lanes])


def _single(program: LoopProgram, processor: Processor) -> Iterator[Way]:
    """The ways to run a program in one launch."""
    if costs.code_size(found := terms.walk(program.roots), processor) > MOST_CODE:
        return
    nbytes, common = costs.traffic(program, found), program.common_axes
    # An axis that a reduction or a scan does not vary with had better be a loop after it.
    states = [each for each in loops_in(found) if each.free.issubset(common)]
    scanned = {term.args[0] for term in found if term.op == "scan"}
    common = [axis for axis in common if axis not in scanned]
    fewest = [axis for axis in common if all(axis in each.free for each in states)]
    for outer in [fewest] if fewest == common else [fewest, common]:
        if programs.scans_run(program, outer):
            for schedule in _Search(program, found, outer, processor).candidates():
                if schedule.is_exact or not program.in_place:
                    yield Way(timing.microseconds(schedule, processor, nbytes), (schedule,))


class _Search:
    """The candidates for one choice of the outer axes."""

    def __init__(
        self, program: LoopProgram, found: list[Term], outer: list[Term], processor: Processor
    ) -> None:
        self._program, self._outer, self._processor = program, outer, processor
        self._room = MOST_TILED_CODE // costs.code_size(found, processor)
        """How many copies of the program a kernel may hold."""
        self._indices = [t.args[0] for t in found if t.op == "load" and t.free]
        self._indices += [store.offset for store in program.stores]
        self._inner = [axis for store in program.stores for axis in _last_loop(store, outer)]
        reduced = [each.data.axes[-1] for each in loops_in(found) if each.free.issubset(outer)]
        self._loops = [*self._inner, *reduced]
        """The axes that a team may share."""
        self._branching = set() if processor.in_vectors else timing.branching_loops(found)
        nbytes = costs.traffic(program, found)
        busiest = program.operands[max(nbytes, key=nbytes.__getitem__)]
        self._width = min(VECTOR_BYTES // busiest.dtype.itemsize, 2 * TILE)
        self._points = math.prod([axis.data.size for axis in outer])

    def candidates(self) -> Iterator[Schedule]:
        lanes = sorted([*reversed(self._outer)], key=self._scatter)[:2]
        if not self._loops:
            lanes = lanes[:1] if lanes and not self._scatter(lanes[0]) else lanes
        scatters = [min(map(self._scatter, x), default=math.inf) for x in (self._loops, lanes)]
        along_first = self._loops and scatters[0] <= scatters[1]
        if along_first:
            yield from self._along()
        for lane in lanes:
            yield from self._across(lane)
        if self._loops and not along_first:
            yield from self._along()
        yield Schedule(self._program, tuple(self._outer), self._processor.group)

    def _scatter(self, axis: Term) -> int:
        """How many accesses would be far apart in work-items that are neighbours along an axis."""
        slopes = [indices.slope(index, axis) for index in self._indices]
        return sum([each is None or abs(each) > TILE for each in slopes])

    def _sharing(self, axes: Sequence[Term]) -> Term | None:
        """Of these, the axis along which a tile would share the most loads."""
        long = [axis for axis in axes[::-1] if axis.data.size > SHORT_AXIS]
        return max(long, key=lambda a: sum([a not in i.free for i in self._indices]), default=None)

    def _along(self) -> Iterator[Schedule]:
        length = max([axis.data.size for axis in self._loops])
        if self._processor.in_vectors:
            yield from self._along_in_runs(length, 1)
        if (run := math.gcd(self._width, length)) > 1 or not self._processor.in_vectors:
            yield from self._along_in_runs(length, run)

    def _along_in_runs(self, length: int, run: int) -> Iterator[Schedule]:
        processor = self._processor
        run = run if run <= self._room else 1
        program, most = self._in_runs(run), _power_of_two_below(length // run)
        shared = self._sharing(self._outer)
        is_reused = any(shared not in i.free and i.free & {*self._loops} for i in self._indices)
        for tile in (1, TILE) if shared and is_reused and run * TILE <= self._room else (1,):
            tiled, outer = _tiled(program, self._outer, shared, tile)
            teams = [processor.group]
            if not processor.in_vectors:
                filling = next_power_of_two(ceil_div(processor.items * tile, self._points))
                wide = min(max(filling, processor.lanes), processor.group, most)
                more = min(4 * wide, processor.group)  # These share out better among the units.
                is_short = most < 4 * processor.lanes
                teams = [wide // 4, wide] if is_short else sorted({wide, more})
            yield from [Schedule(tiled, outer, processor.group, n) for n in teams if 1 < n <= most]

    def _tiles(self, size: int) -> list[tuple[int, int, int]]:
        """Each has the tile along the lanes' axis, its spacing, and the tile along another axis."""
        lanes, width = self._processor.lanes, math.gcd(self._width, size)
        if self._processor.in_vectors:
            shapes = (TILE, 1), (2, 1), (1, TILE), (1, 1), (2, TILE), (1, lanes), (1, 2), (2, 2)
            return [(count, lanes, rows) for count, rows in shapes]
        tiles = [(width, 1, 1), (1, 1, TILE), (width, 1, TILE), (TILE, lanes, 1), (1, 1, 1)]
        return [*dict.fromkeys([*tiles, (width, 1, 2), (1, 1, 2 * TILE)])]

    def _across(self, lane: Term) -> Iterator[Schedule]:
        processor, size = self._processor, lane.data.size
        shared = self._sharing(others := [axis for axis in self._outer if axis is not lane])
        for count, spacing, rows in self._tiles(size):
            fits = count * rows <= self._room and count * spacing <= size - (spacing == 1)
            if not fits or (rows > 1 and not (shared and shared.data.size > rows)):
                continue
            has_room = count * rows * self._width <= self._room
            has_rows = self._scatter(lane) or not processor.in_vectors
            run = self._width if has_room and has_rows else 1
            program, outer = _tiled(self._in_runs(run), [*others, lane], lane, count, spacing)
            program, outer = _tiled(program, outer, shared, rows)
            yield (schedule := Schedule(program, outer, processor.group, spacing=spacing))
            if processor.in_vectors and run > 1 and count * rows == 1:
                wide = self._in_runs(processor.lanes)
                if processor.lanes <= self._room and wide != self._program:
                    yield Schedule(wide, outer, processor.group, spacing=spacing)
            if self._loops and not processor.in_vectors and spacing == 1:
                length = max([axis.data.size for axis in self._loops]) // run
                filling = next_power_of_two(ceil_div(processor.items, schedule.teams))
                team = min(filling, processor.group // 8, _power_of_two_below(length // 2))
                if team > 1:
                    yield schedule._replace(team=team, apart=processor.group // team)

    def _in_runs(self, run: int) -> LoopProgram:
        """Each loop that has neighbours in memory, or that branches, takes several elements in an
        iteration."""
        program = self._program
        if run == 1:
            return program

        def suits(axis: Term) -> bool:
            slopes = [indices.slope(index, axis) or math.inf for index in self._indices]
            is_wanted = min(map(abs, slopes)) <= TILE or axis in self._branching
            return axis.data.size % run == 0 and axis.data.size > run and is_wanted

        def unroll(term: Term) -> Term:
            if loops_in([term]) and suits(axis := term.data.axes[-1]):
                return reductions.unrolled(term, axis, run)
            return term

        if loops_in(terms.walk(program.roots)):
            program = program.changed(unroll)
        for axis in filter(suits, dict.fromkeys(self._inner)):
            program = program.tiled(axis, run)[0]
        return program


def _last_loop(store: Store, outer: Sequence[Term]) -> list[Term]:
    """The innermost of a store's own loops, if that is one of its last two axes."""
    return [axis for axis in store.axes[-2:] if axis not in outer][-1:]


def _power_of_two_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def _tiled(
    program: LoopProgram, outer: Sequence[Term], axis: Term | None, count: int, spacing: int = 1
) -> tuple[LoopProgram, tuple[Term, ...]]:
    """The program and its outer axes, with a tile along one of those."""
    if axis is None:
        return program, tuple(outer)
    program, new = program.tiled(axis, count, spacing)
    assert new is not None
    return program, tuple([new if each is axis else each for each in outer])


def name(schedules: Sequence[Schedule]) -> str:
    """What ``explain`` and ``profile`` call the kernel."""
    last = schedules[-1]
    is_in_parts = any(
        each.data.joins for each in terms.walk(last.program.roots) if each.op == "reduce"
    )
    main = schedules[0] if is_in_parts else last
    kind = "along" if main.team > 1 and main.apart == 1 else "across"
    return f"loops {kind}" + (", in parts" if is_in_parts else ", transposed") * (
        len(schedules) > 1
    )
