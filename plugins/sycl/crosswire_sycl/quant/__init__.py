"""Products with quantised weights, and their rows, on the CPU device."""

import numpy as np

from crosswire.plugin import Answer, Call, HostArray, Kernel, Spec, Unsupported, dtypes
from crosswire.plugin.journal import reporting
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.quant import BLOCK, CPU_TILE, Layout
from crosswire_sycl.common import cgen
from crosswire_sycl.common.sources import Defines, function, source
from crosswire_sycl.device.compile import Function
from crosswire_sycl.device.launch import is_brief, launcher
from crosswire_sycl.device.opencl import LANES

ITEMS_PER_CORE = 2
"""Each starts with a tile that was not prefetched, so 4 are 5 % slower for one token."""
FEW_TOKENS = 4
MANY_TOKENS = 12
"""Their two sums each fill the 32 registers of AVX-512."""
ROUNDED_WORDS = 20
"""The size of a ``Rounded``."""


def kernel(call: Call) -> Answer:
    multiplies = call.op.name != "quant_rows"
    words = call.inputs[1 if multiplies else 0]
    if words.shape[2] != CPU_TILE:
        return Unsupported("the weights are laid out for another device")
    if not multiplies:
        return _rows(call)
    tokens, rows = call.outputs[0].shape
    whole_tiles = not (call.params.get("gated") and rows % CPU_TILE)
    if call.op.name == "quant_layer" and not (tokens <= FEW_TOKENS and whole_tiles):
        return Unsupported("a layer is one kernel for a few tokens and whole tiles")
    return _by_tiles(call)


def _by_tiles(call: Call) -> Kernel:
    info, (tokens, rows) = call.device.info, call.outputs[0].shape
    many = info.sub_group_size >= LANES and tokens > 2 * FEW_TOKENS
    together = MANY_TOKENS if many else FEW_TOKENS if tokens > 1 else 1
    turns = ceil_div(tokens, together)
    wanted = ceil_div(ITEMS_PER_CORE * info.compute_units, turns)
    height = ceil_div(rows, wanted * CPU_TILE) * CPU_TILE
    bands = ceil_div(rows, height)
    run = launcher(
        _function(call, "tiles", _product(call, together) | _layer(call)),
        (bands, turns),
        (1, 1),
        len(call.inputs) + 2,
        tokens,
        height,
        np.float32(call.params.get("eps") or 0),
        _sizes(call),
        brief=is_brief(call),
        structs=("Sizes",) if turns == 1 else None,
    )
    blocks = bands * turns * together * call.params["layout"].cols // BLOCK
    rounded = Spec(call.device, dtypes.int32, (blocks, ROUNDED_WORDS))
    return Kernel(run, "quantised product in tiles", capturable=True, scratch=(rounded,))


def _rows(call: Call) -> Kernel:
    indices = call.inputs[1]
    built = _function(call, "rows", {"Index": cgen.ctype(indices.dtype)})
    run = launcher(built, indices.size, 1, 4, _sizes(call), brief=is_brief(call))
    return Kernel(reporting(run), "quantised rows", capturable=True)


def _function(call: Call, name: str, defines: Defines) -> Function:
    coding = call.params["layout"].coding
    defines = defines | {
        "BITS": coding.bits,
        "SPAN": coding.span,
        "OFFSETS": coding.offsets,
        "ZERO": coding.zero,
        "TILE": CPU_TILE,
        "VECTORS": name == "tiles",
    }
    code = source(f"quant/{name}.cl")
    return function(call.device, code, f"quant_{name}", contract=True, **defines)


def _sizes(call: Call) -> HostArray:
    """The ``Sizes`` of ``quant.cl``."""
    layout: Layout = call.params["layout"]
    sections = layout.high, layout.factors, layout.scales, layout.words
    return np.array([layout.rows, layout.cols // BLOCK, *sections], np.int64)


def _product(call: Call, together: int) -> Defines:
    """The types of a product, which takes so many tokens through the weights together."""
    given, result = call.inputs[0].dtype, call.outputs[0].dtype
    return {
        "Element": cgen.storage(given),
        "Result": cgen.storage(result),
        "VALUE(x)": cgen.load(given, "x"),
        "VECTOR": f"widen_{given}",
        "RESULT": cgen.store(result, "value"),
        "TOKENS": together,
    }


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
