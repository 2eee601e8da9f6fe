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
WIDEST_UNTRADED = 128

# Fitted to about 100 products and convolutions on an H200, each timed in every tile.
STEP_US = {
    (2, 256): 0.69,
    (2, 192): 0.523,
    (2, 160): 0.487,
    (2, 128): 0.363,
    (2, 64): 0.203,
    (1, 128): 0.16,
    (1, 64): 0.102,
}
"""By a tile's pairs and columns."""
START_US, SHARING_US = 1.77, 0.78
CACHED_BYTES_PER_US, UNCACHED_BYTES_PER_US = 13.3e6, 2.8e6
COLUMN_US, EPILOGUE_STEP_US, OTHER_US = 0.0047, 0.0004, 0.004
"""Storing a column, and what each step of a pair's epilogue and each array that it reads add."""
CLUSTERED = {2: 1.0, 4: 0.85}
"""The share of the multiprocessors that clusters of so many blocks can occupy."""


class Work(NamedTuple):
    """What the time of a product depends on."""

    rows: int
    columns: int
    steps: int
    along_inner: bool
    epilogue_steps: int
    others: int
    """The epilogue's arrays that are as large as the result."""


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
        return (2 * self.pairs + 1) * WARP_GROUP

    @property
    def pitch(self) -> int:
        """Of the staged sums. The padding puts neighbouring rows in different banks."""
        return self.columns + WIDEST_STORE

    def first_columns(self, along_inner: bool) -> int:
        """A wide tile takes two instructions, as each must fit in an even share of registers."""
        if not self.trades_registers:
            return self.columns
        return self.columns // 2 if along_inner else WIDEST_UNTRADED

    def covering(self, work: Work) -> int:
        return ceil_div(work.rows, self.rows) * ceil_div(work.columns, self.columns)

    def slot_bytes(self, along_inner: bool) -> int:
        return (self.rows + round_up(self.columns, 1 if along_inner else STEP)) * LINE_BYTES

    def memory(self, device: Device, along_inner: bool) -> tuple[int, int]:
        """The slots of the ring, and the bytes of shared memory."""
        own = self.rows // self.shares
        fixed = own * (2 * self.pitch + 4 * self.columns * (self.shares - 1)) + BARRIER_BYTES
        slots = min(MOST_SLOTS, (device.info.local_memory - fixed) // self.slot_bytes(along_inner))
        return slots, fixed + slots * self.slot_bytes(along_inner)


TILES = *[Tile(*size) for size in STEP_US], *[Tile(1, 64, shares) for shares in CLUSTERED]


def quickest(device: Device, work: Work) -> Tile:
    def fits(tile: Tile) -> bool:
        room = CLUSTERED[tile.shares] * device.info.compute_units
        return tile.shares <= work.steps and tile.covering(work) * tile.shares <= room

    fitting = [tile for tile in TILES if tile.shares == 1 or fits(tile)]
    return min(fitting, key=lambda tile: _from_the_cache(device, work, tile))


def microseconds(device: Device, work: Work) -> float:
    """With the quickest tile."""
    nbytes = (work.rows + work.columns) * work.steps * LINE_BYTES
    fetching = nbytes / UNCACHED_BYTES_PER_US * (nbytes > device.info.cache)
    return max(fetching, _from_the_cache(device, work, quickest(device, work)))


def _from_the_cache(device: Device, work: Work, tile: Tile) -> float:
    blocks = tile.covering(work) * tile.shares
    waves = ceil_div(blocks, device.info.compute_units)
    loading = tile.slot_bytes(work.along_inner) * blocks / waves / CACHED_BYTES_PER_US
    summing = ceil_div(work.steps, tile.shares) * max(STEP_US[tile[:2]], loading)
    epilogue = EPILOGUE_STEP_US * tile.pairs * work.epilogue_steps + OTHER_US * work.others
    storing = tile.columns / tile.shares * (COLUMN_US + epilogue)
    start = START_US + SHARING_US * (tile.shares > 1)
    return start + summing + (waves - 1) * max(summing, storing) + storing
