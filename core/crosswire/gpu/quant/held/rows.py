"""The weights of one group, as the lines of its turns."""

from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.quant.blocks import Reader
from crosswire.gpu.quant.held.shapes import Shape
from crosswire.lang import Pointer
from crosswire.lang.fragments import LANES, SIDE
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.quant import Layout


class Rows(NamedTuple):
    """The group has a ``part`` of the columns, and outputs up to ``end`` of the ``length``."""

    words: Pointer
    layout: Layout
    shape: Shape
    length: Any
    end: Any
    part: Any
    gated: bool

    @property
    def height(self) -> int:
        """The outputs of a turn."""
        return SIDE >> self.gated

    @property
    def read(self) -> Reader:
        return Pointer.stream if self.shape.once else Pointer.load

    def slice_(self) -> Any:
        """The number of this sub-group's slice among all those of a row."""
        return self.part * self.shape.slices + lang.local_id() // LANES

    def line(self, output: Any, number: Any) -> Pointer:
        """A row of the turn that starts at ``output``. The last stands in for any past the end."""
        own = min(output + number % self.height, self.length - 1)
        own += number // self.height * self.length if self.gated else 0
        return self.words + own * self.layout.words

    def prefetch(self, output: Any) -> None:
        """The whole rows of a turn, which the groups of all parts take in turn."""
        parts, count = ceil_div(self.layout.cols, self.shape.cols), self.end - output
        is_own = (lang.local_id() == 0) & (count > 0) & (output // self.height % parts == self.part)
        if isinstance(self.layout, Layout) and is_own:
            for number in lang.unrolled(0, SIDE, self.height):
                self.line(output, number).prefetch_run(min(count, self.height) * self.layout.words)
