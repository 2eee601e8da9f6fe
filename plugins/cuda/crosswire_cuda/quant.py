"""Quantised weights: streamed past a few tokens, or widened for cuBLAS where tokens are many."""

import numpy as np

from crosswire.plugin import (
    Answer,
    Call,
    Convert,
    DType,
    Handle,
    Kernel,
    Spec,
    Unsupported,
    cgen,
    dtypes,
)
from crosswire.plugin.call import OPS
from crosswire.plugin.gemm import folded
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.quant import BLOCK, Layout
from crosswire_cuda import cublas, fused
from crosswire_cuda.card import card, on
from crosswire_cuda.compile import HOPPER, Function, function, generation, source
from crosswire_cuda.launch import Run, in_turn, launcher, reporting
from crosswire_cuda.loops import WARP

FEW_TOKENS = 12
"""Up to here, passes over the packed weights take less time than widening them."""
THREADS = 512
ROWS = 8
FEWEST_SLOTS = 4
RESIDENT = 1
ROOM = 200 << 10
AHEAD = 0
LATE = 0
MOST_HELD = 4
"""Blocks of activations that fit in a thread's registers, for all its tokens together."""
MOST_SLOTS = 64
PARTIAL_BYTES = 16 << 10
BOOKKEEPING_BYTES = 2 << 10

WIDENED_BYTES = 256 << 20
"""The most scratch for widened weights. Larger matrices are multiplied panel by panel."""
WIDEN_BLOCK = 256
TILES = False
TILE_TOKENS = 256
TILE_BLOCK = 256
TILE_AHEAD = 0
TILE_RESIDENT = 1
WHOLE = 0.9
FEWEST_STEPS = 4
FIRST_WITH_BFLOAT16 = 80


def kernel(call: Call) -> Answer:
    words = call.inputs[call.op.name != "quant_rows"]
    if words.shape[2] != 1:
        return Unsupported("the weights are laid out for a CPU: move them with to_device")
    if call.op.name == "quant_rows":
        return _rows(call)
    streamed = _streamed(call) if call.inputs[0].shape[0] <= FEW_TOKENS else None
    if not streamed and TILES and generation(call.device) == HOPPER:
        return _on_tiles(call)
    return streamed or (_widened(call) if call.op.name == "quant_linear" else None)


def _function(call: Call, file: str, name: str, **defines: str | int) -> Function:
    layout: Layout = call.params["layout"]
    return function(
        call.device,
        source(file),
        name,
        contract=True,
        follows=True,
        INDEX="i64",
        BITS=layout.coding.bits,
        SPAN=layout.coding.span,
        OFFSETS=layout.coding.offsets,
        ZERO=layout.coding.zero,
        COLS=layout.cols,
        HIGH=layout.high,
        FACTORS=layout.factors,
        SCALES=layout.scales,
        ROW_WORDS=layout.words,
        **defines,
    )


def _streamed(call: Call) -> Kernel | None:
    """None where a row is too long for the registers, or for the ring."""
    layout: Layout = call.params["layout"]
    x, (out,), info = call.inputs[0], call.outputs, call.device.info
    eps, gated, added = (call.params.get(name) for name in ("eps", "gated", "added"))
    blocks, row_bytes = layout.cols // BLOCK, 4 * layout.words
    own = ceil_div(blocks, THREADS)
    lanes = ceil_div(blocks, own * WARP) * WARP
    teams = THREADS // lanes
    tokens = min(next_power_of_two(x.shape[0]), max(1, MOST_HELD // next_power_of_two(own)))

    passes, partial_bytes = ceil_div(x.shape[0], tokens), 4 * tokens * lanes // WARP << bool(gated)
    wave = max(1, info.compute_units // passes)
    waves = ceil_div(out.shape[1] * partial_bytes, wave * PARTIAL_BYTES)
    grid = min(wave * waves, out.shape[1])
    share, longer = divmod(out.shape[1], grid)
    besides = blocks * (BLOCK + 8) + (share + ROWS) * partial_bytes + BOOKKEEPING_BYTES
    held = (min(ROOM, info.local_memory) - besides) // (teams * row_bytes)
    rows = min(
        ROWS, next_power_of_two(max(1, held // max(2, ceil_div(FEWEST_SLOTS, teams))) + 1) // 2
    )
    slots = teams * min(max(held // rows, 2), MOST_SLOTS // teams)
    shared = besides + slots * rows * row_bytes * (generation(call.device) >= HOPPER)
    if own > MOST_HELD or shared > info.local_memory:
        return None

    norm, residual = 2 * (eps is not None), len(call.inputs) - 1 if added else 0
    code = _function(
        call,
        "quant_linear.cu",
        "linear",
        OWN=own,
        LANES=lanes,
        TEAMS=teams,
        ROWS=rows,
        TOKENS=tokens,
        SLOTS=slots,
        NORMED=bool(norm),
        GATED=bool(gated),
        ADDED=bool(added),
        RESIDENT=RESIDENT if tokens == 1 else 1,
        AHEAD=AHEAD,
        LATE=LATE,
        **cgen.accessors(
            X=x.dtype,
            NORM=call.inputs[norm].dtype,
            RESIDUAL=call.inputs[residual].dtype,
            Y=out.dtype,
        ),
    )
    constants = *out.shape, np.int32(share), np.int32(longer), np.float32(eps or 0)
    launch = launcher(code, (grid, passes), teams * lanes + WARP, 5, *constants, shared=shared)

    def run(*handles: Handle) -> None:
        launch(*handles[:2], handles[norm], handles[residual], handles[-1])

    return Kernel(run, "streamed weights", capturable=True)


def _on_tiles(call: Call) -> Kernel:
    layout: Layout = call.params["layout"]
    device, x, (out,) = call.device, call.inputs[0], call.outputs
    eps, gated, added = (call.params.get(name) for name in ("eps", "gated", "added"))
    norm, residual = 2 * (eps is not None), len(call.inputs) - 1 if added else 0
    units, steps = device.info.compute_units * TILE_RESIDENT, ceil_div(layout.cols, 128)
    tokens = min(TILE_TOKENS, max(8, next_power_of_two(x.shape[0])))
    across = ceil_div(x.shape[0], tokens)
    tiles = across * ceil_div(out.shape[1], TILE_BLOCK // 2 >> bool(gated))
    grid, waves = max(1, min(units, tiles * steps // FEWEST_STEPS)), ceil_div(tiles, units)
    if tiles % waves == 0 and tiles // waves >= WHOLE * grid:
        grid = tiles // waves
    slots = min(12, (device.info.local_memory // TILE_RESIDENT - 2048) // (128 * tokens))
    sums = tokens // 2
    places = [f"%{i}" for i in range(sums + 5)]
    product = (
        f"wgmma.mma_async.sync.aligned.m64n{tokens}k16.f32.bf16.bf16 "
        f"{{{', '.join(places[:sums])}}}, {{{', '.join(places[sums:-1])}}}, {places[-1]}, 1, 1, 1, 0;"
    )
    lay = _function(
        call,
        "quant_slabs.cu",
        "slabs",
        HALF='"bf16"',
        TOKENS=tokens,
        BLOCK=256,
        NORMED=bool(norm),
        **cgen.accessors(X=x.dtype, NORM=call.inputs[norm].dtype),
    )
    multiply = _function(
        call,
        "quant_tiles.cu",
        "tiles",
        HALF='"bf16"',
        TOKENS=tokens,
        BLOCK=TILE_BLOCK,
        SLOTS=slots,
        AHEAD=TILE_AHEAD,
        RESIDENT=TILE_RESIDENT,
        GATED=bool(gated),
        ADDED=bool(added),
        PRODUCT=f'"{product}"',
        EACH_SUM=", ".join(f'"+f"(sums[{i}])' for i in range(sums)),
        **cgen.accessors(RESIDUAL=call.inputs[residual].dtype, Y=out.dtype),
    )
    first = launcher(lay, x.shape[0], 256, 3, np.float32(eps or 0))
    shared = slots * (128 * tokens + 16) + 128
    second = launcher(multiply, grid, TILE_BLOCK, 6, *out.shape, tiles * steps, shared=shared)

    def run(*handles: Handle) -> None:
        out, slabs, parts = handles[-3:]
        first(handles[0], handles[norm], slabs)
        second(slabs, handles[1], handles[residual], out, parts, card(device).arrivals)

    slabs = Spec(device, dtypes.bfloat16, (across * tokens, steps * 128))
    parts = Spec(device, dtypes.float32, (grid, TILE_BLOCK, sums))
    return Kernel(run, "weights on tiles", capturable=True, scratch=(slabs, parts))


def _widener(
    call: Call, dtype: DType, count: int, operands: int, *more: int, **defines: str
) -> Run:
    defines |= cgen.accessors(T=dtype)
    code = _function(call, "quant_widen.cu", "widen", BLOCK=WIDEN_BLOCK, **defines)
    threads = count * call.params["layout"].cols // BLOCK
    return launcher(code, ceil_div(threads, WIDEN_BLOCK), WIDEN_BLOCK, operands, *more, count)


def _rows(call: Call) -> Kernel:
    picks, rows = call.inputs[1], call.params["layout"].rows
    run = _widener(call, dtypes.float32, picks.size, 4, rows, PICK=cgen.ctype(picks.dtype))
    return Kernel(reporting(call.device, run), "widened rows", capturable=True)


def _widened(call: Call) -> Answer:
    layout: Layout = call.params["layout"]
    device, (x, words), (out,) = call.device, call.inputs, call.outputs
    narrow = dtypes.bfloat16 if generation(device) >= FIRST_WITH_BFLOAT16 else dtypes.float32
    if x.dtype not in (dtypes.float16, narrow):
        return Convert(x.dense(narrow), words)
    # cuBLAS gives float32, or the dtype of its operands.
    sums = out if out.dtype == x.dtype else out.dense(dtypes.float32)
    count = ceil_div(layout.rows * layout.cols * x.dtype.itemsize, WIDENED_BYTES)
    height = min(layout.rows, ceil_div(layout.rows, count * 256) * 256)

    def panel(first: int) -> Run:
        rows = min(height, layout.rows - first)
        weights = Spec(device, x.dtype, (layout.cols, rows), (1, layout.cols))
        product = Call(
            call.op, device, (x, weights), (Spec(device, sums.dtype, (x.shape[0], rows)),)
        )
        multiply = on(
            device, cublas.routine(product, folded(product), "cublasGemmEx", (), (), layout.rows)
        )
        widen = _widener(call, x.dtype, rows, 2)
        source, target = first * layout.words * 4, first * sums.dtype.itemsize

        def run(x: Handle, words: Handle, sums: Handle, room: Handle) -> None:
            widen(words + source, room)
            multiply(x.ptr, room.ptr, sums.ptr + target)

        return run

    run = in_turn([panel(first) for first in range(0, layout.rows, height)])
    room = Spec(device, x.dtype, (height, layout.cols))
    if sums.dtype == out.dtype:
        return Kernel(run, "widened for cuBLAS", capturable=True, scratch=(room,))
    rounding = fused.kernel(OPS["astype"].rule(OPS["astype"], device, sums, dtype=out.dtype))
    assert isinstance(rounding, Kernel)

    def rounded(x: Handle, words: Handle, out: Handle, room: Handle, sums: Handle) -> None:
        run(x, words, sums, room)
        rounding.run(sums, out)

    return Kernel(rounded, "widened for cuBLAS", capturable=True, scratch=(room, sums))
