"""Loads and stores of neighbouring elements, in one access wherever their address allows.

Elements narrower than 32 bits travel as the words that hold them, and are converted only after the
branches have met. That saves registers, and a copy never converts them at all.
"""

from collections.abc import Sequence
from typing import Any

from crosswire.lang import Pointer, Value, cast, compile_time, unrolled, where
from crosswire.lang.conversions import decoded, stored, unsigned
from crosswire.lang.groups import keep_apart
from crosswire.plugin import DType
from crosswire.plugin.dtypes import uint32, uint64

WORD_BYTES = 4
SECTOR_BYTES = 32
"""The least that a sub-group moves to or from memory."""


def load_vector(pointer: Pointer, width: int, left: Any = None) -> list[Any]:
    """``width`` neighbours. If only ``left`` exist, at least 1, the others repeat the first."""
    if _is_whole(pointer, width, left):
        parts = load_parts(pointer, width)
    else:
        places = [i if left is None or i == 0 else where(i < left, i, 0) for i in range(width)]
        parts = packed([as_stored(pointer)[place] for place in places])
    return unpacked(parts, pointer.dtype, width)


def store_vector(pointer: Pointer, values: Sequence[Any], left: Any = None) -> None:
    """Write the values, or as many as are ``left``, which is at least 1."""
    width = len(values)
    if _is_whole(pointer, width, left):
        pointer.store(values)
        if left is None and width > 1:
            keep_apart()
    else:
        for i in unrolled(width):
            if left is None or i == 0 or i < left:
                pointer[i] = values[i]


def _is_whole(pointer: Pointer, width: int, left: Any) -> Any:
    return width == 1 or pointer.is_aligned(width) & (left is None or left >= width)


def as_stored(pointer: Pointer) -> Pointer:
    """The same address, with integers in the place of booleans and 16-bit floats."""
    return pointer if pointer.dtype.kind == "c" else pointer.view(stored(pointer.dtype))


def load_parts(pointer: Pointer, width: int) -> list[Any]:
    """An aligned vector as it is stored: in words if it fills one with narrow elements."""
    per_part = _per_part(pointer.dtype, width)
    return (pointer.view(uint32) if per_part > 1 else as_stored(pointer)).load(width // per_part)


def load_shifted_parts(pointer: Pointer, width: int) -> list[Any]:
    """`load_parts` at any address, cut out of two aligned vectors, which must both exist."""
    size, per_part = pointer.dtype.itemsize, _per_part(pointer.dtype, width)
    skew = (pointer.address.astype(uint32) // size % width).astype("int32")
    parts = [*load_parts(pointer - skew, width), *load_parts(pointer - skew + width, width)]
    count = width // per_part
    for by in [count >> halvings for halvings in range(1, count.bit_length())]:
        parts = [where(skew & by * per_part, parts[i + by], parts[i]) for i in range(count + by)]
    if per_part == 1:
        return parts[:count]
    pairs = [parts[i + 1].astype(uint64) << 32 | parts[i] for i in range(count)]
    bits = (skew * 8 * size & 31).astype(uint64)
    return [(pair >> bits).astype(uint32) for pair in pairs]


@compile_time
def zero_parts(dtype: DType, width: int) -> list[Any]:
    """The parts of a vector of zeros."""
    return packed([cast(0, dtype if dtype.kind == "c" else stored(dtype))] * width)


@compile_time
def packed(elements: Sequence[Value]) -> list[Any]:
    """The parts of a vector, from elements that were loaded `as_stored`."""
    dtype = elements[0].dtype
    if (per_part := _per_part(dtype, len(elements))) == 1:
        return list(elements)
    words = [cast(0, uint32)] * (len(elements) // per_part)
    for i, element in enumerate(elements):
        bits = element.astype(unsigned(dtype)).astype(uint32)
        words[i // per_part] |= bits << i % per_part * 8 * dtype.itemsize
    return words


@compile_time
def unpacked(parts: Sequence[Value], dtype: DType, width: int) -> list[Any]:
    """The values of a vector, from its parts."""
    if _per_part(dtype, width) > 1:
        shifts = range(0, 8 * WORD_BYTES, 8 * dtype.itemsize)
        parts = [(word >> shift).astype(stored(dtype)) for word in parts for shift in shifts]
    return [decoded(part, dtype) for part in parts]


@compile_time
def _per_part(dtype: DType, width: int) -> int:
    is_packed = dtype.itemsize < WORD_BYTES <= dtype.itemsize * width
    return WORD_BYTES // dtype.itemsize if is_packed else 1
