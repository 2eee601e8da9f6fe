"""The order of elements, as that of unsigned integers. The kernels never see a float."""

from typing import Any, NamedTuple

import numpy as np

from crosswire import gpu, lang
from crosswire.lang import Value
from crosswire.lang.conversions import unsigned
from crosswire.plugin import Call, DType, dtypes


class Order(NamedTuple):
    """A kernel is compiled for an order without its ``flip``, which the launch passes."""

    dtype: DType
    """That of floats, or else the unsigned integer of the elements' size."""
    positions: bool
    """The result is where the elements were, and not the elements."""
    flip: Any = None
    """The bits to invert in each key: the sign of an integer, and all for a descending sort.

    One kernel then serves all these orders.
    """

    @property
    def key_dtype(self) -> DType:
        return dtypes.uint64 if self.dtype.itemsize == 8 else dtypes.uint32

    def key(self, bits: Value) -> Any:
        """It has no more bits than the element. NaN is greatest, and -0.0 equals 0.0."""
        sign, key = 1 << 8 * self.dtype.itemsize - 1, bits.astype(self.key_dtype)
        if self.dtype.kind != "u":
            magnitude, infinite = key & sign - 1, _infinite_bits(self.dtype)
            key = lang.where(key & sign != 0, sign - magnitude, sign + magnitude)
            key = lang.where(magnitude > infinite, sign + infinite + 1, key)
        return key ^ self.flip


def order_of(call: Call) -> tuple[Order, Any]:
    """The order of a call's first input, and its flip."""
    dtype = call.inputs[0].dtype
    order = Order(
        dtype if dtypes.kind(dtype) == "f" else unsigned(dtype), call.op.name == "argsort"
    )
    sign = 1 << 8 * dtype.itemsize - 1
    descends = call.params.get("descending", call.op.name == "top_k")
    flip = sign * (dtype.kind == "i") ^ (2 * sign - 1) * descends
    return order, order.key_dtype.type(flip)


def unsigned_operands(call: Call) -> list[gpu.Operand]:
    """The call's arrays, seen as their bits."""
    return [operand.view(unsigned(operand.dtype)) for operand in gpu.operands(call)]


def line_start(line: Value, length: Value, inner: Any) -> Any:
    """The offset of a line in a dense array of shape (outer, length, inner)."""
    return line // inner * length * inner + line % inner


@lang.compile_time
def _infinite_bits(dtype: DType) -> int:
    return int(np.array(np.inf, dtype).view(unsigned(dtype)))
