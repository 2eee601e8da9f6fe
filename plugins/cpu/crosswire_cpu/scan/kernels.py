"""The code for running sums and products. An item is a row or a band, or a segment of one."""

from functools import partial

from crosswire_cpu.common.accumulators import accumulator
from crosswire_cpu.common.code import Variable
from crosswire_cpu.common.loops import Offsets
from crosswire_cpu.common.operations import cast
from crosswire_cpu.common.values import Value, minimum, where
from crosswire_cpu.fused.form import Form
from crosswire_cpu.fused.rowcode import BLOCK
from crosswire_cpu.fused.writer import Writer


class _Scan(Writer):
    """Each row's total so far is carried in memory from one block of steps to the next."""

    def __init__(self, name: str, form: Form) -> None:
        super().__init__(name, form)
        self._running = accumulator(self.code, self.program, 1)
        (total,) = self._running.total
        self._carries = self.pointer(total) if form.split else self.workspace(total)
        self.width, self._length = self.word(), self.word()

    def write(self) -> None:
        code, count, length = self.code, self.along.shape[0], self._length
        with code.loop(self.start, self.stop) as item:
            unit, first = item, code.number(0)
            if self.form.split:
                segments = (count - 1) // length + 1
                unit, first = item // segments, item % segments * length
            self.segment(unit, first, minimum(first + length, count))

    def segment(self, unit: Value, first: Value, last: Value) -> None:
        raise NotImplementedError

    def block(
        self,
        offsets: Offsets,
        top: Value,
        bottom: Value,
        column: Value,
        lanes: int,
        count: Value | None,
    ) -> None:
        running, saved = self._running, self._carries + column
        (start,) = running.start(running.total, lanes)
        carry = Variable(where(top == 0, start, saved.load(lanes)))
        with self.code.loop(top, bottom) as index:
            place = self.place(self.across, self.along.moved(offsets, index), column, lanes, count)
            x = place.read(0).splat(lanes)
            x = x if start.dtype.kind == "f" else cast(x, start.dtype)
            (carry.value,) = running.join((carry.value,), (x,))
            place.store({1: 1}, {1: cast(carry.value, running.step.dtype)})
        saved.store(carry.value)


class Rows(_Scan):
    """One row at a time, without vectors."""

    def segment(self, unit: Value, first: Value, last: Value) -> None:
        self.block(self.across.at(unit, self.origin), first, last, self.code.number(0), 1, None)


class Bands(_Scan):
    """The lanes lie across neighbouring rows."""

    def segment(self, unit: Value, first: Value, last: Value) -> None:
        offsets, columns = self.band(unit, self.width)
        with self.code.loop(first, last, BLOCK) as top:
            block = partial(self.block, offsets, top, minimum(top + BLOCK, last))
            self.sweep(self.code.number(0), columns, self.lanes, 1, block)
