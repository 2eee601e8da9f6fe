"""Decodes the blocks of every format, as `crosswire.plugin.quant` lays them out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.common.nests import index_dtype
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Spec
from crosswire.plugin.dtypes import float16, float32, int8, int32, int64, uint16, uint32
from crosswire.plugin.quant import BLOCK, Coding, Layout

QUAD = 4
QUADS = BLOCK // QUAD
EACH_BYTE = 0x01010101
CARRIER = 2.0**15
"""A code that is put in the second byte of this float32 is added to it."""
Reader = Callable[[Pointer, int], list[Any]]


class Block(NamedTuple):
    """32 weights, each of which is ``scale * factor * (code - zero)``, less a floor.

    ``low`` and ``high`` are pointers to the words of its codes, or lists once it is `loaded`.
    Making one only starts its loads, and nothing waits for them before a method is called.
    """

    coding: Coding
    low: Any
    high: Any
    scales: Any
    factors: Any

    def loaded(self, read: Reader = Pointer.load) -> "Block":
        """With all its codes in registers. A quad's number must then be a constant."""
        coding = self.coding
        high = read(self.high, coding.high_bits) if coding.high_bits else None
        return self._replace(low=read(self.low, coding.low_bits), high=high)

    def codes(self, quad: Any) -> Any:
        """The codes of four columns, one in each byte."""
        low = _field(self.low, self.coding.low_bits, quad)
        bits = self.coding.high_bits
        return low | _field(self.high, bits, quad) << 4 if bits else low

    def weight(self, quad: Any, byte: Any) -> Any:
        """The exact value of one column."""
        code = (self.codes(quad) >> lang.cast(8 * byte, uint32) & 255).astype(int32)
        return self._scaled(self._factor(quad // (QUADS // 2)) * (code - self.coding.zero), 1)

    def nearly(self, quad: int) -> list[Any]:
        """The four weights of a quad in two instructions each, to 1/512 of a step of their code."""
        step = _half(self.scales) * lang.cast(self._factor(quad // (QUADS // 2)), float32)
        offset = self._scaled(lang.cast(0, int32), 1) if self.coding.offsets else -0.0
        offset = lang.fma(-step, CARRIER + self.coding.zero, offset)
        carrier, codes = lang.cast(CARRIER, float32).view(uint32), self.codes(quad)
        carried = [lang.permute_bytes(codes, carrier, (4, i, 6, 7)) for i in range(QUAD)]
        return [lang.fma(x.view(float32), step, offset) for x in carried]

    def applied(self, dots: list[Value], total: Value) -> Any:
        """Its product with integers, from their ``total`` and each half's with ``code - zero``."""
        return self._scaled(dots[0] * self._factor(0) + dots[1] * self._factor(1), total)

    def _factor(self, half: Any) -> Any:
        if self.factors is None:
            return 1
        byte = 0 if self.coding.offsets else half
        return (self.factors >> 8 * byte).astype(int8).astype(int32)

    def _scaled(self, exact: Value, floors: Any) -> Any:
        value = _half(self.scales) * exact.astype(float32)
        if self.coding.offsets:
            value -= _half(self.scales >> 16) * ((self.factors >> 8) * floors).astype(float32)
        return value


def _field(words: Any, bits: int, quad: Any) -> Any:
    shift = lang.cast(quad // bits * bits, uint32)
    return words[quad % bits] >> shift & EACH_BYTE * ((1 << bits) - 1)


def _half(word: Value) -> Any:
    return word.astype(uint16).view(float16).astype(float32)


def block_of(
    row: Pointer, layout: Layout, number: Any, skip: int = 0, read: Reader = Pointer.load
) -> Block:
    """Block ``number + skip`` of a row. ``skip``, a whole number of spans, costs no instruction."""
    coding = layout.coding

    def place(section: int, dtype: Any, each: int, blocks: int = 1) -> Pointer:
        first = row.view(dtype) + number // blocks * each
        return first.computed() + (section * 4 // dtype.itemsize + skip // blocks * each)

    scales = place(layout.scales, uint32 if coding.offsets else uint16, 1, coding.span // BLOCK)
    return Block(
        coding,
        place(0, uint32, coding.low_bits),
        place(layout.high, uint32, coding.high_bits),
        read(scales, 1)[0].astype(uint32),
        read(place(layout.factors, uint16, 1), 1)[0].astype(int32) if coding.span > BLOCK else None,
    )


def prefetching(pointer: Pointer, count: int) -> list[Any]:
    """A `Reader` that only starts the memory on its way to the cache."""
    pointer.prefetch()
    return [lang.cast(0, pointer.dtype)] * count


def compiled_for(call: Call, *scratch: Spec) -> dict[str, Any]:
    """The keywords of a launch. Matrices that differ only in their rows share a kernel."""
    layout = replace(call.params["layout"], rows=0)
    index = int64 if any(spec.size >= 2**31 for spec in scratch) else index_dtype(call)
    return {"index": index, "contract": True, "layout": layout}
