"""The code for running sums and products. An item is a row or a band, or a segment of one."""

from functools import partial

import numpy as np

from crosswire.plugin.dtypes import int64
from crosswire_cpu.common import scaled
from crosswire_cpu.common.accumulators import Accumulator, Product, State, accumulator
from crosswire_cpu.common.code import Variable
from crosswire_cpu.common.loops import Offsets
from crosswire_cpu.common.operations import cast
from crosswire_cpu.common.values import Value, minimum, where
from crosswire_cpu.device import target
from crosswire_cpu.fused.form import Form
from crosswire_cpu.fused.rowcode import BLOCK
from crosswire_cpu.fused.writer import Writer

MANTISSA_RANGE = 2.0**500
"""A mantissa within this factor of 1 is left as it is."""


class _Carry:
    """A row's total so far, in registers."""

    def __init__(self, running: Accumulator, state: State) -> None:
        self.running, self.fields = running, [Variable(field) for field in state]

    def add(self, x: Value) -> Value:
        """Take one more element, and give the running result."""
        (total,) = self.fields
        x = x if total.value.dtype.kind == "f" else cast(x, total.value.dtype)
        (total.value,) = self.running.join((total.value,), (x,))
        return total.value


class _ProductCarry(_Carry):
    """It normalises only when it must, as each element waits for the one before."""

    def __init__(self, running: Accumulator, state: State) -> None:
        super().__init__(running, state)
        self._powers = [Variable(power) for power in scaled.powers(state[1], state[0].dtype)]

    def add(self, x: Value) -> Value:
        code, (mantissa, exponent) = self.running.code, self.fields
        before = mantissa.value
        x = x.to(before.dtype)
        mantissa.value = before * x
        size = abs(mantissa.value)
        strays = (size < 1 / MANTISSA_RANGE) | (size > MANTISSA_RANGE)
        # A zero or an infinity stays one, whatever its exponent.
        with code.when(strays.any()), code.when((strays & _is_ordinary(before)).any()):
            mantissa.value, exponent.value = self.running.join(
                (before, exponent.value), scaled.split(x)
            )
            for power, value in zip(
                self._powers, scaled.powers(exponent.value, x.dtype), strict=True
            ):
                power.value = value
        return mantissa.value * self._powers[0].value * self._powers[1].value


def _is_ordinary(x: Value) -> Value:
    return (x != 0) & (abs(x) < np.inf)


class _Scan(Writer):
    """Each row's total so far is carried in memory from one block of steps to the next."""

    def __init__(self, name: str, form: Form) -> None:
        super().__init__(name, form)
        self._running = accumulator(self.code, self.program, 1)
        self._carries = self.pointer(int64) if form.split else self.workspace(int64)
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
        running, pitch = self._running, self.width + target.VECTOR_BYTES
        saved = [(self._carries + pitch * k).view(d) + column for k, d in enumerate(running.total)]
        starts = zip(running.start(running.total, lanes), saved, strict=True)
        state = tuple([where(top == 0, start, field.load(lanes)) for start, field in starts])
        carry = (_ProductCarry if isinstance(running, Product) else _Carry)(running, state)
        with self.code.loop(top, bottom) as index:
            place = self.place(self.across, self.along.moved(offsets, index), column, lanes, count)
            result = carry.add(place.read(0).splat(lanes))
            place.store({1: 1}, {1: cast(result, running.step.dtype)})
        for field, variable in zip(saved, carry.fields, strict=True):
            field.store(variable.value)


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
