"""Lays out tokens for ``tiles.cu``, and launches it. 1B to 70B models on an H200 set the constants.

A *slab* is 64 places of 16 bits of each of a tile's tokens, so a step takes two. The 16-byte pieces
of a token are permuted there, as Hopper's tensor cores expect.
"""

from typing import NamedTuple

from crosswire import gpu, lang
from crosswire.gpu import compiling, launching
from crosswire.gpu.epilogues import Finishing
from crosswire.gpu.quant import halves, layers
from crosswire.gpu.quant.blocks import compiled_for
from crosswire.gpu.quant.halves import STEP
from crosswire.gpu.quant.layers import Norm, operands
from crosswire.gpu.quant.results import Results, joining
from crosswire.lang import Pointer
from crosswire.plugin import Call, Kernel, Spec, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.neighbours import neighbours_of
from crosswire.plugin.quant import Layout
from crosswire_cuda.device import hopper
from crosswire_cuda.device.hopper import WARP_GROUP
from crosswire_cuda.quant import decoding

REGISTERS = {2 * WARP_GROUP: 240, 3 * WARP_GROUP: 160}
"""Of each thread that multiplies, by how many do. Each two of them hold a row of a tile."""
FEWEST_TOKENS, MOST_TOKENS = 32, 256
FEW_TOKENS = 64
"""Up to here, decoding takes longer than the products, and handing over sums costs more than
leaving some multiprocessors idle."""
FEWEST_STEPS = 4
"""A shorter run would spend its time on handing over sums."""
NEARLY_FULL, MOSTLY_FULL = 0.9, 0.7
"""With this share of the blocks, giving each whole tiles or parts beats cutting the tiles evenly.
The second is for `FEW_TOKENS`."""
RING_BYTES = 128 << 10
BARRIER_BYTES = 16
PIECES = 8
"""Of a token in a slab, of as many places each."""


class Tiling(NamedTuple):
    """With several ``parts``, each block has one part of one tile, and another launch adds them."""

    tokens: int
    multipliers: int
    tiles: int
    blocks: int
    parts: int


def quant_slabs(
    x: Pointer, norm: Norm, slabs: Pointer, units: Pointer, *, layout: Layout, tile: int, runs: int
) -> None:
    """A group takes one of the ``runs`` of a token, each of which has a unit of its own."""
    token, run, cols = lang.group_id(), lang.group_id(1), layout.cols // runs
    first = (token // tile * runs + run) * tile * 2 * (halves.padded(cols) // STEP) + token % tile

    def find(piece: lang.Value) -> Pointer:
        line = first + piece // PIECES * tile
        return slabs + (line * PIECES + (piece ^ token) % PIECES) * PIECES

    unit = halves.narrow(x + (token * runs + run) * cols, norm, cols, slabs.dtype, find)
    if lang.local_id() == 0:
        units[(token // tile * runs + run) * tile + token % tile] = unit


def _tiling(call: Call) -> Tiling:
    (count, length, gated), units = layers.sizes(call), call.device.info.compute_units
    tokens = min(MOST_TOKENS, max(FEWEST_TOKENS, next_power_of_two(count)))
    rows, tall, is_few = length << gated, max(REGISTERS) // 2, tokens <= FEW_TOKENS
    is_tall = is_few and (rows % tall == 0 or rows >= tall * units)
    multipliers = max(REGISTERS) if is_tall else min(REGISTERS)
    tiles = ceil_div(count, tokens) * ceil_div(rows, multipliers // 2)
    steps, waves = ceil_div(call.params["layout"].cols, STEP), ceil_div(tiles, units)
    blocks = max(1, min(units, tiles * steps // FEWEST_STEPS))
    if tiles % waves == 0 and tiles // waves >= NEARLY_FULL * blocks:
        return Tiling(tokens, multipliers, tiles, tiles // waves, 1)
    parts = 1 if gated else blocks // tiles
    if parts > 1 and parts * tiles >= (MOSTLY_FULL if is_few else NEARLY_FULL) * blocks:
        return Tiling(tokens, multipliers, tiles, parts * tiles, parts)
    return Tiling(tokens, multipliers, tiles, blocks, 1)


def kernel(call: Call) -> Kernel:
    """Its epilogue is one that `Neighbours.gate_and_sum` knows."""
    device, layout, (count, length, gated) = call.device, call.params["layout"], layers.sizes(call)
    tokens, multipliers, tiles, blocks, parts = _tiling(call)
    across, steps = ceil_div(count, tokens), ceil_div(layout.cols, STEP)
    # Float16 is quicker to decode. Bfloat16 needs no units, and its products are a little faster.
    dtype = dtypes.float16 if tokens < MOST_TOKENS else dtypes.bfloat16
    is_cut = neighbours_of(call).norm is None and layout.cols % (parts * STEP) == 0
    runs = parts if is_cut else 1
    scratch = (
        Spec(device, dtype, (across * tokens, steps * STEP)),
        Spec(device, dtypes.float32, (across, runs, tokens)),
        Spec(device, dtypes.float32, (blocks, multipliers // 2, tokens)),
    )
    x, words, norm, out, slabs, units, sums = operands(call, *scratch)
    how, wide = compiled_for(call, *scratch), halves.group_for(device, layout.cols // runs)
    args = (count, runs), wide, x, norm, slabs, units
    lay = gpu.launch(device, quant_slabs, *args, **how, tile=tokens, runs=runs)

    results, out = Results(out, sums, count, length), sums if parts > 1 else out
    out, residual = (out.out, (*out.others, out.out)[0]) if type(out) is Finishing else (out, out)
    slab_bytes = tokens * STEP // 2 * dtype.itemsize
    slots = RING_BYTES // slab_bytes
    product = hopper.product(tokens, dtype, "sums", hopper.FROM_REGISTERS)
    macros = {
        "COLS": layout.cols,
        "ROW_WORDS": layout.words,
        "BLOCK_WORDS": layout.coding.bits + 2,
        "AHEAD": 1 if tokens == MOST_TOKENS else 2,
        "PARTS": parts,
        "UNITS": runs if dtype == dtypes.float16 else 0,
        "GATED": int(gated),
        "ADDED": int(residual is not out),
        "RESIDUAL": residual.dtype,
        "Y": out.dtype,
        "TOKENS": tokens,
        "MULTIPLIERS": multipliers,
        "REGISTERS": REGISTERS[multipliers],
        "SLOTS": slots,
        **dict(zip(("PRODUCT", "EACH_SUM"), product, strict=True)),
    }
    text = decoding.text(device, how["layout"], dtype)
    text += hopper.text(__package__, "tiles.cu", macros)
    pointers = slabs, units, words, residual, out, sums, launching.ARRIVALS
    sizes, shared = (count, length, tiles * steps), slots * (slab_bytes + BARRIER_BYTES)
    facts = multipliers + WARP_GROUP, len(pointers), 8 * len(sizes), shared, shared
    function = compiling.loaded(device, gpu.Source("quant_tiles", text, *facts, contract=True))
    bound = launching.bound(device, function, [*pointers, *[dtypes.int64] * len(sizes)])
    join = [joining(call, results, parts, how["index"])] if parts > 1 else []
    return gpu.kernel(
        "weights on tiles", lay, bound.launcher(blocks, sizes), *join, scratch=scratch
    )
