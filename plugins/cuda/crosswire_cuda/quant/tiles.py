"""The shape of ``tiles.cu``. Its constants were set by 1B to 70B models on an H200."""

from crosswire.plugin import Call, Handle, Kernel, Spec, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire_cuda.device.card import card
from crosswire_cuda.device.launch import launcher
from crosswire_cuda.quant.call import compiled, neighbours

WARP_GROUP = 128
MULTIPLIERS = 2 * WARP_GROUP
"""The threads that multiply. Each two of them hold a row of a tile."""
STEP = 128
FEWEST_TOKENS, MOST_TOKENS = 16, 256
FEWEST_STEPS = 4
"""A shorter run would spend its time on handing over sums."""
NEARLY_FULL = 0.9
"""With this share of the blocks, giving each whole tiles beats cutting the tiles evenly."""
RING_BYTES = 128 << 10
BARRIER_BYTES = 16
LAYING_THREADS = 256


def kernel(call: Call) -> Kernel:
    device, around, (count, length) = call.device, neighbours(call), call.outputs[0].shape
    steps, units = ceil_div(call.params["layout"].cols, STEP), device.info.compute_units
    tokens = min(MOST_TOKENS, max(FEWEST_TOKENS, next_power_of_two(count)))
    across = ceil_div(count, tokens)
    tiles = across * ceil_div(length, MULTIPLIERS // 2 >> around.gated)
    grid, waves = max(1, min(units, tiles * steps // FEWEST_STEPS)), ceil_div(tiles, units)
    if tiles % waves == 0 and tiles // waves >= NEARLY_FULL * grid:
        grid = tiles // waves
    slab_bytes = tokens * STEP // 2 * dtypes.bfloat16.itemsize
    slots = RING_BYTES // slab_bytes

    laying = compiled(call, "slabs", TOKENS=tokens, BLOCK=LAYING_THREADS, **around.before)
    lay = launcher(laying, count, LAYING_THREADS, 3, around.eps)
    sizes = {"TOKENS": tokens, "MULTIPLIERS": MULTIPLIERS, "SLOTS": slots}
    multiply = launcher(
        compiled(call, "tiles", **sizes, **_instruction(tokens), **around.after),
        grid,
        MULTIPLIERS + WARP_GROUP,
        6,
        *(count, length, tiles * steps),
        shared=slots * (slab_bytes + BARRIER_BYTES),
    )

    def run(*handles: Handle) -> None:
        out, slabs, parts = handles[-3:]
        lay(handles[0], handles[around.norm], slabs)
        multiply(slabs, handles[1], handles[around.residual], out, parts, card(device).arrivals)

    slabs = Spec(device, dtypes.bfloat16, (across * tokens, steps * STEP))
    parts = Spec(device, dtypes.float32, (grid, MULTIPLIERS // 2, tokens))
    return Kernel(run, "weights on tiles", capturable=True, scratch=(slabs, parts))


def _instruction(tokens: int) -> dict[str, str]:
    """The text of ``wgmma``, which names each register of its sums, and those operands."""
    count = tokens // 2
    *places, slab = (f"%{i}" for i in range(count + 5))
    sums, weights = ", ".join(places[:count]), ", ".join(places[count:])
    name = f"wgmma.mma_async.sync.aligned.m64n{tokens}k16.f32.bf16.bf16"
    return {
        "PRODUCT": f'"{name} {{{sums}}}, {{{weights}}}, {slab}, 1, 1, 1, 0;"',
        "EACH_SUM": ", ".join(f'"+f"(sums[{i}])' for i in range(count)),
    }
