"""What a gather and a scatter share: the way from a selected element to its place in the array.

A *pick* is a position in the shape that the index arrays broadcast to, and a *place* is what the
indices there name in the indexed axes. Elements move as plain bits, so that all dtypes of one size
share a kernel.
"""

import math
from typing import Any, NamedTuple

from crosswire import gpu
from crosswire.gpu.common.indices import resolved
from crosswire.gpu.common.nests import Nest, nest
from crosswire.gpu.launching import REPORT
from crosswire.lang import Value
from crosswire.lang.conversions import unsigned
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import DType
from crosswire.plugin.layout import fold
from crosswire.plugin.selection import Selection

GROUP = 256
WITHIN, SELECTED, PICK = range(3)
"""The operands of the loops over the selected elements: the offset in the array but for its indexed
axes, the offset among the selected elements, and the pick."""


class Place(NamedTuple):
    offset: Any
    number: Any
    """In row-major order. It tells places apart even where their offsets are equal."""
    valid: Any
    """Every index is in range. Otherwise the other fields mean nothing."""


class Picks(NamedTuple):
    """The index arrays, and the lengths and strides of the axes that they index."""

    arrays: tuple[Any, ...]
    loops: Nest
    lengths: tuple[Any, ...]
    steps: tuple[Any, ...]
    report: Any

    def indices(self, pick: Value) -> list[Any]:
        return [array[self.loops.offset(k, pick)] for k, array in enumerate(self.arrays)]

    def place(self, indices: list[Any]) -> Place:
        """An index that is out of range is reported."""
        offset, number, valid = 0, 0, True
        for index, length, step in zip(indices, self.lengths, self.steps, strict=True):
            position, inside = resolved(index, length, self.report)
            offset, number = offset + position * step, number * length + position
            valid &= inside
        return Place(offset, number, valid)

    def place_of(self, pick: Value) -> Place:
        return self.place(self.indices(pick))


def arguments(
    selection: Selection, indices: list[gpu.Operand], index: DType
) -> tuple[Picks, Nest, int]:
    """The picks, the loops over the selected elements, and how many of those move as a vector."""
    x, selected = selection.array, selection.selected
    within, of_selected, *of_indices = selection.strides()
    elements = fold(selected.shape, [within, of_selected, selection.numbering()])
    loops = nest(fold(selected.shape, of_indices, selection.picks), index)
    in_runs = [strides[-1] for strides in elements.strides] == [1, 1, 0]
    width = math.gcd(VECTOR_BYTES // x.itemsize, elements.shape[-1]) if in_runs else 1
    picks = Picks(tuple(indices), loops, selection.lengths, selection.steps, REPORT)
    return picks, nest(elements, index), width


def as_bits(array: gpu.Operand) -> gpu.Operand:
    """The array as unsigned integers, unless its elements are wider than any."""
    return array if array.dtype.itemsize > 8 else array.view(unsigned(array.dtype))
