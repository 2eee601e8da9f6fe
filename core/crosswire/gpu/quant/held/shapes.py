"""How a product is cut among groups and their sub-groups. The 8B shape on an H200 set the rules."""

from typing import NamedTuple

from crosswire import gpu
from crosswire.gpu.quant import layers, routes
from crosswire.gpu.quant.blocks import has_small_factors
from crosswire.gpu.quant.halves import STEP
from crosswire.lang import fragments
from crosswire.lang.fragments import LANES, PLACES, SIDE
from crosswire.plugin import Call
from crosswire.plugin.layout import ceil_div, next_power_of_two

LINES = SIDE // 2
"""The tokens of half a fragment, and how far apart a work-item's rows lie."""
SUMS = len(PLACES) // 2
"""Those that a work-item has for so many tokens."""
MOST_TOKENS = 32
MOST_SLICES = 16
"""On one compute unit, where a work-item then has 128 registers."""
ROUND_BYTES = 96 << 10
"""The most shared memory for sums on one compute unit. Loads in flight need some of the rest."""
STAGED_PITCH = 44
"""The words of a row of `in_bytes`, which put eight rows in different banks."""
EXPERT_TURNS = 16
"""Of a group that has one expert. Fewer would spend their time on loading the tokens."""


class Shape(NamedTuple):
    """A group has ``slices`` sub-groups, each of which has ``depth`` steps of the columns."""

    tile: int
    depth: int
    slices: int
    turns: int
    """Of a round."""
    resident: int
    """The groups that share a compute unit."""
    in_bytes: bool
    once: bool
    """No other group reads the same weights."""

    @property
    def cols(self) -> int:
        """Of a part."""
        return self.slices * self.depth * STEP


def quickest(call: Call) -> tuple[Shape, int]:
    """A shape, and the outputs of a group."""
    limits, layout, cols = gpu.limits(call.device), call.params["layout"], call.inputs[0].shape[-1]
    (tokens, length, gated), is_routed = layers.sizes(call), layers.has_experts(call)
    most = min(MOST_SLICES, limits.group // LANES)
    tile = min(MOST_TOKENS, most * LINES, max(LINES, next_power_of_two(routes.together(call))))
    staged = 4 * (SIDE * STAGED_PITCH + tile * LINES)
    in_bytes = (
        fragments.multiplies_bytes(limits.target)
        and bool(layout and layout.coding.bits == 4 and has_small_factors(layout.coding))
        and tile < MOST_TOKENS
        and MOST_SLICES * staged + ROUND_BYTES // 2 <= limits.shared_bytes
    )
    is_light = layout and layout.coding.bits <= 6 and tile == LINES and cols % (2 * STEP) == 0
    depth = 2 if in_bytes or is_light else 1
    room = min(ROUND_BYTES, limits.shared_bytes - in_bytes * MOST_SLICES * staged)
    each = 4 * tile * SIDE
    parts = ceil_div(cols, depth * STEP * min(most, room // each))
    slices = max(tile // LINES, ceil_div(cols, depth * STEP * parts))
    resident, height = MOST_SLICES // slices, SIDE >> gated
    groups = max(1, limits.units * resident // (parts * routes.most_tiles(call, tile)))
    if is_routed:
        groups = max(groups, ceil_div(length, EXPERT_TURNS * height))
    turns = max(1, min(slices * LINES // tile, room // (resident * slices * each)))
    once = not is_routed and tokens <= tile
    shape = Shape(tile, depth, slices, turns, resident, in_bytes, once)
    return shape, ceil_div(length, groups * height) * height
