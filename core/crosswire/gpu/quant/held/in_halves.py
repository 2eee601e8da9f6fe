"""Slices for any weights, which are decoded to 16-bit floats and meet tokens of those.

A work-item has ``depth`` neighbouring blocks of its two rows, and the same columns of its tokens.
In a token's record, the vectors of a row's four work-items take turns, and its unit comes last.
"""

from typing import Any

from crosswire import lang
from crosswire.gpu.quant import halves
from crosswire.gpu.quant.blocks import PAIRS, QUAD, QUADS, left_operand, loaded_blocks
from crosswire.gpu.quant.halves import STEP
from crosswire.gpu.quant.held.rows import Rows
from crosswire.gpu.quant.held.shapes import LINES, Shape
from crosswire.gpu.quant.layers import Norm
from crosswire.lang import Pointer, fragments
from crosswire.lang.fragments import LANES, ROW_LANES, Fragment
from crosswire.plugin import DType
from crosswire.plugin.dtypes import float32
from crosswire.plugin.quant import BLOCK

VECTOR_WORDS = 4
AHEAD = 2
"""The turns by which prefetches lead."""


def record_words(shape: Shape) -> int:
    return shape.cols // 2 + VECTOR_WORDS


def columns(item: Any) -> list[Any]:
    """The two quads that a work-item rounds."""
    return [2 * QUAD * item, 2 * QUAD * item + QUAD]


def round_to(
    record: Pointer,
    values: list[Any],
    squares: list[Any],
    norm: Norm,
    cols: int,
    shape: Shape,
    dtype: DType,
) -> None:
    item, run = lang.local_id(), shape.depth * QUADS // 2
    (factor, inverse), unit = halves.scaling([max(map(abs, values)), *squares], cols, norm, dtype)
    own = [values[first + i] * factor * inverse for first in (0, QUAD) for i in sum(PAIRS, ())]
    vector = (item // (run * ROW_LANES) * run + item % run) * ROW_LANES + item // run % ROW_LANES
    if item < shape.cols // len(own):
        (record + vector * VECTOR_WORDS).store(fragments.rounded(own, dtype).words)
    if item == 0:
        (record + shape.cols // 2).view(float32)[0] = unit


def unit_of(record: Pointer, shape: Shape) -> Any:
    return (record + shape.cols // 2).view(float32)[0]


def load(rows: Rows, output: Any) -> Any:
    depth, layout, row = rows.shape.depth, rows.layout, fragments.corner()[0]
    first = (rows.slice_() * ROW_LANES + lang.local_id() % ROW_LANES) * depth
    first, lines = min(first, layout.cols // BLOCK - depth), (row, row + LINES)
    return [loaded_blocks(rows.line(output, i), layout, first, depth, rows.read) for i in lines]


class Held:
    """A sub-group's slice of the tokens, given the record of each of a work-item's own."""

    @lang.compile_time
    def __init__(self, records: list[Pointer], rows: Rows, dtype: DType) -> None:
        length, item = rows.shape.depth * STEP // 2, lang.local_id()
        start, self.dtype = item // LANES * length + item % ROW_LANES * VECTOR_WORDS, dtype
        skips = range(0, length, ROW_LANES * VECTOR_WORDS)
        starts = [(record + start).computed() for record in records]
        self.lines = [[x for i in skips for x in (own + i).load(VECTOR_WORDS)] for own in starts]

    def take(self, packed: Any) -> Any:
        return packed

    def multiply(self, packed: Any) -> list[Any]:
        """The sums of each eight tokens in turn."""
        last = len(self.lines) - 1
        pairs = [(self.lines[j], self.lines[min(j + 1, last)]) for j in range(0, last + 1, 2)]
        sums = [fragments.zeros() for _ in pairs]
        for number, blocks in enumerate(zip(*packed, strict=True)):
            for quad in lang.unrolled(QUADS):
                left, at = left_operand(blocks, quad, self.dtype), 2 * (number * QUADS + quad)
                for j, both in enumerate(pairs):
                    right = Fragment(self.dtype, [line[at + i] for i in (0, 1) for line in both])
                    sums[j] = fragments.multiply_add(left, right, sums[j])
        return [x for fragment in sums for x in fragment]
