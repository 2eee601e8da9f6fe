"""The shape of ``streamed.cu``. Its constants were set by 1B to 70B models on an H200."""

import numpy as np

from crosswire.plugin import Call, Handle, Kernel
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.quant import BLOCK, Layout
from crosswire_cuda.common.loops import WARP
from crosswire_cuda.device.compile import HOPPER, generation
from crosswire_cuda.device.launch import launcher
from crosswire_cuda.quant.call import compiled, neighbours

THREADS = 512
MOST_ROWS = 8
MOST_HELD = 4
"""Blocks of activations that fit in a thread's registers, for all its tokens together."""
ROOM = 200 << 10
"""A block's shared memory. With half or less, blocks that start early pair up on half of the
multiprocessors. What is left lets attention start beside it."""
FEWEST_SLOTS, MOST_SLOTS = 4, 64
PARTIAL_BYTES = 16 << 10
"""For the sums of a block's rows. More rows than that holds take several waves of blocks."""
SUMMARY_BYTES = 8
BOOKKEEPING_BYTES = 2 << 10
"""Enough for the ring's barriers, the sums of squares, and padding."""


def kernel(call: Call) -> Kernel | None:
    """None where a row is too long for the registers, or for the ring."""
    layout: Layout = call.params["layout"]
    info, around, (count, length) = call.device.info, neighbours(call), call.outputs[0].shape
    blocks, row_bytes = layout.cols // BLOCK, 4 * layout.words
    own = ceil_div(blocks, THREADS)
    if own > MOST_HELD:
        return None
    lanes = ceil_div(blocks, own * WARP) * WARP
    teams = THREADS // lanes
    tokens = min(next_power_of_two(count), MOST_HELD // next_power_of_two(own))

    passes, partial_bytes = ceil_div(count, tokens), 4 * tokens * lanes // WARP << around.gated
    wave = max(1, info.compute_units // passes)
    grid = min(wave * ceil_div(length * partial_bytes, wave * PARTIAL_BYTES), length)
    share, longer = divmod(length, grid)
    shared = blocks * (BLOCK + SUMMARY_BYTES) + BOOKKEEPING_BYTES
    shared += (share + MOST_ROWS) * partial_bytes
    rows, slots = MOST_ROWS, 0
    if generation(call.device) >= HOPPER:
        rows, slots = _ring(teams, (min(ROOM, info.local_memory) - shared) // row_bytes)
        shared += slots * rows * row_bytes
    if shared > info.local_memory:
        return None

    sizes = {"OWN": own, "LANES": lanes, "TEAMS": teams, "ROWS": rows, "SLOTS": slots}
    code = compiled(call, "streamed", TOKENS=tokens, **sizes, **around.before, **around.after)
    constants = count, length, np.int32(share), np.int32(longer), around.eps
    launch = launcher(code, (grid, passes), teams * lanes + WARP, 5, *constants, shared=shared)

    def run(*handles: Handle) -> None:
        launch(*handles[:2], handles[around.norm], handles[around.residual], handles[-1])

    return Kernel(run, "streamed weights", capturable=True)


def _ring(teams: int, room: int) -> tuple[int, int]:
    """The rows in a slot and the slots, given room for so many rows. No teams share a slot."""
    fewest, rows = max(2, ceil_div(FEWEST_SLOTS, teams)), MOST_ROWS
    while rows > 1 and teams * fewest * rows > room:
        rows //= 2
    return rows, teams * max(2, min(room // rows, MOST_SLOTS) // teams)
