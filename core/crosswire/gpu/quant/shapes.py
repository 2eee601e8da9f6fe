"""How `in_fragments` cuts a product among groups and their sub-groups."""

from typing import NamedTuple

from crosswire import gpu
from crosswire.gpu.common.tensor_cores import staged_size
from crosswire.gpu.quant.halves import STEP
from crosswire.gpu.quant.layers import sizes
from crosswire.gpu.quant.panels import Panel
from crosswire.lang.fragments import LANES, SIDE
from crosswire.plugin import Call
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.quant import Layout

LINES = SIDE // 2
"""The fewest tokens of a tile, and how far apart a work-item's rows lie."""


class Shape(NamedTuple):
    """A group has ``down`` by ``along`` sub-groups, over the rows and the columns of a stage."""

    tile: int
    """The tokens of a task."""
    stack: int
    """The fragments of weights that a sub-group has."""
    down: int
    along: int
    depth: int = 1
    """The steps that a sub-group takes in a stage."""
    slots: int = 2
    has_panels: bool = False
    """Whether the weights pass through the ring, rather than straight to registers."""
    resident: int = 1
    """The groups that share a compute unit."""
    once: bool = False
    ahead: int = 0
    late: bool = False

    @property
    def group(self) -> int:
        return self.down * self.along * LANES

    @property
    def rows(self) -> int:
        return self.down * self.stack * SIDE

    @property
    def cols(self) -> int:
        return self.along * self.depth * STEP

    @property
    def pitch(self) -> int:
        """Of a token's sums in shared memory."""
        return self.rows + 4

    @property
    def token_words(self) -> int:
        lines = max(self.tile, SIDE)
        return staged_size(lines, self.cols * self.tile // lines) // 2

    def panel(self, layout: Layout, rows: int) -> Panel | None:
        return Panel(layout.coding, rows, self.cols) if self.has_panels else None

    def slot_words(self, layout: Layout) -> int:
        panel = self.panel(layout, self.rows)
        filled = self.token_words + (self.rows * panel.words if panel else 0)
        return max(filled, self.along * min(self.tile, SIDE) * self.pitch)


def quickest(call: Call) -> tuple[Shape, int]:
    """A shape, and the parts of the columns."""
    limits, layout, (tokens, length, gated) = (
        gpu.limits(call.device),
        call.params["layout"],
        sizes(call),
    )
    if call.op.name == "expert_linear":
        each = ceil_div(tokens, call.inputs[1].shape[0])
        return Shape(min(64, max(LINES, next_power_of_two(each))), 2, 4, 1, resident=3), 1
    tile = min(64, max(LINES, next_power_of_two(tokens)))
    shape = Shape(tile, 2, 4, 1, resident=3)
    while 8 * shape.slot_words(layout) > limits.shared_bytes:
        shape = shape._replace(tile=shape.tile // 2)
    shape = shape._replace(down=min(shape.down, limits.group // LANES))
    tiles = ceil_div(length << gated, shape.rows) * ceil_div(tokens, shape.tile)
    return shape, max(1, min(limits.units * 3 // tiles, layout.cols // STEP // 4))
