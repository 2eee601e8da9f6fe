"""Lays out tokens for ``tiles.cu``, and launches it. 1B to 70B models on an H200 set the constants.

A *slab* is 64 bfloat16 places of each of a tile's tokens, so a step takes two. The 16-byte pieces
of a token are permuted there, as Hopper's tensor cores expect.
"""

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
from crosswire.plugin.quant import Layout
from crosswire_cuda.device import hopper
from crosswire_cuda.device.hopper import WARP_GROUP
from crosswire_cuda.quant import decoding

MULTIPLIERS = 2 * WARP_GROUP
"""The threads that multiply. Each two of them hold a row of a tile."""
FEWEST_TOKENS, MOST_TOKENS = 16, 256
FEWEST_STEPS = 4
"""A shorter run would spend its time on handing over sums."""
NEARLY_FULL = 0.9
"""With this share of the blocks, giving each whole tiles beats cutting the tiles evenly."""
AHEAD = 0
JOINS = True
MOST_FOR_FLOAT16 = 128
RING_BYTES = 128 << 10
BARRIER_BYTES = 16
PIECES = 8
"""Of a token in a slab, of as many places each."""


def quant_slabs(
    x: Pointer, norm: Norm, slabs: Pointer, units: Pointer, *, layout: Layout, tile: int
) -> None:
    token, cols = lang.group_id(), layout.cols
    first = token // tile * tile * 2 * (halves.padded(cols) // STEP) + token % tile

    def find(piece: lang.Value) -> Pointer:
        line = first + piece // PIECES * tile
        return slabs + (line * PIECES + (piece ^ token) % PIECES) * PIECES

    unit = halves.narrow(x + token * cols, norm, cols, slabs.dtype, find)
    if lang.local_id() == 0:
        units[token] = unit


def kernel(call: Call) -> Kernel:
    """Its epilogue is one that `Neighbours.gate_and_sum` knows."""
    device, layout, (count, length, gated) = call.device, call.params["layout"], layers.sizes(call)
    steps, units = ceil_div(layout.cols, STEP), device.info.compute_units
    tokens = min(MOST_TOKENS, max(FEWEST_TOKENS, next_power_of_two(count)))
    across, dtype = (
        ceil_div(count, tokens),
        dtypes.float16 if tokens <= MOST_FOR_FLOAT16 else dtypes.bfloat16,
    )
    tiles = across * ceil_div(length, MULTIPLIERS // 2 >> gated)
    grid, waves = max(1, min(units, tiles * steps // FEWEST_STEPS)), ceil_div(tiles, units)
    if tiles % waves == 0 and tiles // waves >= NEARLY_FULL * grid:
        grid = tiles // waves
    cuts = (
        grid // tiles
        if JOINS
        and not gated
        and grid // tiles * tiles >= (0.7 if tokens <= 64 else NEARLY_FULL) * grid
        else 1
    )
    grid = tiles * cuts if cuts > 1 else grid
    scratch = (
        Spec(device, dtype, (across * tokens, steps * STEP)),
        Spec(device, dtypes.float32, (grid, MULTIPLIERS // 2, tokens)),
        Spec(device, dtypes.float32, (across * tokens,)),
    )
    x, words, norm, out, slabs, parts, token_units = operands(call, *scratch)
    how = compiled_for(call, *scratch)
    wide = halves.group_for(device, layout.cols)
    lay = gpu.launch(
        device, quant_slabs, count, wide, x, norm, slabs, token_units, **how, tile=tokens
    )

    results = Results(out, parts, count, length)
    out = parts if cuts > 1 else out
    out, residual = (out.out, (*out.others, out.out)[0]) if type(out) is Finishing else (out, out)
    slab_bytes = tokens * STEP // 2 * dtype.itemsize
    slots = RING_BYTES // slab_bytes
    product = hopper.product(tokens, dtype, "sums", hopper.FROM_REGISTERS)
    macros = {
        "COLS": layout.cols,
        "ROW_WORDS": layout.words,
        "BLOCK_WORDS": layout.coding.bits + 2,
        "AHEAD": AHEAD or (1 if tokens == MOST_TOKENS else 2),
        "REGISTERS": {256: 240, 384: 160, 512: 112}[MULTIPLIERS],
        "PARTS": cuts,
        "SCALED": int(dtype == dtypes.float16),
        "GATED": int(gated),
        "ADDED": int(residual is not out),
        "RESIDUAL": residual.dtype,
        "Y": out.dtype,
        "TOKENS": tokens,
        "MULTIPLIERS": MULTIPLIERS,
        "SLOTS": slots,
        **dict(zip(("PRODUCT", "EACH_SUM"), product, strict=True)),
    }
    text = decoding.text(device, how["layout"], dtype) + hopper.text(
        __package__, "tiles.cu", macros
    )
    pointers = slabs, token_units, words, residual, out, parts, launching.ARRIVALS
    sizes, shared = (count, length, tiles * steps), slots * (slab_bytes + BARRIER_BYTES)
    facts = MULTIPLIERS + WARP_GROUP, len(pointers), 8 * len(sizes), shared, shared
    function = compiling.loaded(device, gpu.Source("quant_tiles", text, *facts, contract=True))
    bound = launching.bound(device, function, [*pointers, *[dtypes.int64] * len(sizes)])
    multiply = bound.launcher(grid, sizes)
    join = [joining(call, results, cuts, how["index"])] if cuts > 1 else []
    return gpu.kernel("weights on tiles", lay, multiply, *join, scratch=scratch)
