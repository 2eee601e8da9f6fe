"""Atomic updates of global and shared memory. Each gives the old value, and orders nothing else."""

from collections.abc import Callable
from functools import partial
from typing import Any

from crosswire.lang.builder import current
from crosswire.lang.conversions import cast, unsigned
from crosswire.lang.elementwise import apply
from crosswire.lang.pointers import Pointer
from crosswire.lang.tracing import function
from crosswire.lang.values import Value
from crosswire.plugin.dtypes import int32, real_of, uint8, uint32

_OPS = {"add": "add", "min": "minimum", "max": "maximum", "or": "bitwise_or"}


def atomic_compare_exchange(pointer: Pointer, expected: Any, value: Any) -> Any:
    """Store ``value`` if the element, an integer of 32 or 64 bits, is ``expected``."""
    return _native("compare_exchange", pointer, expected, value)


def atomic_exchange(pointer: Pointer, value: Any) -> Any:
    """Replace an integer of 32 or 64 bits."""
    return _native("exchange", pointer, value)


def atomic_load(pointer: Pointer) -> Any:
    """An int64 of global memory, which another group may be changing by `atomic_store`.

    A target has these two only if it runs a group on each compute unit at the same time. So where a
    launch has no more groups than that, they may wait for each other.
    """
    return _native("load", pointer)


def atomic_store(pointer: Pointer, value: Any) -> None:
    """Write an int64 of global memory, which other groups may be waiting for."""
    _native("store", pointer, value)


def _update(name: str, pointer: Pointer, value: Any) -> Any:
    value, dtype = cast(value, pointer.dtype), pointer.dtype
    if dtype.kind == "c" and name == "add":
        parts = pointer.view(real_of(dtype))
        return _update(name, parts, value.real) + 1j * _update(name, parts + 1, value.imag)
    if current().target.has(f"atomic_{name}", dtype):
        return _native(name, pointer, value)
    change = _by_exchange if dtype.itemsize >= 4 else _within_word
    return change(pointer, lambda old: apply(_OPS[name], old, value))


def _native(name: str, pointer: Pointer, *values: Any) -> Any:
    builder, dtype = current(), pointer.dtype
    if not builder.target.has(f"atomic_{name}", dtype):
        raise TypeError(f"this device has no atomic {name} of {dtype}")
    nodes = [cast(value, dtype).node for value in values]
    return Value(
        dtype, builder.emit(f"atomic_{name}", dtype, pointer.base, pointer.index(), *nodes)
    )


@function
def _by_exchange(pointer: Pointer, change: Callable[[Any], Any]) -> Any:
    words = pointer.view(unsigned(pointer.dtype))
    seen = words[0]
    while True:
        expected = seen
        wanted = change(expected.view(pointer.dtype)).view(words.dtype)
        seen = atomic_compare_exchange(words, expected, wanted)
        if seen == expected:
            break
    return seen.view(pointer.dtype)


def _within_word(pointer: Pointer, change: Callable[[Any], Any]) -> Any:
    """Through the aligned word around a narrow element, which lies within the allocation."""
    dtype, bits = pointer.dtype, unsigned(pointer.dtype)
    skew = pointer.address.astype(uint32) & 3
    shift, mask = skew * 8, (1 << 8 * dtype.itemsize) - 1

    def element(word: Any) -> Any:
        return (word >> shift).astype(bits).view(dtype)

    def changed(word: Any) -> Any:
        return word & ~(mask << shift) | change(element(word)).view(bits).astype(uint32) << shift

    return element(_by_exchange((pointer.view(uint8) - skew.astype(int32)).view(uint32), changed))


atomic_add, atomic_min, atomic_max, atomic_or = (partial(_update, name) for name in _OPS)
