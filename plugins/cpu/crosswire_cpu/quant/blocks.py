"""Decodes the blocks of every format. Each lane has a row of its own."""

from typing import Any, NamedTuple

from crosswire.plugin.dtypes import float16, float32, int32, int64, uint8, uint16, uint32
from crosswire.plugin.quant import BLOCK, CPU_TILE, Coding, Layout
from crosswire_cpu.common.code import Code
from crosswire_cpu.common.pointers import Pointer, decoded
from crosswire_cpu.common.values import Value, joined, where
from crosswire_cpu.device import target
from crosswire_cpu.quant.dots import looked_up, zero_of

LANES = target.lanes(uint32)
QUADS = BLOCK // 4


class Sizes(NamedTuple):
    """A `Layout` as the kernels read it."""

    rows: Any
    blocks: Any
    high: Any
    factors: Any
    scales: Any
    words: Any


def sizes_of(layout: Layout) -> Sizes:
    sections = layout.high, layout.factors, layout.scales, layout.words
    return Sizes(layout.rows, layout.cols // BLOCK, *sections)


class Packed(NamedTuple):
    """Neighbouring rows of a tile."""

    coding: Coding
    sizes: Sizes
    start: Pointer
    lanes: int

    def codes(self, block: Value, quad: int) -> Value:
        """Four unsigned bytes in each lane, in which `zero_of` the coding stands for 0."""

        def section(first: Value | int, bits: int) -> Value:
            word = self._word(first + block * bits + quad % bits)
            return (word >> bits * (quad // bits)) & 0x01010101 * ((1 << bits) - 1)

        coding = self.coding
        codes = section(0, coding.low_bits)
        if coding.high_bits:
            codes |= section(self.sizes.high, coding.high_bits) << coding.low_bits
        return looked_up(codes, coding) if coding.table else codes

    def scales(self, block: Value) -> list[Value]:
        """One for each run, and then a floor for each run if there are offsets."""
        coding = self.coding
        if coding.powers:
            power = self._field(self.sizes.scales, block, 8) & 255
            return [where(power < 2, power + 1 << 21, power - 1 << 23).view(float32)]
        span, parts = block >> (coding.span // BLOCK).bit_length() - 1, 1 + coding.offsets
        halves = [self._field(self.sizes.scales, parts * span + part, 16) for part in range(parts)]
        scales = [decoded(half.to(uint16), float16) for half in halves]
        if not coding.factor_bytes:
            return scales
        factors = self._field(self.sizes.factors, block, 8 * coding.factor_bytes).view(int32)
        bits = 8 * coding.factor_bytes // (coding.runs * parts)

        def factor(index: int) -> Value:
            if coding.offsets:
                return factors >> bits * index & (1 << bits) - 1
            return factors << 24 - 8 * index >> 24

        return [
            scale * factor(run * parts + part).to(float32)
            for part, scale in enumerate(scales)
            for run in range(coding.runs)
        ]

    def _word(self, index: Value) -> Value:
        return (self.start + index * CPU_TILE).load(self.lanes)

    def _field(self, first: Value, index: Value, bits: int) -> Value:
        """A section's byte or pair of bytes, in the lowest bits."""
        each = 32 // bits
        word = self._word(first + (index >> each.bit_length() - 1))
        return word >> ((index & each - 1) * bits).to(uint32)


def unpacked_words(coding: Coding) -> int:
    """For one block of one row in a panel: its codes and its scales."""
    return QUADS + coding.runs * (1 + coding.offsets)


class Unpacked(NamedTuple):
    """The same rows in a panel, which holds ``vectors`` such sets."""

    coding: Coding
    start: Pointer
    vectors: int

    def codes(self, block: Value, quad: int) -> Value:
        return self._place(block, quad).load(LANES)

    def scales(self, block: Value) -> list[Value]:
        places = range(QUADS, unpacked_words(self.coding))
        return [self._place(block, index).load(LANES).view(float32) for index in places]

    def fill(self, block: Value, rows: Packed) -> None:
        vectors = [rows.codes(block, quad) for quad in range(QUADS)] + rows.scales(block)
        for index, vector in enumerate(vectors):
            self._place(block, index).store(vector.view(uint32))

    def _place(self, block: Value, index: int) -> Pointer:
        return self.start + (block * unpacked_words(self.coding) + index) * (self.vectors * LANES)


def checked_index(code: Code, given: Value, length: Value) -> Value:
    """An index, counted from the front. One that is out of range is the stage's status."""
    given = given.to(int64)
    index = where(given < 0, given + length, given)
    with code.when((index < 0) | (index >= length)):
        code.leave(given)
    return index


def dequantize_row(
    code: Code,
    item: Value,
    coding: Coding,
    words: Pointer,
    indices: Pointer,
    out: Pointer,
    *layout: Value,
) -> None:
    sizes, runs = Sizes(*layout), coding.runs
    row = checked_index(code, indices[item], sizes.rows)
    packed = Packed(coding, sizes, words + (row & -CPU_TILE) * sizes.words + row % CPU_TILE, 1)
    with code.loop(0, sizes.blocks) as block:
        codes = joined([packed.codes(block, quad) for quad in range(QUADS)]).view(uint8)
        scales = [scale.splat(BLOCK // runs) for scale in packed.scales(block)]
        values = (codes.to(float32) - zero_of(coding)) * joined(scales[:runs])
        values = values - joined(scales[runs:]) if coding.offsets else values
        (out + (item * sizes.blocks + block) * BLOCK).store(values)
