"""Decodes the blocks of every format, as `crosswire.plugin.quant` lays them out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from crosswire import lang
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.common.vectors import as_stored, load_parts, packed
from crosswire.lang import Pointer, Value, fragments
from crosswire.lang.fragments import Fragment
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
        factor, floors = self.integers(quad // HALF)
        return self.scaled(factor * (code - self.zero), floors)

    def pairs(self, quad: int, dtype: DType) -> list[Any]:
        """The weights of a quad as two words of 16-bit floats. See `PAIRS`."""
        if dtype == float16 and lang.target().has("fma_pairs"):
            step, offset = self._narrow_line(quad // HALF)
            return [fragments.fma_pairs(pair, step, offset) for pair in self._centred(quad)]
        step, offset = self._line(quad // HALF)
        # Rounding this moves the weights by up to 1/512 of a step.
        offset = lang.fma(-step, CARRIER + self.zero, offset)
        carrier, codes = lang.cast(CARRIER, float32).view(uint32), self.codes(quad)
        carried = [lang.permute_bytes(codes, carrier, (4, i, 6, 7)) for i in sum(PAIRS, ())]
        weights = [lang.fma(x.view(float32), step, offset) for x in carried]
        return list(fragments.rounded(weights, dtype).words)

    def applied(self, dots: list[Value], totals: Sequence[Value]) -> Any:
        """Its product with integers, from each half's product with ``code - zero``, and total."""
        (first, first_floors), (last, last_floors) = self.integers(0), self.integers(1)
        if self.coding.runs == 1:
            return self.scaled((dots[0] + dots[1]) * first, (totals[0] + totals[1]) * first_floors)
        floors = totals[0] * first_floors + totals[1] * last_floors
        return self.scaled(dots[0] * first + dots[1] * last, floors)

    def _line(self, half: int) -> tuple[Any, Any]:
        """A weight is the first of these times ``code - zero``, plus the second."""
        factor, floors = self.integers(half)
        offset = -self._floor(floors) if self.coding.offsets else lang.cast(-0.0, float32)
        return self._scale() * lang.cast(factor, float32), offset

    def _narrow_line(self, half: int) -> Sequence[Any]:
        """The same, each twice in a word of float16."""
        if not has_small_factors(self.coding):
            step, offset = self._line(half)
            return fragments.rounded([step, step, offset, offset], float16).words
        # Both factors are converted together, and the second is negated.
        carrier, second_sign = _twice(NARROW_CARRIER), 1 << 31
        carried = lang.permute_bytes(self.factors, carrier, (0, 5, 1, 5))
        factors = fragments.fma_pairs(carried, _twice(1) ^ second_sign, carrier ^ 1 << 15)
        both = fragments.fma_pairs(factors, self.scales, _twice(-0.0))
        return [lang.permute_bytes(both, both, (i, i + 1, i, i + 1)) for i in (0, 2)]

    def _centred(self, quad: int) -> list[Any]:
        """Exactly ``code - zero``, as two words of float16."""
        coding, bits = self.coding, self.coding.bits
        if coding.high_bits or coding.table or bits == 8:
            carrier, codes = NARROW_CARRIER, self.codes(quad)
            carried = [lang.permute_bytes(codes, _twice(carrier), (a, 5, b, 5)) for a, b in PAIRS]
        else:  # The codes stay where they are in their bytes, under a smaller carrier.
            word, shift = self.low[quad % bits], quad // bits * bits
            carrier, mask = NARROW_CARRIER / 2**shift, EACH_PAIR * ((1 << bits) - 1 << shift)
            carried = [lang.select_bits(mask, word >> 8 * a, _twice(carrier)) for a, _ in PAIRS]
        return [fragments.fma_pairs(x, _twice(1), _twice(-carrier - self.zero)) for x in carried]

    def integers(self, half: Any) -> tuple[Any, Any]:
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
        bits = lang.where(self.scales < 2, self.scales + 1 << 21, self.scales - 1 << 23)
        return bits.view(float32)

    def _floor(self, floors: Any) -> Any:
        return _half(self.scales >> 16) * lang.cast(floors, float32)

    def scaled(self, exact: Any, floors: Any) -> Any:
        """The first times the scale, less the second times the floor."""
        value = self._scale() * exact.astype(float32)
        return value - self._floor(floors) if self.coding.offsets else value


@dataclass(frozen=True)
class Plain:
    """Stands for the layout of weights that are floats."""

    cols: int

    @property
    def words(self) -> int:
        """The length of a contiguous row, in the elements of its pointer."""
        return self.cols


class PlainBlock(NamedTuple):
    """32 floats of 16 bits, two in each word."""

    words: list[Any]

    def pairs(self, quad: int, dtype: DType) -> list[Any]:
        first, last = self.words[2 * quad : 2 * quad + 2]
        return [
            lang.permute_bytes(first, last, (2 * a, 2 * a + 1, 2 * b, 2 * b + 1)) for a, b in PAIRS
        ]


def has_small_factors(coding: Coding) -> bool:
    """Whether each block has a factor for its scale and one for its floor, both below 64."""
    return coding.offsets and coding.factor_bytes == 2 and coding.runs == 1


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

    scales, factors = place(layout.scales, _scale_dtype(coding), 1, coding.span // BLOCK), None
    if coding.factor_bytes:
        kind = uint16 if coding.factor_bytes == 2 else uint8
        factors = read(place(layout.factors, kind, 1), 1)[0].astype(int32)
    low, high = place(0, uint32, coding.low_bits), place(layout.high, uint32, coding.high_bits)
    return Block(coding, low, high, read(scales, 1)[0].astype(uint32), factors)


def loaded_blocks(
    row: Pointer, layout: Layout | Plain, first: Any, count: int, read: Reader = Pointer.load
) -> list[Any]:
    """One or two neighbours, in few loads. ``count`` divides ``first``, and the blocks of a row."""
    if isinstance(layout, Plain):
        return [_plain_block(row + (first + i) * BLOCK) for i in range(count)]
    coding, wide = layout.coding, {1: uint8, 2: uint16, 4: uint32}

    def section(start: int, nbytes: int, blocks: int = 1) -> list[Any]:
        """Each block's words in a section that has ``nbytes`` for so many ``blocks``."""
        total = nbytes * max(1, count // blocks)
        unit = min(total, 4)
        own = (row.view(wide[unit]) + first // max(blocks, count) * (total // unit)).computed()
        got = [x.astype(uint32) for x in read(own + start * 4 // unit, total // unit)]
        if total == nbytes:
            return [got] * count
        if nbytes < 4:
            return [[got[0] >> 8 * nbytes * i & 256**nbytes - 1] for i in range(count)]
        return [got[i : i + nbytes // 4] for i in range(0, len(got), nbytes // 4)]

    absent = [[None]] * count
    factors = section(layout.factors, coding.factor_bytes) if coding.factor_bytes else absent
    scales = section(layout.scales, _scale_dtype(coding).itemsize, coding.span // BLOCK)
    high = section(layout.high, 4 * coding.high_bits) if coding.high_bits else absent
    return [
        Block(coding, low, top, scale, None if factor is None else factor.astype(int32))
        for low, top, (scale,), (factor,) in zip(
            section(0, 4 * coding.low_bits), high, scales, factors, strict=True
        )
    ]


def _plain_block(first: Pointer) -> PlainBlock:
    if first.is_aligned(BLOCK):
        return PlainBlock(load_parts(first, BLOCK))
    return PlainBlock(packed([as_stored(first)[i] for i in range(BLOCK)]))


@lang.compile_time
def _scale_dtype(coding: Coding) -> DType:
    return uint8 if coding.powers else uint32 if coding.offsets else uint16


def left_operand(blocks: Sequence[Any], quad: int, dtype: DType) -> Fragment:
    """A quad of two blocks, whose rows lie half a fragment apart."""
    upper, lower = [block.pairs(quad, dtype) for block in blocks]
    return Fragment(dtype, [upper[0], lower[0], upper[1], lower[1]])


def prefetching(pointer: Pointer, count: int) -> list[Any]:
    """A `Reader` that only starts the memory on its way to the cache."""
    pointer.prefetch()
    return [lang.cast(0, pointer.dtype)] * count


def compiled_for(call: Call, *scratch: Spec) -> dict[str, Any]:
    """The keywords of a launch. Matrices that differ only in their rows share a kernel."""
    given = call.params["layout"]
    layout = replace(given, rows=0) if given else Plain(call.inputs[0].shape[-1])
    index = int64 if any(spec.size >= 2**31 for spec in scratch) else index_dtype(call)
    return {"index": index, "contract": True, "layout": layout}
