"""Kernels for very short rows that lie one after another: a vector holds many whole rows."""

from collections.abc import Sequence

from crosswire.plugin import Program
from crosswire.plugin.layout import Loops
from crosswire_cpu.accumulators import accumulator
from crosswire_cpu.launch import Argument, Stage
from crosswire_cpu.nest import Offsets, flattened
from crosswire_cpu.operations import Values, spread
from crosswire_cpu.programs import (
    MOST_GATHERED,
    Form,
    Place,
    Writer,
    constant_operands,
    element_ns,
)
from crosswire_cpu.values import Value

LONGEST_ROW = 8
"""The length is compiled in. Past this, shuffles cost as much as a vector for each row."""
FEWEST_ROWS = 8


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
                min(self.lanes, MOST_GATHERED),
                1,
                lambda index, lanes, count: self._rows(run.offsets, index, lanes, count),
            )

    def _rows(self, offsets: Offsets, index: Value, lanes: int, count: Value | None) -> None:
        (length,), form = self.form.details, self.form
        rows = self.place(self.across, offsets, index, lanes, count)
        mask = self.mask(None if count is None else count * length, lanes * length)
        elements = Place(self, rows.offsets, [1] * len(offsets), lanes * length, mask)
        columns = [lane % length for lane in range(lanes * length)]

        def read(operand: int) -> Value:
            if form.constant[operand] or form.strides[operand]:
                return (rows if form.constant[operand] else elements).read(operand)
            one_row = Place(self, rows.offsets, elements.strides, length, None)
            return one_row.read(operand).shuffle(columns)

        values: Values = {}
        for walk in self.plan.walks:
            values = self.evaluate(walk.targets, values, read)
            whole = {number: spread(values[number], lanes * length) for number in walk.targets}
            elements.store(walk.outputs, whole)
            for number in walk.reductions:
                reduction = accumulator(self.code, self.program, number)
                positions = self.code.counting(length).shuffle(columns)
                state = reduction.of(whole[reduction.step.args[0]], positions)
                values[number] = reduction.result(
                    reduction.grouped(state, length), self.code.number(length)
                )
        outputs = self.plan.row_outputs
        rows.store(outputs, self.evaluate(list(outputs.values()), values, read))
