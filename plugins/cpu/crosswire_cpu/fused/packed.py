"""Kernels for very short rows: many are taken at once, and go through all walks in registers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from crosswire.plugin import Program
from crosswire.plugin.layout import Loops, next_power_of_two
from crosswire_cpu.common.accumulators import accumulator
from crosswire_cpu.common.loops import Offsets, flattened
from crosswire_cpu.common.operations import Values, evaluate, spread
from crosswire_cpu.common.values import Value, joined
from crosswire_cpu.device.launch import Argument, Stage
from crosswire_cpu.fused.costs import element_ns, row_ns
from crosswire_cpu.fused.form import UNROLL, Form, constant_operands
from crosswire_cpu.fused.writer import Place, Writer

LONGEST_ROW = 8
"""The length is compiled in. Past this, shuffles cost as much as a vector for each row."""
FEWEST_ROWS = 8
"""What is worth a vector."""
MOST_ELEMENTS = 128
"""In the rows of one vector, as they must stay in registers."""
FEW_COLUMNS = 4
MOST_INSTRUCTIONS = 384
"""For a vector of rows, whose code is written out for each column."""
CHUNK_ROWS = 64
"""Chunks start at multiples of this, which is whole vectors."""


def stage(program: Program, args: Sequence[Argument], across: Loops, along: Loops) -> Stage | None:
    """The stage that runs a program on such rows, or None if they are not such."""
    length = along.size
    if length > LONGEST_ROW or len(along.shape) > 1 or across.shape[-1] < FEWEST_ROWS:
        return None
    steps = [(a[-1], b[0]) for a, b in zip(across.strides, along.strides, strict=True)]
    strides, constant = tuple([step for step, _ in steps]), constant_operands(along)
    form = Form(program, len(across.shape), 1, strides, constant, row_length=length)
    whole_rows, a_value_each, one_row, one_value = (length, 1), (1, 0), (0, 1), (0, 0)
    plain = whole_rows, a_value_each, one_row, one_value
    crossing = tuple([operand for operand, step in enumerate(steps) if step not in plain])
    writer: type[Writer] = Packed
    if crossing and program.reduces and {0, 1}.issuperset(strides):
        if length * form.schedule.instructions > MOST_INSTRUCTIONS:
            return None
        writer = Columns
    elif all(operand < len(program.inputs) and strides[operand] == 1 for operand in crossing):
        form = form._replace(crossing=crossing)
    else:
        return None
    cost = length * element_ns(form, Loops(across.shape[-1:], ((1,),))) + row_ns(form)
    args = [*args, *flattened(across), *flattened(along)]
    return Stage(writer.function(form), args, across.size, cost, multiple=CHUNK_ROWS)


class Columns(Writer):
    """For operands that all lie column by column: a lane has a row, and a column has a vector."""

    def write(self) -> None:
        # Each walk waits for the one before, and a few columns are too little to do meanwhile.
        waits = len(self.plan.walks) > 1 and self.form.row_length <= FEW_COLUMNS
        with self.across.runs(self.start, self.stop, self.origin) as run:
            self.sweep(
                run.first,
                run.last,
                self.lanes,
                UNROLL if waits else 1,
                partial(self._rows, run.offsets),
            )

    def _rows(self, offsets: Offsets, index: Value, lanes: int, count: Value | None) -> None:
        code, length = self.code, self.form.row_length
        starts = [self.along.moved(offsets, position) for position in range(length)]
        columns = [self.place(self.across, start, index, lanes, count) for start in starts]
        # The columns share the room in the cache that one stream would have.
        varying = [operand for operand in self.streams if not self.form.constant[operand]]
        ahead = {operand: self.near(operand) // LONGEST_ROW for operand in varying}
        for column in columns:
            column.prefetch(ahead)
        known: list[Values] = [{} for _ in columns]
        for walk in self.plan.walks:
            for column, values in zip(columns, known, strict=True):
                values |= column.evaluate(walk.targets, values)
                column.store(walk.outputs, values)
            for number in walk.reductions:
                reduction = accumulator(code, self.program, number)
                parts = [
                    reduction.of(values[reduction.argument].splat(lanes), code.number(position))
                    for position, values in enumerate(known)
                ]
                result = reduction.result(reduction.joined(parts), code.number(length))
                for values in known:
                    values[number] = result
        outputs = self.plan.row_outputs
        columns[0].store(outputs, columns[0].evaluate(outputs.values(), known[0]))


class Packed(Writer):
    """For outputs whose rows lie one after another: a vector holds many whole rows.

    Values that vary along a row have a lane for each element; the others, one for each row.
    """

    def write(self) -> None:
        lanes = min(self.plan.lanes, MOST_ELEMENTS // next_power_of_two(self.form.row_length))
        with self.across.runs(self.start, self.stop, self.origin) as run:
            self.sweep(run.first, run.last, lanes, 1, partial(self._rows, run.offsets))

    def _rows(self, offsets: Offsets, index: Value, lanes: int, count: Value | None) -> None:
        length = self.form.row_length
        rows = _Rows(self.place(self.across, offsets, index, lanes, count), length)
        values: Values = {}
        for walk in self.plan.walks:
            values = evaluate(self.code, self.program, walk.targets, values, rows)
            whole = {number: spread(values[number], lanes * length) for number in walk.targets}
            rows.elements.store(walk.outputs, whole)
            for number in walk.reductions:
                reduction = accumulator(self.code, self.program, number)
                positions = self.code.counting(length).shuffle(rows.columns)
                state = reduction.of(whole[reduction.argument], positions)
                state = reduction.grouped(state, length)
                values[number] = reduction.result(state, self.code.number(length))
        outputs = self.plan.row_outputs
        rows.starts.store(outputs, rows.starts.evaluate(outputs.values(), values))


class _Rows:
    """A vector's worth of whole rows."""

    def __init__(self, starts: Place, length: int) -> None:
        count = None if starts.count is None else starts.count * length
        self.starts, self.used = starts, starts.used
        self.elements = replace(
            starts, strides=[1] * len(starts.strides), lanes=starts.lanes * length, count=count
        )
        self.columns = list(range(length)) * starts.lanes
        self._first = replace(self.elements, lanes=length, count=None)

    def read(self, operand: int) -> Value:
        form = self.starts.writer.form
        if form.constant[operand]:
            return self.starts.read(operand)
        if operand in form.crossing:
            return self._interleaved(operand)
        if form.strides[operand]:
            return self.elements.read(operand)
        return self._first.read(operand).shuffle(self.columns)

    def _interleaved(self, operand: int) -> Value:
        """The rows of an input that lies column by column."""
        starts, length = self.starts, self._first.lanes
        along = starts.writer.along
        places = [replace(starts, offsets=along.moved(starts.offsets, k)) for k in range(length)]
        columns = [place.read(operand) for place in places]
        padding = columns[: next_power_of_two(length) - length]
        picks = [row + k * starts.lanes for row in range(starts.lanes) for k in range(length)]
        return joined(columns + padding).shuffle(picks)
