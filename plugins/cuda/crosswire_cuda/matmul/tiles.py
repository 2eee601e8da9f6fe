"""The tiles of ``pipeline.cu``, and the choice among them."""

from typing import NamedTuple

from crosswire.gpu.epilogues import WIDEST_STORE
from crosswire.plugin import Device
from crosswire.plugin.layout import ceil_div, round_up
from crosswire_cuda.device.hopper import LINE_BYTES, WARP_GROUP

ROWS = STEP = 64
"""The rows of a pair of warp groups, and the terms of a step."""
BARRIER_BYTES = 256
MOST_SLOTS = 8
FILLERS = 2
WIDEST_UNTRADED = 128

CLOCKS_PER_US = 1700
LOADED_PER_CLOCK = 56
STORED_PER_CLOCK = 24
TILE_CLOCKS, SHARING_CLOCKS = 400, 900


class Tile(NamedTuple):
    pairs: int
    columns: int
    shares: int = 1

    @property
    def rows(self) -> int:
        return self.pairs * ROWS

    @property
    def trades_registers(self) -> bool:
        return self.columns > WIDEST_UNTRADED

    @property
    def threads(self) -> int:
        return 2 * self.pairs * WARP_GROUP + (WARP_GROUP if self.trades_registers else 32 * FILLERS)

    @property
    def pitch(self) -> int:
        """Of the staged sums. The padding puts neighbouring rows in different banks."""
        return self.columns + WIDEST_STORE

    def first_columns(self, along_inner: bool) -> int:
        """A wide tile takes two instructions, as each must fit in an even share of registers."""
        if not self.trades_registers:
            return self.columns
        return self.columns // 2 if along_inner else WIDEST_UNTRADED

    def covering(self, m: int, n: int) -> int:
        return ceil_div(m, self.rows) * ceil_div(n, self.columns)

    def slot_bytes(self, along_inner: bool) -> int:
        return (self.rows + round_up(self.columns, 1 if along_inner else STEP)) * LINE_BYTES

    def memory(self, device: Device, along_inner: bool) -> tuple[int, int]:
        """The slots of the ring, and the bytes of shared memory."""
        own = self.rows // self.shares
        fixed = own * (2 * self.pitch + 4 * self.columns * (self.shares - 1)) + BARRIER_BYTES
        slots = min(MOST_SLOTS, (device.info.local_memory - fixed) // self.slot_bytes(along_inner))
        return slots, fixed + slots * self.slot_bytes(along_inner)


TILES = (
    *[Tile(2, columns) for columns in (256, 192, 160, 128, 64)],
    *[Tile(1, 128), Tile(1, 64), Tile(1, 64, 2), Tile(1, 64, 4)],
)


def quickest(device: Device, m: int, n: int, steps: int, along_inner: bool) -> Tile:
    units = device.info.compute_units

    def clocks(tile: Tile) -> float:
        step = max(2 * tile.pairs * tile.columns, tile.slot_bytes(along_inner) / LOADED_PER_CLOCK)
        summing = ceil_div(steps, tile.shares) * step + TILE_CLOCKS
        storing = 2 * tile.rows * tile.columns / tile.shares / STORED_PER_CLOCK
        waves = ceil_div(tile.covering(m, n) * tile.shares, units)
        sharing = SHARING_CLOCKS * (tile.shares > 1)
        return summing + (waves - 1) * max(summing, storing) + storing + sharing

    def fits(tile: Tile) -> bool:
        return tile.shares == 1 or (
            tile.shares <= steps and tile.covering(m, n) * tile.shares <= units
        )

    return min(filter(fits, TILES), key=clocks)
