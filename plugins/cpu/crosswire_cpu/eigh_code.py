"""The core's eigensolvers as machine code. A kernel's words: batch, n, the input, the outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.plugin import DType, dtypes
from crosswire.plugin.dtypes import int32, int64
from crosswire.plugin.eigh import lanes, rows
from crosswire.plugin.eigh.writer import lesser, parts_of
from crosswire_cpu import target, values
from crosswire_cpu.code import Code, Variable
from crosswire_cpu.compile import new_module
from crosswire_cpu.pointers import Pointer
from crosswire_cpu.values import Value


def lanes_kernel(dtype: DType, vectors: bool, width: int, name: str) -> Any:
    """The kernel whose items are groups of ``width`` matrices."""
    code = _Writer(name, dtype, vectors, width)
    x, *outputs = code.arrays
    entries, vectors_at, _ = lanes.layout(dtype, code.n, vectors)
    with code.loop(code.start * width, code.stop * width, width) as first:
        count = lesser(code, code.batch - first, width)
        code.move(x + first * entries, entries, count, 0, inward=True)
        lanes.write(code, dtype, vectors, code.n, code.work)
        for output, size, at in zip(
            outputs, (code.n, entries), (entries, vectors_at), strict=False
        ):
            code.move(output + first * size, size, count, at, inward=False)
    code.leave()
    return code.function.module


def rows_kernel(dtype: DType, vectors: bool, width: int, name: str) -> Any:
    """The kernel whose items are matrices."""
    code = _Writer(name, dtype, vectors, width)
    entries = code.n * code.n * parts_of(dtype)
    with code.loop(code.start, code.stop) as index:
        sizes = zip(code.arrays, (entries, code.n, entries), strict=False)
        rows.write(code, dtype, code.n, code.work, *[a + index * size for a, size in sizes])
    code.leave()
    return code.function.module


class _Writer(Code):
    def __init__(self, name: str, dtype: DType, vectors: bool, width: int) -> None:
        super().__init__(new_module(), name, 4)
        self.real, self.lanes = dtypes.real_of(dtype), width
        words, self.work = Pointer.at(self.args[0], int64), Pointer.at(self.args[3], self.real)
        self.start, self.stop, self.batch, self.n = self.args[1], self.args[2], words[0], words[1]
        self.arrays = [Pointer.at(words[2 + i], self.real) for i in range(2 + vectors)]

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
        return _folded(vector, lambda a, b: a + b)

    def greatest(self, vector: Value) -> Value:
        return _folded(vector, lambda a, b: values.where(a > b, a, b))

    def power_of_two(self, x: Value) -> Value:
        bits = values.unsigned(self.real)
        return (x.view(bits) & int(self.real.type(np.inf).view(bits))).view(self.real)

    def move(self, array: Pointer, size: Value, count: Value, start: Any, inward: bool) -> None:
        """Copy between ``count`` rows of ``size`` reals and the lanes of ``size`` vectors.

        It goes by squares, so it touches up to a register's length of further vectors. Lanes past
        ``count`` repeat the last row, and so they come to the same results.
        """
        side = target.lanes(self.real)
        with self.loop(0, self.lanes, side) as lane, self.loop(0, size, side) as column:
            mask = self.counting(side, int32) < size - column
            lines = [
                array + (lesser(self, lane + i, count - 1) * size + column) for i in range(side)
            ]
            cells = [self.work + ((column + start + i) * self.lanes + lane) for i in range(side)]
            if inward:
                square = values.transposed([line.load(side, mask) for line in lines])
                for cell, vector in zip(cells, square, strict=True):
                    cell.store(vector)
            else:
                square = values.transposed([cell.load(side) for cell in cells])
                for line, vector in zip(lines, square, strict=True):
                    line.store(vector, mask)


def _folded(vector: Value, join: Callable[[Value, Value], Value]) -> Value:
    while vector.lanes > 1:
        vector = join(*vector.halves())
    return vector
