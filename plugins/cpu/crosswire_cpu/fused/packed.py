"""Kernels for very short rows that lie one after another: a vector holds many whole rows."""

from collections.abc import Sequence
from dataclasses import replace

from crosswire.plugin import Program
from crosswire.plugin.layout import Loops, next_power_of_two
from crosswire_cpu.common.accumulators import accumulator
from crosswire_cpu.common.loops import Offsets, flattened
from crosswire_cpu.common.operations import Values, evaluate, spread
from crosswire_cpu.common.values import Value
from crosswire_cpu.device.launch import Argument, Stage
from crosswire_cpu.fused.costs import element_ns
from crosswire_cpu.fused.form import Form, constant_operands
from crosswire_cpu.fused.writer import Place, Writer

LONGEST_ROW = 8
"""The length is compiled in. Past this, shuffles cost as much as a vector for each row."""
FEWEST_ROWS, MOST_ELEMENTS = 8, 128
"""What is worth a vector, and the most that one holds."""


def stage(program: Program, args: Sequence[Argument], across: Loops, along: Loops) -> Stage | None:
    """The stage that runs a program on such rows, or None if they are not such."""
    length = along.size
    if length > LONGEST_ROW or len(along.shape) > 1 or across.shape[-1] < FEWEST_ROWS:
        return None
    steps = [(a[-1], b[0]) for a, b in zip(across.strides, along.strides, strict=True)]
    if not {(length, 1), (1, 0), (0, 1), (0, 0)}.issuperset(steps):
        return None
    strides = tuple([step for step, _ in steps])
    form = Form(program, len(across.shape), 1, strides, constant_operands(along), details=(length,))
    cost = length * element_ns(form, Loops(across.shape[-1:], ((1,),)))
    args = [*args, *flattened(across), *flattened(along)]
    return Stage(Packed.function(form), args, across.size, cost, multiple=64)


class Packed(Writer):
    """Values that vary along a row have a lane for each element; the others, one for each row."""

    def write(self) -> None:
        with self.across.runs(self.start, self.stop, self.origin) as run:
            self.sweep(
                run.first,
                run.last,
                min(self.lanes, MOST_ELEMENTS // next_power_of_two(self.form.details[0])),
                1,
                lambda index, lanes, count: self._rows(run.offsets, index, lanes, count),
            )

    def _rows(self, offsets: Offsets, index: Value, lanes: int, count: Value | None) -> None:
        (length,) = self.form.details
        rows = _Rows(self.place(self.across, offsets, index, lanes, count), length)
        values: Values = {}
        for walk in self.plan.walks:
            values = evaluate(self.code, self.program, walk.targets, values, rows)
            whole = {number: spread(values[number], lanes * length) for number in walk.targets}
            rows.elements.store(walk.outputs, whole)
            for number in walk.reductions:
                reduction = accumulator(self.code, self.program, number)
                positions = self.code.counting(length).shuffle(rows.columns)
                state = reduction.of(whole[reduction.step.args[0]], positions)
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
        if form.strides[operand]:
            return self.elements.read(operand)
        return self._first.read(operand).shuffle(self.columns)
