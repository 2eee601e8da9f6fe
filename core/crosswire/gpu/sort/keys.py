"""The order of elements, as that of unsigned integers. The kernels never see a float."""

from typing import Any, NamedTuple

import numpy as np

from crosswire import gpu, lang
from crosswire.lang import Value
from crosswire.lang.conversions import unsigned
from crosswire.plugin import Call, DType, dtypes


class Order(NamedTuple):
    """What a kernel is compiled for."""

    dtype: DType
    descending: bool = False
    positions: bool = False
    """The result is where the elements were, and not the elements."""

    @property
    def key_dtype(self) -> DType:
        return dtypes.uint64 if self.dtype.itemsize == 8 else dtypes.uint32

    def key(self, bits: Value) -> Any:
        """The key of an element's bits, and as many. NaN is greatest, and -0.0 equals 0.0."""
        sign, key = 1 << 8 * self.dtype.itemsize - 1, bits.astype(self.key_dtype)
        ones = 2 * sign - 1
        if dtypes.kind(self.dtype) == "f":
            magnitude = key & sign - 1
            key = lang.where(key & sign != 0, sign - magnitude, sign + magnitude)
            key = lang.where(magnitude > _infinite_bits(self.dtype), ones, key)
        elif self.dtype.kind == "i":
            key ^= sign
        return key ^ ones if self.descending else key


def order_of(call: Call) -> Order:
    """That of a ``sort`` or an ``argsort``."""
    return Order(call.inputs[0].dtype, call.params["descending"], call.op.name == "argsort")


def unsigned_operands(call: Call) -> list[gpu.Operand]:
    """The call's arrays, seen as their bits."""
    return [operand.view(unsigned(operand.dtype)) for operand in gpu.operands(call)]


def line_start(line: Value, length: Value, inner: Any) -> Any:
    """The offset of a line in a dense array of shape (outer, length, inner)."""
    return line // inner * length * inner + line % inner


@lang.compile_time
def _infinite_bits(dtype: DType) -> int:
    return int(np.array(np.inf, dtype).view(unsigned(dtype)))
