"""The tiles of the tiled product, and a model of its time that chooses among them.

The model's constants come from an H200's data sheet and from counting instructions. None is timed.
"""

from functools import cache
from typing import NamedTuple

from crosswire import gpu
from crosswire.gpu.matmul.sums import effort
from crosswire.plugin import Device, DType
from crosswire.plugin.layout import ceil_div

PADDING = 4
"""Elements after each row of a panel, with which a transposing store meets no bank twice."""
PRODUCTS_PER_US = 220_000
"""A compute unit's peak in float32."""
LINE_COST = 16
"""Moving an element of a panel through shared memory takes as long as this many products."""
LOAD_US = 0.4
"""A step takes at least as long as the loads for the next one."""
EXTRA_STEPS = 3
"""What the start of a tile and its stores cost."""
LAUNCH_US = 3
PARTIAL_BYTES_PER_US = 10_000
"""How fast one compute unit writes partial results and reads them again."""
SHORTEST_PART = 64
USUAL_SIDES = 1024, 1024
"""Of the result that a tile is chosen for while lengths vary."""


class Tile(NamedTuple):
    """A work-group computes ``height`` by ``width`` sums, each work-item ``rows`` by ``columns``.

    It takes ``depth`` elements of the inner axis at a step. Its work-items lie in blocks of 4 by 8.
    """

    height: int
    width: int
    rows: int
    columns: int
    depth: int
    resident: int
    """The groups that share a compute unit's 65,536 registers."""

    @property
    def group(self) -> int:
        return self.height // self.rows * (self.width // self.columns)

    @property
    def buffer(self) -> int:
        """The elements of shared memory for one step's two panels."""
        return self.depth * (self.height + self.width + 2 * PADDING)

    def covering(self, m: int, n: int) -> int:
        """The tiles of an output."""
        return ceil_div(m, self.height) * ceil_div(n, self.width)


TILES = {
    4: (Tile(128, 128, 8, 8, 8, 2), Tile(64, 64, 8, 4, 16, 4), Tile(32, 32, 4, 4, 16, 8)),
    8: (Tile(64, 64, 8, 4, 8, 3), Tile(32, 32, 4, 4, 8, 8)),
    16: (Tile(64, 32, 4, 2, 8, 2), Tile(32, 16, 4, 2, 8, 6)),
}
"""By the bytes of a sum. At most 64 registers hold sums, and the last tile fits any device."""


class Tiling(NamedTuple):
    microseconds: float
    tile: Tile
    span: int
    """The part of the inner axis that one work-group walks."""


def quickest(
    device: Device, total: DType, m: int, n: int, k: int, batch: int, may_split: bool = False
) -> Tiling:
    """The best tile for sums of dtype ``total``, and whether to cut the inner axis into parts."""
    units, options = gpu.limits(device).units, []
    for tile, step_us in _candidates(device, total):
        tiles, steps = batch * tile.covering(m, n), ceil_div(k, tile.depth)
        most = min(units * tile.resident // tiles, k // SHORTEST_PART) if may_split else 1
        for parts in (1, most) if most > 1 else (1,):
            groups, walk = ceil_div(tiles * parts, units), ceil_div(steps, parts)
            time = (walk + EXTRA_STEPS) * max(
                groups * step_us, ceil_div(groups, tile.resident) * LOAD_US
            )
            if parts > 1:
                partials = parts * batch * m * n * total.itemsize
                time += LAUNCH_US + partials / (PARTIAL_BYTES_PER_US * units)
            options.append(Tiling(time, tile, walk * tile.depth))
    return min(options)


@cache
def _candidates(device: Device, total: DType) -> list[tuple[Tile, float]]:
    """The tiles that fit, each with the time of a step."""
    limits, found = gpu.limits(device), []
    for tile in TILES[total.itemsize]:
        if tile.group <= limits.group and 2 * tile.buffer * total.itemsize <= limits.shared_bytes:
            moves = LINE_COST * (tile.height + tile.width) * total.itemsize // 4
            work = tile.depth * (tile.height * tile.width * effort(total) + moves)
            found.append((tile, work / PRODUCTS_PER_US))
    return found
