"""The core's eigensolvers as machine code. A kernel's words: batch, n, the input, the outputs."""

from typing import Any

import numpy as np

from crosswire.kernels.eigh import cores
from crosswire.kernels.eigh.writer import greater, lesser
from crosswire.plugin import DType, dtypes
from crosswire.plugin.dtypes import int32, int64
from crosswire_cpu.common import values
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, summed
from crosswire_cpu.device import target
from crosswire_cpu.device.compile import new_module


def module(kind: cores.Code, name: str) -> Any:
    """The module of one kernel."""
    code = _Writer(name, dtypes.real_of(kind.dtype), kind.width)
    words, (start, stop) = Pointer.at(code.args[0], int64), code.args[1:3]
    arrays = [Pointer.at(words[2 + i], code.real) for i in range(2 + kind.vectors)]
    work = Pointer.at(code.args[3], code.real)
    with code.loop(start, stop) as item:
        cores.write_item(code, kind, item, words[0], words[1], work, arrays)
    code.leave()
    return code.function.module


class _Writer(Code):
    def __init__(self, name: str, real: DType, width: int) -> None:
        super().__init__(new_module(), name, 4)
        self.real, self.lanes = real, width

    where, fma = staticmethod(values.where), staticmethod(values.fma)
    variable = staticmethod(Variable)

    def sqrt(self, x: Value) -> Value:
        return values.intrinsic("sqrt", x)

    def load(self, pointer: Pointer) -> Value:
        return pointer.load(self.lanes)

    def store(self, pointer: Pointer, vector: Value) -> None:
        pointer.store(vector)

    def as_integer(self, number: Value | int) -> Value:
        return self.number(number).to(int64)

    def as_real(self, number: Value | float) -> Value:
        return self.number(number, self.real).to(self.real)

    def as_vector(self, number: Value | float) -> Value:
        return self.as_real(number).splat(self.lanes)

    def positions(self, first: Value) -> Value:
        return self.counting(self.lanes, int32).to(self.real) + self.as_real(first)

    def total(self, vector: Value) -> Value:
        return summed(vector)

    def greatest(self, vector: Value) -> Value:
        while vector.lanes > 1:
            vector = greater(self, *vector.halves())
        return vector

    def power_of_two(self, x: Value) -> Value:
        bits = values.unsigned(self.real)
        return (x.view(bits) & int(self.real.type(np.inf).view(bits))).view(self.real)

    def transpose(
        self, array: Pointer, size: Any, count: Value, work: Pointer, inward: bool
    ) -> None:
        side = target.lanes(self.real)
        with self.loop(0, self.lanes, side) as lane, self.loop(0, size, side) as column:
            mask = self.counting(side, int32) < size - column
            lines = [
                array + (lesser(self, lane + i, count - 1) * size + column) for i in range(side)
            ]
            cells = [work + ((column + i) * self.lanes + lane) for i in range(side)]
            # The processor's own prefetcher does not follow masked accesses.
            for line in lines:
                (line + self.lanes * size).prefetch()
            if inward:
                square = values.transposed([line.load(side, mask) for line in lines])
                for cell, vector in zip(cells, square, strict=True):
                    cell.store(vector)
            else:
                square = values.transposed([cell.load(side) for cell in cells])
                for line, vector in zip(lines, square, strict=True):
                    line.store(vector, mask)
