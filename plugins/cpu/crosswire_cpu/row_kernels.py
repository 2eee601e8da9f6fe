"""Kernels for programs with reductions, whose lanes lie along a row or across many rows.

A unit is a row, or a band of rows side by side. An item is a unit, or a segment of one.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import and_, mul

from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import bool_, int64
from crosswire_cpu.accumulators import State, accumulator
from crosswire_cpu.code import Variable
from crosswire_cpu.nest import Offsets, Run
from crosswire_cpu.operations import Values
from crosswire_cpu.pointers import Pointer
from crosswire_cpu.programs import Form, Place, Writer
from crosswire_cpu.values import Value, minimum
from crosswire_cpu.walks import Walk

FIELDS = 2
"""The most values in one reduction's state."""
BLOCK = 8
"""Steps along the rows that a band takes in registers, each a stream for the prefetcher."""


class _Running:
    """A state that a loop adds to."""

    def __init__(self, state: State) -> None:
        self._fields = [Variable(field) for field in state]

    @property
    def state(self) -> State:
        return tuple(field.value for field in self._fields)

    @state.setter
    def state(self, state: State) -> None:
        for field, value in zip(self._fields, state, strict=True):
            field.value = value


class _Rows(Writer):
    """The order of walks, segments and stages, which both kinds of kernel share."""

    width: Value
    totals: Pointer

    def __init__(self, name: str, form: Form) -> None:
        super().__init__(name, form)
        numbers = [number for walk in self.plan.walks for number in walk.reductions]
        self.reductions = {n: accumulator(self.code, self.program, n) for n in numbers}
        self.count = reduce(mul, self.along.shape)
        self._slots = self.workspace(int64)
        self._slot_length = self.word()
        self.segments = self.segment = self.code.number(0)
        self.offsets = self.origin

    def write(self) -> None:
        code, split = self.code, self.form.split
        self.prepare()
        if split:
            scratch, self.segments, length = self.pointer(int64), self.word(), self.word()
            phase, pieces = self.word(), self.word()
        with code.loop(self.start, self.stop) as item, code.block() as skip:
            unit, first, last = item, code.number(0), self.count
            if split:
                unit, self.segment = item // pieces, item % pieces
                first = self.segment * length
                last = minimum(first + length, self.count)
                self.totals = scratch + unit * self.segments * self.totals_length()
            self.begin(unit)
            for number, walk in enumerate(self.plan.walks):
                if not split:
                    self.walk(walk, first, last)
                else:
                    with code.when(phase == number):
                        self.walk(walk, first, last)
                    if walk.reductions:
                        skip(phase == number)
                self.conclude(walk)
            skip(self.segment != 0)
            self.end()

    def prepare(self) -> None:
        """Set the ``width`` of a unit, and find room for its ``totals`` where it is not split."""
        raise NotImplementedError

    def begin(self, unit: Value) -> None:
        raise NotImplementedError

    def walk(self, walk: Walk, first: Value, last: Value) -> None:
        """Walk from one position to another, and leave the totals in memory."""
        raise NotImplementedError

    def conclude(self, walk: Walk) -> None:
        """Turn the totals into the reductions' results."""
        raise NotImplementedError

    def end(self) -> None:
        """Store the outputs that have one value for each row."""
        raise NotImplementedError

    def totals_length(self) -> Value:
        return self.width * (FIELDS * len(self.reductions))

    def fields(self, number: int, segment: Value, column: Value | int = 0) -> list[Pointer]:
        """Where a reduction's total over one segment lies."""
        own = self.totals + segment * self.totals_length()
        first = FIELDS * list(self.reductions).index(number)
        kinds = enumerate(self.reductions[number].total, first)
        return [(own + self.width * place).view(dtype) + column for place, dtype in kinds]

    def result(self, number: int, column: Value | int, lanes: int) -> Value:
        """A reduction's value, from the totals of all the segments."""
        reduction = self.reductions[number]

        def total(segment: Value) -> State:
            return tuple(field.load(lanes) for field in self.fields(number, segment, column))

        running = _Running(total(self.code.number(0)))
        if self.form.split:
            with self.code.loop(1, self.segments) as segment:
                running.state = reduction.join(running.state, total(segment))
        return reduction.result(running.state, self.count)

    def visit(self, walk: Walk, known: Values, place: Place, slot_offset: Value) -> Values:
        """Compute a walk's values at one place, and store what it stores."""

        def slot(number: int, index: int) -> Pointer:
            dtype = dtypes.widened(self.program.dtypes[number])
            return (self._slots + self._slot_length * index).view(dtype) + slot_offset

        loaded = {
            n: slot(n, index).load(place.lanes, place.mask) for n, index in walk.loads.items()
        }
        values = self.evaluate(walk.targets, known | loaded, place.read)
        for number, index in walk.keeps.items():
            slot(number, index).store(values[number].splat(place.lanes))
        place.store(walk.outputs, values)
        return values


class Along(_Rows):
    """The lanes lie along one row."""

    def prepare(self) -> None:
        self.width = self.code.number(1)
        self.totals = self.code.stack(FIELDS * len(self.reductions))

    def begin(self, unit: Value) -> None:
        self.offsets = self.across.at(unit, self.origin)
        self.known: Values = {}

    def walk(self, walk: Walk, first: Value, last: Value) -> None:
        known = self.hoisted(walk.targets, self.known, self.point(self.offsets), list(walk.loads))
        reductions = {number: self.reductions[number] for number in walk.reductions}
        totals = {n: _Running(r.start(r.total, self.lanes)) for n, r in reductions.items()}
        decisive = not (walk.outputs or walk.keeps) and all(
            r.step.dtype == bool_ and r.step.op in ("min", "max") for r in reductions.values()
        )

        def vector(
            leave: Callable[[Value], None], run: Run, index: Value, lanes: int, count: Value | None
        ) -> None:
            place = self.place(self.along, run.offsets, index, lanes, count)
            position = run.position + index
            values = self.visit(walk, known, place, position)
            if count is None and self.form.keeping and walk is self.plan.walks[1]:
                self._look_ahead(place, walk)
            for number, reduction in reductions.items():
                positions = self.code.counting(lanes, reduction.position_dtype) + position
                x = values[reduction.step.args[0]].splat(lanes)
                part = reduction.narrowed(reduction.of(x, positions, place.mask), self.lanes)
                totals[number].state = reduction.join(totals[number].state, part)
            if decisive and count is None:
                leave(
                    reduce(
                        and_,
                        [
                            (totals[n].state[0] == (r.step.op == "max")).any()
                            for n, r in reductions.items()
                        ],
                    )
                )

        with self.code.block() as leave, self.along.runs(first, last, self.offsets) as run:
            self.sweep(run.first, run.last, self.lanes, self.unroll, partial(vector, leave, run))
        for number, reduction in reductions.items():
            _store(self.fields(number, self.segment), reduction.collapsed(totals[number].state))

    def _look_ahead(self, place: Place, walk: Walk) -> None:
        """Memory would idle in a walk over a cached row, so it fetches what comes next."""
        for operand in range(len(self.pointers)):
            if self.form.strides[operand] == 1 and operand not in walk.outputs:
                is_input = operand < len(self.program.inputs)
                place.prefetch(operand, self.across.strides[operand][-1] if is_input else 0)

    def conclude(self, walk: Walk) -> None:
        self.known |= {number: self.result(number, 0, 1) for number in walk.reductions}

    def end(self) -> None:
        outputs, place = self.plan.row_outputs, self.point(self.offsets)
        place.store(outputs, self.evaluate(list(outputs.values()), self.known, place.read))


class Across(_Rows):
    """The lanes lie across a band of rows, whose totals and results stay in the cache."""

    def prepare(self) -> None:
        self.width = self.word()
        self.totals, self._results = self.workspace(int64), self.workspace(int64)

    def begin(self, unit: Value) -> None:
        self.offsets, self.columns = self.band(unit, self.width)
        self.concluded: list[int] = []

    def walk(self, walk: Walk, first: Value, last: Value) -> None:
        code = self.code
        with code.loop(0, self.columns, self.lanes) as column:
            for number in walk.reductions:
                reduction = self.reductions[number]
                start = reduction.start(reduction.total, self.lanes)
                _store(self.fields(number, self.segment, column), start)
        with (
            self.along.runs(first, last, self.offsets) as run,
            code.loop(run.first, run.last, BLOCK) as top,
        ):
            block = run._replace(first=top, last=minimum(top + BLOCK, run.last))
            self.sweep(
                code.number(0),
                self.columns,
                self.lanes,
                self.unroll,
                partial(self._block, walk, block),
            )

    def _block(self, walk: Walk, run: Run, column: Value, lanes: int, count: Value | None) -> None:
        def place(offsets: Offsets) -> Place:
            return self.place(self.across, offsets, column, lanes, count)

        known = self._known(column, lanes)
        known = self.hoisted(walk.targets, known, place(self.offsets), list(walk.loads))
        reductions = {number: self.reductions[number] for number in walk.reductions}
        parts = {n: _Running(r.start(r.part, lanes)) for n, r in reductions.items()}
        with self.code.loop(run.first, run.last) as index:
            position, here = run.position + index, place(self.along.moved(run.offsets, index))
            values = self.visit(walk, known, here, position * self.width + column)
            for number, reduction in reductions.items():
                part = reduction.of(values[reduction.step.args[0]].splat(lanes), position)
                parts[number].state = reduction.join(parts[number].state, part)
        for number, reduction in reductions.items():
            fields = self.fields(number, self.segment, column)
            total = tuple(field.load(lanes) for field in fields)
            _store(fields, reduction.join(total, parts[number].state))

    def conclude(self, walk: Walk) -> None:
        with self.code.loop(0, self.columns, self.lanes) as column:
            for number in walk.reductions:
                self._place_of(number, column).store(self.result(number, column, self.lanes))
        self.concluded += walk.reductions

    def end(self) -> None:
        outputs = self.plan.row_outputs

        def vector(column: Value, lanes: int, count: Value | None) -> None:
            place = self.place(self.across, self.offsets, column, lanes, count)
            known = self._known(column, lanes)
            place.store(outputs, self.evaluate(list(outputs.values()), known, place.read))

        self.sweep(self.code.number(0), self.columns, self.lanes, 1, vector)

    def _known(self, column: Value, lanes: int) -> Values:
        return {number: self._place_of(number, column).load(lanes) for number in self.concluded}

    def _place_of(self, number: int, column: Value) -> Pointer:
        own = self._results + self.width * list(self.reductions).index(number)
        return own.view(dtypes.widened(self.program.dtypes[number])) + column


def _store(fields: list[Pointer], state: State) -> None:
    for field, value in zip(fields, state, strict=True):
        field.store(value)
