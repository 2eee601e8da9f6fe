"""Decodes the blocks of every format, as `crosswire.plugin.quant` lays them out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from crosswire import lang
from crosswire.gpu.common.nests import index_dtype
from crosswire.lang import Pointer, Value, fragments
from crosswire.plugin import Call, DType, Spec
from crosswire.plugin.dtypes import float16, float32, int8, int32, int64, uint8, uint16, uint32
from crosswire.plugin.quant import BLOCK, Coding, Layout

QUAD = 4
QUADS = BLOCK // QUAD
HALF = QUADS // 2
EACH_BYTE, EACH_PAIR = 0x01010101, 0x00010001
PAIRS = (0, 2), (1, 3)
"""The columns of a quad that share a word as 16-bit floats. One mask takes such a pair of codes."""
CARRIER = 2.0**15
"""A code that is put in the second byte of this float32 is added to it."""
NARROW_CARRIER = 2.0**10
"""The same for the first byte of a float16."""
TABLE_ZERO = 128
"""What is added to the entries of a table, where they must have no sign."""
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

    @property
    def zero(self) -> int:
        return TABLE_ZERO if self.coding.table else self.coding.zero

    def loaded(self, read: Reader = Pointer.load) -> "Block":
        """With all its codes in registers. A quad's number must then be a constant."""
        coding = self.coding
        high = read(self.high, coding.high_bits) if coding.high_bits else None
        return self._replace(low=read(self.low, coding.low_bits), high=high)

    def codes(self, quad: Any, signed: bool = False) -> Any:
        """The codes of four columns, one in each byte. Those of a table may be ``signed``."""
        coding = self.coding
        if coding.table:
            table = [entry + TABLE_ZERO * (not signed) for entry in coding.table]
            first, last = lang.look_up(table, self.low[quad % HALF])
            return first if quad < HALF else last
        low, bits = _field(self.low, coding.low_bits, quad), coding.high_bits
        return low | _field(self.high, bits, quad) << coding.low_bits if bits else low

    def weight(self, quad: Any, byte: Any) -> Any:
        """The exact value of one column."""
        code = (self.codes(quad) >> lang.cast(8 * byte, uint32) & 255).astype(int32)
        factor, floors = self._factors(quad // HALF)
        return self._scaled(factor * (code - self.zero), floors)

    def pairs(self, quad: int, dtype: DType) -> list[Any]:
        """The weights of a quad as two words of 16-bit floats. See `PAIRS`."""
        factor, floors = self._factors(quad // HALF)
        step = self._scale() * lang.cast(factor, float32)
        offset = -self._floor(floors) if self.coding.offsets else lang.cast(-0.0, float32)
        if dtype == float16 and lang.target().has("fma_pairs"):
            step, offset = fragments.rounded([step, step, offset, offset], dtype).words
            return [fragments.fma_pairs(pair, step, offset) for pair in self._centred(quad)]
        # Rounding this moves the weights by up to 1/512 of a step.
        offset = lang.fma(-step, CARRIER + self.zero, offset)
        carrier, codes = lang.cast(CARRIER, float32).view(uint32), self.codes(quad)
        carried = [lang.permute_bytes(codes, carrier, (4, i, 6, 7)) for i in sum(PAIRS, ())]
        weights = [lang.fma(x.view(float32), step, offset) for x in carried]
        return list(fragments.rounded(weights, dtype).words)

    def applied(self, dots: list[Value], totals: Sequence[Value]) -> Any:
        """Its product with integers, from each half's product with ``code - zero``, and total."""
        (first, first_floors), (last, last_floors) = self._factors(0), self._factors(1)
        if self.coding.runs == 1:
            return self._scaled((dots[0] + dots[1]) * first, (totals[0] + totals[1]) * first_floors)
        floors = totals[0] * first_floors + totals[1] * last_floors
        return self._scaled(dots[0] * first + dots[1] * last, floors)

    def _centred(self, quad: int) -> list[Any]:
        """Exactly ``code - zero``, as two words of float16."""
        coding, bits = self.coding, self.coding.bits
        if coding.high_bits or coding.table or bits == 8:
            carrier, codes = NARROW_CARRIER, self.codes(quad)
            picks = [(a, 5, b, 5) for a, b in PAIRS]
            carried = [lang.permute_bytes(codes, _twice(carrier), each) for each in picks]
        else:  # The codes stay where they are in their bytes, under a smaller carrier.
            word, shift = self.low[quad % bits], quad // bits * bits
            carrier, mask = NARROW_CARRIER / 2**shift, EACH_PAIR * ((1 << bits) - 1 << shift)
            carried = [lang.select_bits(mask, word >> 8 * a, _twice(carrier)) for a, _ in PAIRS]
        return [fragments.fma_pairs(x, _twice(1), _twice(-carrier - self.zero)) for x in carried]

    def _factors(self, half: Any) -> tuple[Any, Any]:
        """The integers that multiply the scale and the floor in a half of the block."""
        coding = self.coding
        if self.factors is None:
            return 1, 1
        own = self.factors >> 8 * half if coding.runs == 2 else self.factors
        if not coding.offsets:
            return own.astype(int8).astype(int32), 0
        return (own & 15, own >> 4 & 15) if coding.runs == 2 else (own & 255, own >> 8)

    def _scale(self) -> Any:
        if not self.coding.powers:
            return _half(self.scales)
        # The least two powers are subnormal.
        return lang.where(self.scales < 2, self.scales + 1 << 21, self.scales - 1 << 23).view(
            float32
        )

    def _floor(self, floors: Any) -> Any:
        return _half(self.scales >> 16) * lang.cast(floors, float32)

    def _scaled(self, exact: Value, floors: Any) -> Any:
        value = self._scale() * exact.astype(float32)
        return value - self._floor(floors) if self.coding.offsets else value


def _field(words: Any, bits: int, quad: Any) -> Any:
    shift = lang.cast(quad // bits * bits, uint32)
    return words[quad % bits] >> shift & EACH_BYTE * ((1 << bits) - 1)


def _half(word: Value) -> Any:
    return word.astype(uint16).view(float16).astype(float32)


@lang.compile_time
def _twice(number: float) -> int:
    """The word that holds it in both halves."""
    return EACH_PAIR * int(np.float16(number).view(np.uint16))


def block_of(
    row: Pointer, layout: Layout, number: Any, skip: int = 0, read: Reader = Pointer.load
) -> Block:
    """Block ``number + skip`` of a row. ``skip``, a whole number of spans, costs no instruction."""
    coding = layout.coding

    def place(section: int, dtype: Any, each: int, blocks: int = 1) -> Pointer:
        first = row.view(dtype) + number // blocks * each
        return first.computed() + (section * 4 // dtype.itemsize + skip // blocks * each)

    kind = uint8 if coding.powers else uint32 if coding.offsets else uint16
    scales, factors = place(layout.scales, kind, 1, coding.span // BLOCK), None
    if coding.factor_bytes:
        kind = uint16 if coding.factor_bytes == 2 else uint8
        factors = read(place(layout.factors, kind, 1), 1)[0].astype(int32)
    low, high = place(0, uint32, coding.low_bits), place(layout.high, uint32, coding.high_bits)
    return Block(coding, low, high, read(scales, 1)[0].astype(uint32), factors)


def prefetching(pointer: Pointer, count: int) -> list[Any]:
    """A `Reader` that only starts the memory on its way to the cache."""
    pointer.prefetch()
    return [lang.cast(0, pointer.dtype)] * count


def compiled_for(call: Call, *scratch: Spec) -> dict[str, Any]:
    """The keywords of a launch. Matrices that differ only in their rows share a kernel."""
    layout = call.params["layout"] and replace(call.params["layout"], rows=0)
    index = int64 if any(spec.size >= 2**31 for spec in scratch) else index_dtype(call)
    return {"index": index, "contract": True, "layout": layout}
