"""Products with quantised weights, and their rows."""

from collections.abc import Callable

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.text import as_macros
from crosswire.plugin import Answer, Call, Kernel, Spec, Unsupported, dtypes
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.quant import BLOCK, CPU_TILE, Layout, tile_on
from crosswire_sycl.device.chain import Link
from crosswire_sycl.device.compile import Defines, function, refusal, source
from crosswire_sycl.device.launch import Constant, Extent, is_brief, launcher, reporting
from crosswire_sycl.device.opencl import LANES

ITEMS_PER_CORE = 2
"""Each starts with a tile that was not prefetched, so 4 are 5 % slower for one token."""
FEW_TOKENS = 4
MANY_TOKENS = 12
"""Their two sums each fill the 32 registers of AVX-512."""
ROUNDED_WORDS = 20
"""The size of a ``Rounded``."""


def kernel(call: Call) -> Answer:
    linear = call.op.name != "quant_rows"
    if call.inputs[linear].shape[2] != tile_on(call.device):
        return Unsupported("the weights are laid out for another device")
    return refusal(call.device) or (_linear if linear else _rows)(call, call.params["layout"])


def _launcher(
    call: Call,
    name: str,
    defines: Defines,
    groups: Extent,
    group: Extent,
    count: int,
    *more: Constant,
) -> Callable[..., None]:
    built = function(call.device, _code(call, name, defines), name)
    sizes = np.array(_sizes(call.params["layout"]), np.int64)
    return launcher(built, groups, group, count, *more, sizes, brief=is_brief(call))


def _code(call: Call, name: str, defines: Defines) -> str:
    coding = call.params["layout"].coding
    defines = defines | {
        "BITS": coding.bits,
        "SPAN": coding.span,
        "OFFSETS": coding.offsets,
        "ZERO": coding.zero,
        "TILE": tile_on(call.device),
        "VECTORS": name == "quant_tiles",
    }
    return as_macros(defines.items()) + source(f"quant/{name.removeprefix('quant_')}.cl")


def _sizes(layout: Layout) -> tuple[int, ...]:
    sections = layout.high, layout.factors, layout.scales, layout.words
    return layout.rows, layout.cols // BLOCK, *sections


def _linear(call: Call, layout: Layout) -> Answer:
    x, (out,), info = call.inputs[0], call.outputs, call.device.info
    (tokens, rows), on_cpu, gated = out.shape, info.kind == "cpu", call.params.get("gated", False)
    fits = on_cpu and tokens <= FEW_TOKENS and not (gated and rows % CPU_TILE)
    if call.op.name == "quant_layer" and not fits:
        return Unsupported("a layer is one kernel for a few tokens and whole tiles, on a CPU")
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
        run = _launcher(call, "quant_teams", defines, (rows, groups), (LANES, 1), 3, tokens)
        return Kernel(run, "quantised product", capturable=True)
    wanted = ceil_div(ITEMS_PER_CORE * info.compute_units, groups)
    height = ceil_div(rows, wanted * CPU_TILE) * CPU_TILE
    bands, eps = ceil_div(rows, height), np.float32(call.params.get("eps") or 0)
    shape = (bands, groups), (1, 1), len(call.inputs) + 2
    defines |= _layer(call)
    run = _launcher(call, "quant_tiles", defines, *shape, tokens, height, eps)
    if groups == 1:
        words = (tokens, height, int(eps.view(np.int32)), *_sizes(layout))
        run = Link(run, _code(call, "quant_tiles", defines), bands, words)
    blocks = bands * groups * together * layout.cols // BLOCK
    rounded = Spec(call.device, dtypes.int32, (blocks, ROUNDED_WORDS))
    return Kernel(run, "quantised product in tiles", capturable=True, scratch=(rounded,))


def _layer(call: Call) -> Defines:
    """What is done around the product, if anything."""
    defines: Defines = {"GATED": call.params.get("gated", False)}
    parameters = ""
    if call.params.get("eps") is not None:
        defines["NORMED"] = f"widen_{call.inputs[2].dtype}"
        parameters += f"global const {cgen.storage(call.inputs[2].dtype)}* norm, "
    if call.params.get("added"):
        defines["ADDED(x)"] = cgen.load(call.inputs[-1].dtype, "x")
        parameters += f"global const {cgen.storage(call.inputs[-1].dtype)}* residual, "
    return defines | {"LAYER_PARAMETERS": parameters}


def _rows(call: Call, layout: Layout) -> Kernel:
    indices = call.inputs[1]
    run = _launcher(call, "quant_rows", {"Index": cgen.ctype(indices.dtype)}, indices.size, 1, 4)
    return Kernel(reporting(call.device, run), "quantised rows", capturable=True)
