"""Conversions of float16, and the integer ops that a device may have in 32 bits but not in 64."""

from typing import Any

from crosswire import lang
from crosswire.lang import Value, where
from crosswire.plugin.dtypes import float32, uint16, uint32, uint64

_REBIAS = 127 - 15 << 23
_INFINITY, _HALF_INFINITY = 0x7F800000, 0x7C00


def from_float16(bits: Value) -> Any:
    word = bits.astype(uint32)
    size = word & 0x7FFF
    normal = (size << 13) + _REBIAS | where(size >= _HALF_INFINITY, _INFINITY, 0).astype(uint32)
    subnormal = (size.astype(float32) * 2.0**-24).view(uint32)
    return (where(size < 0x400, subnormal, normal) | (word & 0x8000) << 16).view(float32)


def to_float16(x: Value) -> Any:
    """Beside a half, a float32's last bit is worth as much as a subnormal float16's."""
    size = x.view(uint32) & 0x7FFFFFFF
    normal = min(size - _REBIAS + 0xFFF + (size >> 13 & 1) >> 13, _HALF_INFINITY)
    subnormal = (abs(x) + 0.5).view(uint32) & 0x7FF
    result = where(size > _INFINITY, 0x7E00, where(abs(x) < 2.0**-14, subnormal, normal))
    return (result | x.view(uint32) >> 16 & 0x8000).astype(uint16)


def _words(x: Value) -> tuple[Any, Any]:
    return (x >> 32).astype(uint32), x.astype(uint32)


def multiply_high(a: Value, b: Value) -> Any:
    a1, a0, b1, b0 = [word.astype(uint64) for word in (*_words(a), *_words(b))]
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)


def count_ones(x: Value) -> Any:
    high, low = _words(x)
    return lang.count_ones(high) + lang.count_ones(low)


def leading_zeros(x: Value) -> Any:
    high, low = _words(x)
    return where(high == 0, 32 + lang.leading_zeros(low), lang.leading_zeros(high))


ROUTINES: dict[str, Any] = {"from_float16.uint16": from_float16, "to_float16.float32": to_float16}
ROUTINES |= {f"{each.__name__}.uint64": each for each in (multiply_high, count_ones, leading_zeros)}
