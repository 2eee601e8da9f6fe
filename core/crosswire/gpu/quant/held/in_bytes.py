"""Slices for Q4_K, whose codes meet int8 tokens as they are. That takes a third less arithmetic.

A slice is one span. A product of bytes takes one block, of which each work-item needs one word, so
the weights pass through shared memory. Its sums are multiplied by the block's factor and by the
token's scale. The floors of all eight blocks take one more product, in bfloat16.

In a token's record, each vector has the quads that one work-item needs of two blocks. Two words
for each block follow: its scale, and its sum as two bfloat16 terms.
"""

import operator
from typing import Any

from crosswire import lang
from crosswire.gpu.common.joins import each_sum
from crosswire.gpu.quant.blocks import EACH_BYTE, HALF, QUAD, Block
from crosswire.gpu.quant.held.rows import Rows
from crosswire.gpu.quant.held.shapes import LINES, STAGED_PITCH, SUMS, Shape
from crosswire.gpu.quant.layers import Norm
from crosswire.gpu.quant.tokens import as_bytes, norm_factor
from crosswire.lang import Pointer, Team, fragments
from crosswire.lang.fragments import LANES, ROW_LANES, SIDE, Fragment
from crosswire.plugin import DType
from crosswire.plugin.dtypes import bfloat16, float16, float32, int32, uint32
from crosswire.plugin.quant import BLOCK

BLOCKS = 8
"""Of a slice."""
VECTOR_WORDS = 4
AHEAD = 0
"""With prefetches, a layer takes longer (the 8B shape on an H200)."""
FACTORS, SCALES = BLOCKS * HALF, BLOCKS * HALF + VECTOR_WORDS
"""Where those follow the codes in a staged row."""
CARRIER, CARRIER_BITS, UNIT = 0.75, 0x3F400000, 2.0**-24
"""Adding an integer below 2^22 to the bits of this float32 adds so many units to its value."""


def record_words(shape: Shape) -> int:
    return shape.cols // QUAD + shape.cols // BLOCK * 2


def columns(item: Any) -> list[Any]:
    """The two quads that a work-item rounds."""
    first = item // HALF * BLOCK + item % HALF * QUAD
    return [first, first + BLOCK // 2]


def round_to(
    record: Pointer,
    values: list[Any],
    squares: list[Any],
    norm: Norm,
    cols: int,
    shape: Shape,
    dtype: DType,
) -> None:
    team, block = Team(HALF), lang.local_id() // HALF
    quads, scale = as_bytes(values, team)
    total = team.reduce(sum([lang.dot4(EACH_BYTE, quad, 0) for quad in quads]), operator.add)
    if squares:
        scale *= norm_factor(Team(lang.group_size()).reduce(squares, each_sum), cols, norm.eps)
    whole = total.astype(float32) * UNIT * scale
    first = whole.astype(bfloat16).astype(float32)
    if block < shape.cols // BLOCK:
        (record + (block // 2 * HALF + team.member) * VECTOR_WORDS + block % 2 * 2).store(quads)
        if team.member == 0:
            terms = fragments.rounded([first, whole - first], bfloat16).words
            (record + (shape.cols // QUAD + 2 * block)).store([scale.view(uint32), *terms])


def unit_of(record: Pointer, shape: Shape) -> Any:
    return 1 / UNIT


def load(rows: Rows, output: Any) -> Any:
    """Four vectors of codes, and one that has a row's factors or its scales."""
    lane, layout = lang.local_id() % LANES, rows.layout
    span = min(rows.slice_(), layout.cols // (BLOCKS * BLOCK) - 1)
    first, lines = (span * BLOCKS + lane % BLOCKS) * HALF, range(0, SIDE, LANES // BLOCKS)
    codes = [rows.line(output, lane // BLOCKS + i) + first for i in lines]
    scales = layout.scales + span // VECTOR_WORDS * VECTOR_WORDS
    last = rows.line(output, lane % SIDE)
    last += lang.where(lane < SIDE, layout.factors + span * VECTOR_WORDS, scales)
    return [rows.read(each, VECTOR_WORDS) for each in (*codes, last)], span % VECTOR_WORDS


def _own(dtype: DType, shape: Shape, length: int) -> Pointer:
    """Shared memory of this sub-group."""
    return lang.shared(dtype, shape.slices * length) + lang.local_id() // LANES * length


class Held:
    """A sub-group's slice of the tokens, given the record of each of a work-item's own."""

    @lang.compile_time
    def __init__(self, records: list[Pointer], rows: Rows, dtype: DType) -> None:
        own, member = lang.local_id() // LANES, lang.local_id() % ROW_LANES
        shape, size, row = rows.shape, LINES * BLOCKS, fragments.corner()[0]
        self.coding, self.staged = rows.layout.coding, _own(uint32, shape, SIDE * STAGED_PITCH)
        scales = _own(float32, shape, len(records) * size)
        self.lines, self.totals = [], []
        for record in records:
            start = (record + (own * size + member * VECTOR_WORDS)).computed()
            skips = range(0, size, ROW_LANES * VECTOR_WORDS)
            self.lines.append([x for i in skips for x in (start + i).load(VECTOR_WORDS)])
            start = record + (shape.cols // QUAD + (own * ROW_LANES + member) * VECTOR_WORDS)
            self.totals.append(start.load(VECTOR_WORDS))
        # Each work-item has the scales of two blocks of one token, and needs all blocks of two.
        for j, summaries in enumerate(self.totals):
            for i in 0, 1:
                place = j * size + (member * ROW_LANES + row // 2) * VECTOR_WORDS + 2 * i + row % 2
                scales[place] = summaries[2 * i].view(float32)
        lang.sub_group_barrier()
        self.memory = (scales + member * VECTOR_WORDS).computed()
        found = [[self._scales(j, b) for b in range(0, BLOCKS, 2)] for j in range(len(records))]
        self.kept = found[0]
        self.starts = [
            [-CARRIER * sum([four[i] + four[i + 2] for four in line]) for i in (0, 1)] * 2
            for line in found
        ]

    def _scales(self, j: int, block: int) -> list[Any]:
        """Those of this work-item's two tokens, for a block and for the next."""
        return (self.memory + (j * BLOCKS + block) * LINES).load(VECTOR_WORDS)

    def take(self, packed: Any) -> Any:
        """What `multiply` needs of a turn's loads, whose registers are then free."""
        (*codes, last), lane = packed[0], lang.local_id() % LANES
        own = (self.staged + (lane // BLOCKS * STAGED_PITCH + lane % BLOCKS * HALF)).computed()
        lang.sub_group_barrier()
        for i, vector in enumerate(codes):
            (own + i * (LANES // BLOCKS) * STAGED_PITCH).store(vector)
        place = lane % SIDE * STAGED_PITCH + FACTORS + lane // SIDE * VECTOR_WORDS
        (self.staged + place).store(last)
        lang.sub_group_barrier()
        return packed[1]

    def multiply(self, scale: Any) -> list[Any]:
        """The sums of each eight tokens in turn. ``scale`` is the span's place in its vector."""
        rows = [self.staged + (fragments.corner()[0] + i) * STAGED_PITCH for i in (0, LINES)]
        sums, member = self._multiples(rows), lang.local_id() % ROW_LANES
        given = [(row[SCALES + scale], row[FACTORS + member]) for row in rows]
        blocks = [self._block(None, *each, i) for i in (0, 1) for each in given]
        floors = [block.integers(0)[1].astype(float32) for block in blocks]
        left, results = fragments.rounded([x for x in floors for _ in (0, 1)], bfloat16), []
        for line, totals in zip(sums, self.totals, strict=True):
            right = Fragment(bfloat16, [totals[i] for i in (1, 1, 3, 3)])
            less = fragments.multiply_add(left, right, fragments.zeros())
            results += [blocks[k // 2].scaled(line[k], less[k]) for k in range(SUMS)]
        return results

    def _multiples(self, rows: list[Pointer]) -> list[list[Any]]:
        """The products of the tokens with ``factor * code``, in `UNIT`."""
        factors = [(row + FACTORS).load(VECTOR_WORDS) for row in rows]
        sums, codes = [list(start) for start in self.starts], self.staged.view(float16)
        for first in lang.unrolled(0, BLOCKS, 2):
            words = fragments.load(codes, 2 * STAGED_PITCH, 2 * first * HALF).words
            for j, (line, own) in enumerate(zip(self.lines, sums, strict=True)):
                # Only eight tokens leave registers for their scales.
                scales = self._scales(j, first) if sums[1:] else self.kept[first // 2]
                for i in lang.unrolled(2):
                    both = zip(words[2 * i : 2 * i + 2], factors, strict=True)
                    blocks = [self._block(word, None, each[first // 2], i) for word, each in both]
                    left = [block.codes(quad) for quad in (0, HALF) for block in blocks]
                    dots = fragments.multiply_bytes(left, line[2 * (first + i) :][:2])
                    for k in lang.unrolled(SUMS):
                        carried = dots[k] * blocks[k // 2].integers(0)[0] + CARRIER_BITS
                        own[k] = lang.fma(carried.view(float32), scales[2 * i + k % 2], own[k])
        return sums

    def _block(self, word: Any, scales: Any, factors: Any, which: int) -> Block:
        """One of the two whose ``factors`` share a word. ``word`` has this work-item's codes."""
        own = (factors >> 16 * which & 0xFFFF).astype(int32)
        return Block(self.coding, [word] * HALF, None, scales, own)
