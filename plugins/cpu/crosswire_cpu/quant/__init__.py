"""Products with quantised weights or with experts, and rows of quantised weights."""

from dataclasses import replace
from typing import Any

import numpy as np

from crosswire.plugin import Answer, Call, Kernel, Spec, Unsupported
from crosswire.plugin.dtypes import float32, int32, int64, uint32
from crosswire.plugin.layout import ceil_div, check_bounds
from crosswire.plugin.neighbours import neighbours_of
from crosswire.plugin.quant import BLOCK, CPU_TILE, Layout
from crosswire_cpu.common import written
from crosswire_cpu.common.operations import calls_numpy
from crosswire_cpu.device import target
from crosswire_cpu.device.launch import Operand, Stage, Workspace, native_kernel, operands
from crosswire_cpu.quant import blocks, experts, kernels
from crosswire_cpu.quant.blocks import LANES, Sizes, sizes_of
from crosswire_cpu.quant.kernels import Form, Rounded

PANEL_TILES, GROUP = {64: (2, 6), 32: (1, 4), 16: (1, 2)}[target.VECTOR_BYTES]
"""The tiles and tokens whose sums fill the registers."""
FLOAT_GROUP = 4 if target.VECTOR_BYTES == 64 else 2
"""The same for the tokens that meet float weights."""
MOST_PASSES = 2
"""Up to here, unpacking weights again for each group of tokens beats storing them in a panel."""
FEW_PICKS = 16
"""The same for the picks that an expert gets on average."""
MOST_TOKENS = 512
"""For one unpacking of a panel. Their bytes stay in the cache from one panel to the next."""
ITEMS_PER_THREAD = 8
"""With fewer panels than this, the tokens are cut too, so that threads end together."""
CHUNKS_PER_THREAD = 32
"""Short chunks cost little, as each prefetches for the next. With half as many, the last of 16
threads ends 6 µs after the median one instead of 3 (experts of 768 × 2048, on a Xeon)."""
ROUND_NS = 4
"""For a block of ``x``."""
READ_NS = 32
"""For a block of each row of a tile."""
MULTIPLY_NS = 24 / LANES
"""For those blocks and one token."""
WIDEN_NS = 8
"""For a block of one row."""
SORT_NS = 3
"""For a pick."""


def kernel(call: Call) -> Answer:
    name, layout = call.op.name, call.params["layout"]
    if layout and call.inputs[name != "quant_rows"].shape[-1] != CPU_TILE:
        return Unsupported("the weights are laid out for another device")
    call = replace(call, outputs=(neighbours_of(call).out,))
    if name == "expert_linear":
        return _experts(call, layout) if layout else _float_experts(call)
    return (_linear if name == "quant_linear" else _rows)(call, layout)


def takes(product: Call) -> bool:
    """Whether a product gets a kernel with its neighbours. The only one that it takes is a gate."""
    around, layout = neighbours_of(product), product.params["layout"]
    if not layout or around.norm or around.others or product.inputs[1].shape[-1] != CPU_TILE:
        return False
    if (gate := around.epilogue) is None:
        return True
    is_plain = not any(map(calls_numpy, gate.steps)) and all(d.kind != "c" for d in gate.dtypes)
    return is_plain and gate.inputs == (float32, float32) and layout.rows % (2 * CPU_TILE) == 0


def _linear(call: Call, layout: Layout) -> Kernel:
    tokens, sizes = call.inputs[0].shape[0], _sizes(call)
    passes = ceil_div(tokens, PANEL_TILES * GROUP)
    unpacks = passes > MOST_PASSES
    tiles, together = (PANEL_TILES, GROUP) if unpacks else (1, ceil_div(tokens, passes))
    groups = _groups(together) if unpacks else (together,)
    form = Form(layout.coding, tiles, groups, unpacks, neighbours_of(call).epilogue)
    panels = ceil_div(sizes.rows, tiles * CPU_TILE)
    # How tokens are shared out changes no sum, so it may depend on the threads.
    wanted = ceil_div(ITEMS_PER_THREAD * call.device.info.compute_units, panels)
    shares = max(wanted, ceil_div(tokens, MOST_TOKENS))
    share = ceil_div(ceil_div(tokens, together), shares) * together

    scratch = (_rounded(call),)
    x, words, out, rounded = operands(call, scratch)
    args = words, rounded, out, *_workspaces(form, sizes, share), tokens, share, *sizes
    items, cost = panels * ceil_div(tokens, share), _cost(form, sizes, share)
    product = written.stage(kernels.multiply, form, args, items, cost)
    name = "quantised product in panels" if unpacks else "quantised product"
    stages = _rounding(call, x, rounded), _shared_out(call, product)
    return native_kernel(name, call, *stages, scratch=scratch)


def _experts(call: Call, layout: Layout) -> Kernel:
    (_, weights, picks), sizes = call.inputs, _sizes(call)
    unpacks = picks.size > FEW_PICKS * weights.shape[0]
    tiles, groups = PANEL_TILES if unpacks else 1, (1,) if picks.shape[0] == 1 else _groups(GROUP)
    form = Form(layout.coding, tiles, groups, unpacks, neighbours_of(call).epilogue)

    scratch = (*_lists(call), _rounded(call))
    x, words, _, out, *_, rounded = operands(call, scratch)
    (sorting, routes), batches = _sorting(call), _most_batches(call)
    workspaces = _workspaces(form, sizes, min(picks.size, MOST_TOKENS))
    args = words, rounded, out, *workspaces, *routes, *sizes
    items = batches * ceil_div(sizes.rows, tiles * CPU_TILE)
    cost = _cost(form, sizes, picks.size / batches)
    product = written.stage(experts.multiply, form, args, items, cost)
    stages = sorting, _rounding(call, x, rounded), _shared_out(call, product)
    return native_kernel("quantised experts", call, *stages, scratch=scratch)


def _float_experts(call: Call) -> Kernel:
    (_, weights, picks), (x, matrices, _, out) = call.inputs, operands(call)
    (_, rows, cols), (_, down, across) = weights.shape, weights.strides
    (sorting, routes), batches = _sorting(call), _most_batches(call)
    tile_ns = (READ_NS + picks.size / batches * MULTIPLY_NS) * 2 * weights.itemsize
    product = written.stage(
        experts.multiply_floats,
        ((1,) if picks.shape[0] == 1 else _groups(FLOAT_GROUP), across == 1),
        (x, matrices, out, *routes, rows, cols, down, across),
        batches * ceil_div(rows, experts.FLOAT_PANEL),
        experts.FLOAT_PANEL * cols / (CPU_TILE * BLOCK) * tile_ns,
    )
    return native_kernel("experts", call, sorting, _shared_out(call, product), scratch=_lists(call))


def _rows(call: Call, layout: Layout) -> Kernel:
    sizes = sizes_of(layout)
    args, count, cost = (*operands(call), *sizes), call.inputs[1].size, sizes.blocks * WIDEN_NS
    stage = written.stage(blocks.dequantize_row, layout.coding, args, count, cost)
    return native_kernel("quantised rows", call, _checking(stage, layout.rows))


def _groups(most: int) -> tuple[int, ...]:
    return (1, *range(2, most + 1, 2))


def _rounded(call: Call) -> Spec:
    return Spec(call.device, int32, (call.inputs[0].size // BLOCK, Rounded.END.value))


def _rounding(call: Call, x: Operand, rounded: Operand) -> Stage:
    layout = call.params["layout"]
    tokens, count = call.inputs[0].size // layout.cols, layout.cols // BLOCK
    args = x, rounded, count
    return written.stage(kernels.round_token, layout.coding, args, tokens, count * ROUND_NS)


def _sizes(call: Call) -> Sizes:
    layout = call.params["layout"]
    return sizes_of(layout)._replace(rows=layout.rows // neighbours_of(call).parts)


def _workspaces(form: Form, sizes: Sizes, tokens: int) -> tuple[Workspace, Workspace]:
    """The last two of the `kernels.Buffers`."""
    height = form.tiles * CPU_TILE
    panel = form.unpacks * height * sizes.blocks * blocks.unpacked_words(form.coding)
    return Workspace(uint32, panel), Workspace(float32, 2 * height * tokens if form.gate else 0)


def _cost(form: Form, sizes: Sizes, tokens: float) -> float:
    """Of a panel."""
    return (2 if form.gate else 1) * form.tiles * sizes.blocks * (READ_NS + tokens * MULTIPLY_NS)


def _shared_out(call: Call, stage: Stage) -> Stage:
    chunks = CHUNKS_PER_THREAD * call.device.info.compute_units
    return replace(stage, chunks=chunks, lingers=call.op.name == "expert_linear")


def _checking(stage: Stage, length: int) -> Stage:
    return replace(stage, fail=lambda index: check_bounds(np.array(index), length))


def _most_batches(call: Call) -> int:
    _, weights, picks = call.inputs
    return min(picks.size, weights.shape[0] + (picks.size - 1) // MOST_TOKENS)


def _lists(call: Call) -> tuple[Spec, ...]:
    """The first scratch arrays of a product with experts: the sorted picks, and their batches."""
    lengths = call.inputs[2].size, 1 + _most_batches(call) * experts.Batch.END
    return tuple([Spec(call.device, int64, (length,)) for length in lengths])


def _sorting(call: Call) -> tuple[Stage, tuple[Any, ...]]:
    """The stage that fills the `_lists`, and the arguments that make an `experts.Routes`."""
    (x, weights, picks), (_, _, given, _, *lists) = call.inputs, operands(call, _lists(call))
    count = weights.shape[0]
    args = given, *lists, Workspace(int64, count), picks.size, count
    stage = written.stage(experts.sort_picks, MOST_TOKENS, args, 1, (picks.size + count) * SORT_NS)
    sharing = picks.shape[1] // x.shape[1]
    return _checking(stage, count), (*lists, _most_batches(call), sharing, weights.strides[0])
