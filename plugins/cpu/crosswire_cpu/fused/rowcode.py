"""Kernels for programs with reductions, whose lanes lie along a row or across many rows.

An item is a band of neighbouring rows, or one segment of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from operator import and_, mul
from typing import NamedTuple

from crosswire.plugin import DType, dtypes
from crosswire.plugin.dtypes import int64
from crosswire_cpu.common.accumulators import Accumulator, State, accumulator
from crosswire_cpu.common.code import Variable
from crosswire_cpu.common.loops import Offsets, Run
from crosswire_cpu.common.operations import Values
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, maximum, minimum, where
from crosswire_cpu.fused.form import MOST_GATHERED, Form
from crosswire_cpu.fused.walks import Walk, frontier
from crosswire_cpu.fused.writer import Distances, Place, Writer

FIELDS = 2
"""The most values in one reduction's state."""
BLOCK = 8
"""Steps along a row that are joined in registers, and in their own dtype, before a total takes
them. Across rows, each is a stream for the prefetcher."""
CLEARING = -1
"""The phase before the walks of split rows that may end early."""


class _Running:
    """A state that a loop adds to."""

    def __init__(self, state: State) -> None:
        self._fields = [Variable(field) for field in state]

    @property
    def state(self) -> State:
        return tuple(field.value for field in self._fields)

    def add(self, reduction: Accumulator, later: State) -> None:
        for field, value in zip(self._fields, reduction.join(self.state, later), strict=True):
            field.value = value


class _Rows(Writer):
    """The order of walks, segments and stages, and all that is computed once for a row.

    The workspace has the slots of kept values, then the saved results, then the totals. Where rows
    are split, a stage runs one walk, its ``phase``, and the totals lie in a scratch array. A last
    phase makes the rows' own outputs.
    """

    offsets: Offsets
    rows: Value
    """Where the present band starts, and how many rows it has."""

    def __init__(self, name: str, form: Form) -> None:
        super().__init__(name, form)
        numbers = [number for walk in self.plan.walks for number in walk.reductions]
        self.reductions = {n: accumulator(self.code, self.program, n) for n in numbers}
        self.count = reduce(mul, self.along.shape)
        self.width, self._pitch, self._slot_length = self.word(), self.word(), self.word()
        self._slots = self.workspace(int64)
        self._saved = self._slots + self._slot_length * self.plan.slots
        self._totals = self._saved + self._pitch * self.plan.settled
        self._saved_values: list[int] = []
        self._segments = self.segment = self.code.number(0)

    def write(self) -> None:
        code, split, walks = self.code, self.form.split, self.plan.walks
        if split:
            scratch, self._segments, length = self.pointer(int64), self.word(), self.word()
            phase, pieces, first_band, abreast = (self.word() for _ in range(4))
        with code.loop(self.start, self.stop) as item, code.block() as skip:
            band, first, last = item, code.number(0), self.count
            if split:
                band = first_band + item // (pieces * abreast) * abreast + item % abreast
                self.segment = item // abreast % pieces
                first = self.segment * length
                last = minimum(first + length, self.count)
                self._totals = scratch + band * self._segments * self._totals_length()
            self.offsets, self.rows = self.band(band, self.width)
            if split and (early := [walk for walk in walks if walk.ends_early]):
                with code.when(phase == CLEARING), code.loop(0, self.rows) as row:
                    for walk in early:
                        self.decided(walk, row).store(code.number(0))
                skip(phase == CLEARING)
            ended: list[int] = []
            for number, walk in enumerate(walks):
                self._settle(ended, walk.settled, {})
                with code.when(phase == number) if split else nullcontext():
                    self.walk(walk, first, last)
                ended = walk.reductions
                if split and ended:
                    skip(phase == number)
            skip(self.segment != 0)
            self._settle(ended, [], self.plan.row_outputs)

    def walk(self, walk: Walk, first: Value, last: Value) -> None:
        """Walk the band from one position to another, and leave its totals in memory."""
        raise NotImplementedError

    def totals(self, number: int, segment: Value, row: Value) -> list[Pointer]:
        """Where the state of a reduction over one segment lies."""
        own = self._totals + segment * self._totals_length()
        kinds = enumerate(
            self.reductions[number].total, FIELDS * list(self.reductions).index(number)
        )
        return [(own + self._pitch * place).view(dtype) + row for place, dtype in kinds]

    def decided(self, walk: Walk, row: Value) -> Pointer:
        """A word that one segment sets, so that those which start later need not walk the row.

        It is in the first segment's totals, in the field that only a search would use.
        """
        (first,) = self.totals(walk.reductions[0], self.code.number(0), self.code.number(0))
        return first.view(int64) + self._pitch + row

    def streams_of(self, walk: Walk) -> list[int]:
        """Those of the streams that a walk reads or writes."""
        needed = self.program.needed(walk.targets, [*walk.settled, *walk.loads])
        read = [number for number in needed if number < len(self.program.inputs)]
        return [operand for operand in self.streams if operand in read or operand in walk.outputs]

    def known(self, walk: Walk, place: Place, row: Value) -> Values:
        """What a walk uses that is the same along a row."""
        settled = {n: self._saved_at(n, row).load(place.lanes) for n in walk.settled}
        return place.hoisted(walk.targets, settled, walk.loads)

    def visit(self, walk: Walk, known: Values, place: Place, slot_offset: Value) -> Values:
        """Compute a walk's values at one place, and store what it stores."""

        def slot(number: int, index: int) -> Pointer:
            return self._typed(self._slots + self._slot_length * index, number) + slot_offset

        loaded = {n: slot(n, index).load(place.lanes) for n, index in walk.loads.items()}
        values = place.evaluate(walk.targets, known | loaded)
        for number, index in walk.keeps.items():
            slot(number, index).store(values[number].splat(place.lanes))
        place.store(walk.outputs, values)
        return values

    def _settle(self, ended: list[int], wanted: list[int], outputs: dict[int, int]) -> None:
        """Turn totals into results, and save or store what is made of them, many rows at once."""
        targets = [*wanted, *outputs.values()]
        earlier = frontier(self.program, targets, {*self._saved_values, *ended}) - {*ended}
        saving = [] if outputs else sorted({*ended, *wanted} - earlier)
        self._saved_values += saving
        lanes = min(self.lanes, MOST_GATHERED)

        def vector(row: Value, lanes: int, count: Value | None) -> None:
            place = self.place(self.across, self.offsets, row, lanes, count, self.form.between_rows)
            known = {n: self._saved_at(n, row).load(lanes) for n in earlier}
            known |= {n: self._result(n, row, lanes) for n in ended}
            values = place.evaluate(targets, known)
            for number in saving:
                self._saved_at(number, row).store(values[number])
            place.store(outputs, values)

        if outputs:
            self.sweep(self.code.number(0), self.rows, lanes, 1, vector)
        elif saving:
            with self.code.loop(0, self.rows, lanes) as row:
                vector(row, lanes, self.rows - row)

    def _result(self, number: int, row: Value, lanes: int) -> Value:
        reduction = self.reductions[number]

        def total(segment: Value) -> State:
            return tuple(field.load(lanes) for field in self.totals(number, segment, row))

        running = _Running(total(self.code.number(0)))
        if self.form.split:
            with self.code.loop(1, self._segments) as segment:
                running.add(reduction, total(segment))
        return reduction.result(running.state, self.count)

    def _totals_length(self) -> Value:
        return self._pitch * (FIELDS * len(self.reductions))

    def _saved_at(self, number: int, row: Value) -> Pointer:
        return (
            self._typed(self._saved + self._pitch * self._saved_values.index(number), number) + row
        )

    def _typed(self, pointer: Pointer, number: int) -> Pointer:
        return pointer.view(dtypes.widened(self.program.dtypes[number]))


class Along(_Rows):
    """The lanes lie along one row. A walk takes each row in turn, so none waits for its result."""

    def __init__(self, name: str, form: Form) -> None:
        super().__init__(name, form)
        self._ahead = self.ahead()

    def walk(self, walk: Walk, first: Value, last: Value) -> None:
        ahead = self._distances(walk)
        with self.code.loop(0, self.rows) as row:
            self._walk_row(walk, ahead, row, first, last)

    def _distances(self, walk: Walk) -> Distances:
        inputs, walks = len(self.program.inputs), self.plan.walks
        if walk is walks[0] or not self.form.cached:
            return {operand: self._ahead[operand] for operand in self.streams_of(walk)}
        if walk is not walks[1]:
            return {}
        # Memory would idle in a walk over cached rows. It fetches the next band of the inputs, and
        # this band of the outputs that are still to be written.
        unwritten = [operand for operand in self.streams if operand not in walk.outputs]
        return {
            operand: self.across.strides[operand][-1] * (self.width if operand < inputs else 0)
            for operand in unwritten
        }

    def _walk_row(
        self, walk: Walk, ahead: Distances, row: Value, first: Value, last: Value
    ) -> None:
        offsets = self.across.moved(self.offsets, row)
        known = self.known(walk, self.point(offsets), row)
        reductions = {number: self.reductions[number] for number in walk.reductions}
        totals = {n: _Running(r.start(self._held(r), self.lanes)) for n, r in reductions.items()}
        shares_end = walk.ends_early and self.form.split

        def saturated() -> Value:
            return reduce(and_, [r.saturated(totals[n].state) for n, r in reductions.items()])

        def vector(index: Value, lanes: int, count: Value | None) -> None:
            place = self.place(self.along, run.offsets, index, lanes, count)
            position = run.position + index
            place.prefetch(ahead)
            values = self.visit(walk, known, place, row * self.count + position)
            for number, reduction in reductions.items():
                positions = self.code.counting(lanes, reduction.position_dtype) + position
                part = reduction.of(values[reduction.argument].splat(lanes), positions, place.mask)
                parts[number].add(reduction, reduction.narrowed(part, self.lanes))
            if walk.ends_early and count is None:
                leave(saturated())

        with self.code.block() as leave:
            if shares_end:
                leave(self.decided(walk, row).load() != 0)
            with (
                self.along.runs(first, last, offsets) as run,
                self._stretches(run, totals) as (begin, end, parts),
            ):
                self.sweep(begin, end, self.lanes, 1 if self.form.short else self.unroll, vector)
        if shares_end:
            with self.code.when(saturated()):
                self.decided(walk, row).store(self.code.number(1))
        for number, reduction in reductions.items():
            total = reduction.collapsed(totals[number].state)
            _store(self.totals(number, self.segment, row), total)

    def _held(self, reduction: Accumulator) -> tuple[DType, ...]:
        """The dtypes of a row's total while it is in registers."""
        return reduction.part if self.form.short else reduction.total

    @contextmanager
    def _stretches(
        self, run: Run, totals: dict[int, _Running]
    ) -> Iterator[tuple[Value, Value, dict[int, _Running]]]:
        """A loop that gives the ends of each stretch of a run, and the states to add it to.

        A total that is wider than its values takes them a stretch at a time, as widening each
        vector would leave too few loads in flight.
        """
        wider = {
            n: r for n, r in self.reductions.items() if n in totals and self._held(r) != r.part
        }
        if not wider:
            yield run.first, run.last, totals
            return
        vectors = BLOCK * self.unroll
        with self.code.loop(run.first, run.last, vectors * self.lanes) as begin:
            parts = {n: _Running(r.start(r.part, self.lanes)) for n, r in wider.items()}
            yield begin, minimum(begin + vectors * self.lanes, run.last), totals | parts
            for number, part in parts.items():
                totals[number].add(wider[number], part.state)


class _Lead(NamedTuple):
    """How far ahead to prefetch: down the same band, or from ``turn`` on, into a later one."""

    turn: Value
    within: Value
    beyond: Value

    def at(self, index: Value) -> Value:
        return where(index < self.turn, self.within, self.beyond)


class Across(_Rows):
    """The lanes lie across the band, whose totals stay in the cache."""

    def __init__(self, name: str, form: Form) -> None:
        super().__init__(name, form)
        self._leads = {o: self._lead(o) for o in self.streams}

    def _lead(self, operand: int) -> _Lead:
        """A block is read down its columns, which the processor's prefetcher does not foresee."""
        length, side = self.along.shape[-1], self.across.shape[-1]
        *outer_along, step = self.along.strides[operand]
        *outer_across, between = self.across.strides[operand]
        onward = self.width * between
        if outer_along:
            onward = outer_along[-1]
        elif outer_across:
            onward = where(self.width < side, onward, outer_across[-1])
        lines = maximum(self.near(operand) // minimum(self.width, side), BLOCK)
        rounds, lines = maximum(lines // length, 1), minimum(lines, length)
        return _Lead(length - lines, lines * step, rounds * onward + (lines - length) * step)

    def walk(self, walk: Walk, first: Value, last: Value) -> None:
        code = self.code
        with code.loop(0, self.rows, self.lanes) as row:
            for number in walk.reductions:
                reduction = self.reductions[number]
                start = reduction.start(reduction.total, self.lanes)
                _store(self.totals(number, self.segment, row), start)
        with (
            self.along.runs(first, last, self.offsets) as run,
            code.loop(run.first, run.last, BLOCK) as top,
        ):
            block = partial(
                self._block, walk, run._replace(first=top, last=minimum(top + BLOCK, run.last))
            )
            self.sweep(code.number(0), self.rows, self.lanes, self.unroll, block)

    def _block(self, walk: Walk, run: Run, row: Value, lanes: int, count: Value | None) -> None:
        def place(offsets: Offsets) -> Place:
            return self.place(self.across, offsets, row, lanes, count)

        known = self.known(walk, place(self.offsets), row)
        reductions = {number: self.reductions[number] for number in walk.reductions}
        streams = self.streams_of(walk)
        parts = {n: _Running(r.start(r.part, lanes)) for n, r in reductions.items()}
        with self.code.loop(run.first, run.last) as index:
            position, here = run.position + index, place(self.along.moved(run.offsets, index))
            values = self.visit(walk, known, here, position * self.width + row)
            here.prefetch({operand: self._leads[operand].at(index) for operand in streams})
            for number, reduction in reductions.items():
                part = reduction.of(values[reduction.argument].splat(lanes), position)
                parts[number].add(reduction, part)
        for number, reduction in reductions.items():
            fields = self.totals(number, self.segment, row)
            total = tuple(field.load(lanes) for field in fields)
            _store(fields, reduction.join(total, parts[number].state))


def _store(fields: list[Pointer], state: State) -> None:
    for field, value in zip(fields, state, strict=True):
        field.store(value)
