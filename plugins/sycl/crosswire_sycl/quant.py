"""Products with quantised weights, and their rows."""

from collections.abc import Callable

import numpy as np

from crosswire.plugin import Answer, Call, Kernel, Spec, Unsupported, cgen, dtypes
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.quant import BLOCK, CPU_TILE, Layout, tile_on
from crosswire_sycl.compile import Defines, function, refusal, source
from crosswire_sycl.launch import Extent, is_brief, launcher, reporting
from crosswire_sycl.opencl import LANES

ITEMS_PER_CORE = 4
FEW_TOKENS = 4
MANY_TOKENS = 12
"""Their two sums each fill the 32 registers of AVX-512."""
ROUNDED_WORDS = 20
"""The size of a ``Rounded``."""


def kernel(call: Call) -> Answer:
    if call.op.name == "quant_layer":
        return None
    linear = call.op.name == "quant_linear"
    if call.inputs[linear].shape[2] != tile_on(call.device):
        return Unsupported("the weights are laid out for another device")
    return refusal(call.device) or (_linear if linear else _rows)(call, call.params["layout"])


def _launcher(
    call: Call, name: str, defines: Defines, groups: Extent, group: Extent, count: int, *more: int
) -> Callable[..., None]:
    layout: Layout = call.params["layout"]
    coding, sections = layout.coding, (layout.high, layout.factors, layout.scales, layout.words)
    defines = defines | {
        "BITS": coding.bits,
        "SPAN": coding.span,
        "OFFSETS": coding.offsets,
        "ZERO": coding.zero,
        "TILE": tile_on(call.device),
        "VECTORS": name == "quant_tiles",
    }
    built = function(call.device, source(f"{name}.cl"), name, contract=True, **defines)
    sizes = np.array([layout.rows, layout.cols // BLOCK, *sections], np.int64)
    return launcher(built, groups, group, count, *more, sizes, brief=is_brief(call))


def _linear(call: Call, layout: Layout) -> Kernel:
    (x, _), (out,), info = call.inputs, call.outputs, call.device.info
    tokens, on_cpu = x.shape[0], info.kind == "cpu"
    many = on_cpu and info.sub_group_size >= LANES and tokens > 2 * FEW_TOKENS
    together = MANY_TOKENS if many else FEW_TOKENS if tokens > 1 else 1
    groups = ceil_div(tokens, together)
    defines: Defines = {
        "Element": cgen.storage(x.dtype),
        "Result": cgen.storage(out.dtype),
        "VALUE(x)": cgen.load(x.dtype, "x"),
        "VECTOR": f"widen_{x.dtype}",
        "RESULT": cgen.store(out.dtype, "value"),
        "TOKENS": together,
    }
    if not on_cpu:
        run = _launcher(call, "quant_teams", defines, (layout.rows, groups), (LANES, 1), 3, tokens)
        return Kernel(run, "quantised product", capturable=True)
    wanted = ceil_div(ITEMS_PER_CORE * info.compute_units, groups)
    height = ceil_div(layout.rows, wanted * CPU_TILE) * CPU_TILE
    bands = ceil_div(layout.rows, height)
    run = _launcher(call, "quant_tiles", defines, (bands, groups), (1, 1), 4, tokens, height)
    blocks = bands * groups * together * layout.cols // BLOCK
    rounded = Spec(call.device, dtypes.int32, (blocks, ROUNDED_WORDS))
    return Kernel(run, "quantised product in tiles", capturable=True, scratch=(rounded,))


def _rows(call: Call, layout: Layout) -> Kernel:
    indices = call.inputs[1]
    run = _launcher(call, "quant_rows", {"Index": cgen.ctype(indices.dtype)}, indices.size, 1, 4)
    return Kernel(reporting(call.device, run), "quantised rows", capturable=True)
