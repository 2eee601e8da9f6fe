"""Products with quantised weights, and their rows."""

from dataclasses import replace

import numpy as np

from crosswire.plugin import Answer, Call, Kernel, Spec, Unsupported
from crosswire.plugin.dtypes import int32, uint32
from crosswire.plugin.layout import ceil_div, check_bounds
from crosswire.plugin.quant import BLOCK, CPU_TILE, Layout
from crosswire_cpu.common import written
from crosswire_cpu.device import target
from crosswire_cpu.device.launch import Workspace, native_kernel, operands
from crosswire_cpu.quant import kernels
from crosswire_cpu.quant.kernels import UNPACKED, Form, Rounded, Sizes

PANEL_TILES, GROUP = {64: (2, 6), 32: (1, 4), 16: (1, 2)}[target.VECTOR_BYTES]
"""The tiles and tokens whose sums fill the registers."""
MOST_PASSES = 2
"""Up to here, unpacking weights again for each group of tokens beats storing them in a panel."""
MOST_TOKENS = 512
"""For one unpacking of a panel. Their bytes stay in the cache from one panel to the next."""
ITEMS_PER_THREAD = 8
"""With fewer panels than this, the tokens are cut too, so that threads end together."""
ROUND_NS = 4
"""For a block of ``x``."""
READ_NS = 32
"""For a block of each row of a tile."""
MULTIPLY_NS = 24 / kernels.LANES
"""For those blocks and one token."""
WIDEN_NS = 8
"""For a block of one row."""


def kernel(call: Call) -> Answer:
    linear = call.op.name == "quant_linear"
    if call.inputs[linear].shape[2] != CPU_TILE:
        return Unsupported("the weights are laid out for another device")
    return (_linear if linear else _rows)(call, call.params["layout"])


def _sizes(layout: Layout) -> Sizes:
    sections = layout.high, layout.factors, layout.scales, layout.words
    return Sizes(layout.rows, layout.cols // BLOCK, *sections)


def _linear(call: Call, layout: Layout) -> Kernel:
    tokens, sizes = call.inputs[0].shape[0], _sizes(layout)
    passes = ceil_div(tokens, PANEL_TILES * GROUP)
    unpacks = passes > MOST_PASSES
    tiles, together = (PANEL_TILES, GROUP) if unpacks else (1, ceil_div(tokens, passes))
    form = Form(layout.coding, tiles, together, unpacks)
    height, groups = tiles * CPU_TILE, ceil_div(tokens, together)
    panels = ceil_div(layout.rows, height)
    # How tokens are shared out changes no sum, so it may depend on the threads.
    wanted = ceil_div(ITEMS_PER_THREAD * call.device.info.compute_units, panels)
    share = ceil_div(groups, max(wanted, ceil_div(tokens, MOST_TOKENS))) * form.tokens

    scratch = (Spec(call.device, int32, (groups, sizes.blocks, form.tokens, Rounded.END.value)),)
    x, words, out, rounded = operands(call, scratch)
    panel = Workspace(uint32, unpacks * height * sizes.blocks * UNPACKED)
    rounding = written.stage(
        kernels.round_token,
        form,
        (x, rounded, tokens, sizes.blocks),
        groups * form.tokens,
        sizes.blocks * ROUND_NS,
    )
    product = written.stage(
        kernels.multiply,
        form,
        (rounded, words, out, panel, tokens, share, *sizes),
        panels * ceil_div(tokens, share),
        form.tiles * sizes.blocks * (READ_NS + share * MULTIPLY_NS),
    )
    name = "quantised product in panels" if unpacks else "quantised product"
    return native_kernel(name, call, rounding, product, scratch=scratch)


def _rows(call: Call, layout: Layout) -> Kernel:
    sizes = _sizes(layout)
    args, count, cost = (*operands(call), *sizes), call.inputs[1].size, sizes.blocks * WIDEN_NS
    stage = written.stage(kernels.dequantize_row, layout.coding, args, count, cost)
    checked = replace(stage, fail=lambda index: check_bounds(np.array(index), layout.rows))
    return native_kernel("quantised rows", call, checked)
