"""Nested loops over strided operands: from a row-major position to each operand's offset."""

from typing import Any, NamedTuple

from crosswire.kernels.divisors import Divisor, divisor
from crosswire.lang import Value
from crosswire.plugin import Call, DType, dtypes
from crosswire.plugin.layout import Loops, fits_int32


class Nest(NamedTuple):
    """As an argument of a launch, it is compiled for its depth and its number of operands."""

    inner: tuple[Divisor, ...]
    """The lengths of all loops but the outermost, from the innermost on."""
    strides: tuple[tuple[Any, ...], ...]
    """Of each operand, from the innermost loop on."""

    def step(self, operand: int) -> Any:
        """An operand's stride in the innermost loop."""
        return self.strides[operand][0]

    def offset(self, operand: int, position: Value) -> Any:
        """The divisions are shared among the operands."""
        total, strides = 0, self.strides[operand]
        for by, stride in zip(self.inner, strides[:-1], strict=True):
            outer = by.quotient(position)
            total += (position - outer * by.length) * stride
            position = outer
        return total + position * strides[-1]


def index_dtype(call: Call) -> DType:
    """The narrowest dtype that reaches every element of a call."""
    return dtypes.int32 if fits_int32(call) else dtypes.int64


def nest(loops: Loops, index: DType) -> Nest:
    """The argument for some loops."""
    inner = tuple([divisor(length, index) for length in loops.shape[:0:-1]])
    return Nest(inner, tuple([strides[::-1] for strides in loops.strides]))
