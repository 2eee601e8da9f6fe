"""Calls of ``gather`` and ``scatter``, as loops over the selected shape."""

import math
from typing import NamedTuple

from crosswire.plugin.call import Call
from crosswire.plugin.layout import broadcast_strides
from crosswire.plugin.spec import Shape, Spec, row_major


class Selection(NamedTuple):
    """The operands, and their strides over the shape of ``selected``."""

    array: Spec
    selected: Spec
    """What is got, or is to be set."""
    indices: tuple[Spec, ...]
    axis: int

    @property
    def picks(self) -> range:
        """The axes of ``selected`` along which the indices change."""
        count = self.selected.ndim - self.array.ndim + len(self.indices)
        return range(self.axis, self.axis + count)

    @property
    def picked(self) -> Shape:
        """What the indices broadcast to."""
        return self.selected.shape[self.picks.start : self.picks.stop]

    @property
    def lengths(self) -> Shape:
        """Of the indexed axes."""
        return self.array.shape[self.axis :][: len(self.indices)]

    @property
    def steps(self) -> Shape:
        """The strides of the indexed axes."""
        return self.array.strides[self.axis :][: len(self.indices)]

    @property
    def pick_count(self) -> int:
        return math.prod(self.picked)

    @property
    def place_count(self) -> int:
        """How many different picks there could be."""
        return math.prod(self.lengths)

    def strides(self) -> list[Shape]:
        """Of ``array`` but for its indexed axes, of ``selected``, and of each index."""
        picked, own, axis = self.picked, self.array.strides, self.axis
        within = own[:axis] + (0,) * len(picked) + own[axis + len(self.indices) :]
        of_indices = [self._spread(broadcast_strides(index, picked)) for index in self.indices]
        return [within, self.selected.strides, *of_indices]

    def numbering(self) -> Shape:
        """The strides that number the picks in row-major order."""
        return self._spread(row_major(self.picked))

    def _spread(self, strides: Shape) -> Shape:
        return (0,) * self.axis + strides + (0,) * (self.selected.ndim - self.picks.stop)


def selection_of(call: Call) -> Selection:
    """The selection of a ``gather`` or a ``scatter``."""
    x, axis = call.inputs[0], call.params["axis"]
    if call.op.updates:
        return Selection(x, call.inputs[1], call.inputs[2:], axis)
    return Selection(x, call.outputs[0], call.inputs[1:], axis)
