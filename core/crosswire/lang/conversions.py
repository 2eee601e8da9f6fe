"""Casts between dtypes, and between numbers and the elements that store them."""

from typing import Any

import numpy as np

from crosswire.lang.builder import current
from crosswire.lang.values import Type, Value, known, literal, primitive, select, type_of
from crosswire.plugin import DType, dtypes
from crosswire.plugin.dtypes import HALVES, bool_, float32, float64, uint8, uint16, uint32


def stored(dtype: DType) -> DType:
    """The dtype in memory of each real part of an element."""
    return uint16 if dtype in HALVES else uint8 if dtype == bool_ else dtypes.real_of(dtype)


def unsigned(dtype: DType) -> DType:
    """The unsigned integer of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


def value_of(x: Any) -> Value:
    """A value or a number, as a value of its own type."""
    return x if isinstance(x, Value) else typed(x, type_of(x))


def typed(x: Any, wanted: Type) -> Value:
    """A value or a number in a type that promotion has chosen."""
    if wanted.dtype.kind in "iu" and is_beyond(wanted.dtype, x) and current().checked:
        raise too_long(x, wanted.dtype)
    value = cast(x, wanted.dtype, saturate=False)
    return (
        value if value.weak == wanted.weak else Value(value.dtype, *value.nodes, weak=wanted.weak)
    )


def is_beyond(dtype: DType, x: Any) -> bool:
    """Whether ``x`` is a Python integer with more bits than an op in this dtype can give it."""
    return type(x) is int and not -(2**63) <= x < (2**64 if dtype == dtypes.uint64 else 2**63)


def too_long(number: int, dtype: DType) -> OverflowError:
    """To wrap such a number would silently give a hash signed shifts, or a bound another sign."""
    return OverflowError(
        f"{number} does not fit {dtype}: compute with np.uint64 values, which wrap at 2**64, or "
        "with floats"
    )


def cast(x: Any, dtype: DType, saturate: bool = True) -> Any:
    """``x`` in another dtype, as ``astype`` converts it.

    Without ``saturate``, a float that becomes an integer must be in range.
    """
    if dtypes.real_of(dtype) == float64 and not current().target.float64:
        raise TypeError(f"this device has no {dtype}")
    if not isinstance(x, Value):
        if type_of(x).dtype.kind in "biu" or dtype.kind not in "iub":
            return literal(known(x), dtype)
        x = value_of(x)
    if x.dtype == dtype:
        return Value(dtype, *x.nodes) if x.weak else x
    if dtype == bool_:
        return Value(bool_, (x != 0).node)
    if dtype.kind == "c":
        real = dtypes.real_of(dtype)
        return Value(dtype, cast(x.real, real).node, cast(x.imag, real).node)
    if x.kind == "c":
        raise TypeError(f"casting {x.dtype} to {dtype} would drop the imaginary part: use .real")
    x = Value(x.node.dtype, x.node)
    if dtype in HALVES:
        if (number := known(x)) is not None:
            return literal(number, dtype)
        return decoded(encoded(_as_float32(x, dtype), dtype), dtype)
    if saturate and x.kind == "f" and dtype.kind in "iu":
        return _saturated(x, dtype)
    return primitive("cast", x, dtype=dtype)


def view(x: Value, dtype: DType) -> Any:
    """The same bits as another real dtype of the same size."""
    if x.dtype.itemsize != dtype.itemsize or "c" in (x.kind, dtype.kind):
        raise TypeError(f"{x.dtype} cannot be seen as {dtype}")
    bits = encoded(x, x.dtype)
    op = "cast" if "f" not in (bits.kind, stored(dtype).kind) else "bitcast"
    return decoded(primitive(op, bits, dtype=stored(dtype)), dtype)


def decoded(bits: Value, dtype: DType) -> Any:
    """The real number that an element stores."""
    if dtype == bool_:
        return bits != 0
    if dtype not in HALVES:
        return bits
    if dtype == dtypes.float16:
        wide = primitive("from_float16", bits, dtype=float32)
    else:
        wide = primitive("bitcast", bits.astype(uint32) << 16, dtype=float32)
    # Storing it again then takes no rounding.
    current().notes["bits", dtype, wide.node] = bits
    return Value(dtype, wide.node)


def encoded(x: Value, dtype: DType) -> Any:
    """The element that stores a real number, which has that dtype or else is a float32."""
    if dtype not in HALVES:
        return primitive("cast", x, dtype=stored(dtype))
    builder, x = current(), Value(float32, x.node)
    if (bits := builder.notes.get(("bits", dtype, x.node))) is not None and bits.node.visible:
        return bits
    if dtype == dtypes.float16 or builder.target.has("to_bfloat16"):
        return primitive(f"to_{dtype}", x, dtype=uint16)
    word = primitive("bitcast", x, dtype=uint32)
    nearest_even = (word + 0x7FFF + (word >> 16 & 1)) >> 16
    return select(x != x, literal(0x7FC0, uint32), nearest_even).astype(uint16)


def _as_float32(x: Value, half: DType) -> Value:
    near = primitive("cast", x, dtype=float32)
    if x.dtype != float64 or half != dtypes.float16:
        return near
    # Rounded to odd, so that rounding once more is as if it were the only rounding.
    back = near.astype(float64)
    odd = (near.view(uint32) - (abs(back) > abs(x)).astype(uint32)) | 1
    return select((back == x) | (x != x), near, odd.view(float32))


def _saturated(x: Value, dtype: DType) -> Value:
    """NaN gives 0, and a number out of range the nearer end. It has no branch, to suit vectors."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    top = dtypes.largest_within(x.dtype, dtype)
    least, greatest = literal(low, x.dtype), literal(top, x.dtype)
    raised = select(x > least, x, least)
    inside = select(x == x, select(raised < greatest, raised, greatest), literal(0, x.dtype))
    whole = primitive("cast", inside, dtype=dtype)
    return whole if top == high else select(x > greatest, literal(high, dtype), whole)
