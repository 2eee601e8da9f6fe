"""Products with quantised weights or with experts, and quantised rows, on the CPU device."""

import numpy as np

from crosswire.plugin import Answer, Call, HostArray, Kernel, Spec, Unsupported, dtypes
from crosswire.plugin.journal import reporting
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.neighbours import Neighbours, neighbours_of
from crosswire.plugin.quant import BLOCK, CPU_TILE, Layout
from crosswire_sycl.common import cgen
from crosswire_sycl.common.sources import Defines, function, source
from crosswire_sycl.device.compile import Function
from crosswire_sycl.device.launch import Constant, is_brief, launcher
from crosswire_sycl.device.opencl import LANES

ITEMS_PER_CORE = 2
"""Each starts with a tile that was not prefetched, so 4 are 5 % slower for one token."""
FEW_TOKENS = 4
MANY_TOKENS = 12
"""Their two sums each fill the 32 registers of AVX-512."""
ROUNDED_WORDS = 20
"""The size of a ``Rounded``."""
_FACTS = "bits", "low_bits", "span", "offsets", "powers", "zero", "runs", "factor_bytes"
"""What the kernels know of a coding."""


def kernel(call: Call) -> Answer:
    name = call.op.name
    if call.params["layout"] and call.inputs[name != "quant_rows"].shape[-1] != CPU_TILE:
        return Unsupported("the weights are laid out for another device")
    return {"quant_linear": _by_tiles, "expert_linear": _experts, "quant_rows": _rows}[name](call)


def takes(call: Call) -> bool:
    """Whether a product is one kernel with its neighbours: for a few tokens, and whole tiles."""
    if call.op.name != "quant_linear":
        return False
    around, (tokens, rows) = neighbours_of(call), call.outputs[0].shape
    is_whole = around.parts == 1 or rows // 2 % CPU_TILE == 0
    fits = call.inputs[1].shape[2] == CPU_TILE and tokens <= FEW_TOKENS and is_whole
    return fits and around.gate_and_sum() is not None


def _by_tiles(call: Call) -> Kernel:
    info, around = call.device.info, neighbours_of(call)
    tokens, rows = call.outputs[0].shape[0], call.outputs[0].shape[1] // around.parts
    many = info.sub_group_size >= LANES and tokens > 2 * FEW_TOKENS
    together = MANY_TOKENS if many else FEW_TOKENS if tokens > 1 else 1
    turns = ceil_div(tokens, together)
    wanted = ceil_div(ITEMS_PER_CORE * info.compute_units, turns)
    height = ceil_div(rows, wanted * CPU_TILE) * CPU_TILE
    bands = ceil_div(rows, height)
    run = launcher(
        _function(call, "tiles", _product(call, together) | _layer(around)),
        (bands, turns),
        (1, 1),
        len(call.inputs) + len(around.inputs) + 2,
        tokens,
        height,
        np.float32(around.eps),
        _sizes(call),
        brief=is_brief(call),
        structs=("Sizes",) if turns == 1 else None,
    )
    blocks = bands * turns * together * call.params["layout"].cols // BLOCK
    rounded = Spec(call.device, dtypes.int32, (blocks, ROUNDED_WORDS))
    return Kernel(run, "quantised product in tiles", capturable=True, scratch=(rounded,))


def _experts(call: Call) -> Kernel:
    (x, weights, picks), info, layout = call.inputs, call.device.info, call.params["layout"]
    count, rows, cols = weights.shape[0], call.outputs[0].shape[2], x.shape[2]
    each = min(picks.size / count, picks.shape[0])
    many = layout and info.sub_group_size >= LANES and each > 2 * MANY_TOKENS
    together = MANY_TOKENS if many else FEW_TOKENS if each > 1 else 1
    wanted = ceil_div(ITEMS_PER_CORE * info.compute_units, ceil_div(picks.size, together))
    height = ceil_div(rows, wanted * CPU_TILE) * CPU_TILE
    grid = ceil_div(rows, height), picks.size
    sharing = picks.shape[1] // x.shape[1]
    how = np.array([picks.size, count, sharing, weights.strides[0], height], np.int64)
    defines = _product(call, together) | {"Index": cgen.ctype(picks.dtype)}
    sizes: list[Constant]
    if layout:
        built, sizes = _function(call, "experts", defines), [_sizes(call)]
        scratch = [Spec(call.device, dtypes.int32, (*grid, cols // BLOCK, ROUNDED_WORDS))]
    else:
        defines["Weight"] = cgen.storage(weights.dtype)
        defines |= {"WEIGHT(x)": cgen.load(weights.dtype, "x"), "WEIGHTS": f"widen_{weights.dtype}"}
        built, sizes = _function(call, "float_experts", defines), [rows, cols, *weights.strides[1:]]
        scratch = []
    run = launcher(built, grid, (1, 1), 5 + len(scratch), how, *sizes, brief=is_brief(call))
    return Kernel(reporting(run), "experts", capturable=True, scratch=tuple(scratch))


def _rows(call: Call) -> Kernel:
    indices = call.inputs[1]
    built = _function(call, "rows", {"Index": cgen.ctype(indices.dtype)})
    run = launcher(built, indices.size, 1, 4, _sizes(call), brief=is_brief(call))
    return Kernel(reporting(run), "quantised rows", capturable=True)


def _function(call: Call, name: str, defines: Defines) -> Function:
    if layout := call.params["layout"]:
        coding = layout.coding
        defines = defines | {fact.upper(): getattr(coding, fact) for fact in _FACTS}
        defines |= {"TILE": CPU_TILE, "VECTORS": name != "rows"}
        if coding.table:
            defines["TABLE"] = ", ".join(map(str, coding.table))
    code = source(f"quant/{name}.cl")
    return function(call.device, code, f"quant_{name}", contract=True, **defines)


def _sizes(call: Call) -> HostArray:
    """The ``Sizes`` of ``quant.cl``."""
    layout: Layout = call.params["layout"]
    sections = layout.high, layout.factors, layout.scales, layout.words
    return np.array([layout.rows, layout.cols // BLOCK, *sections], np.int64)


def _product(call: Call, together: int) -> Defines:
    """The types of a product, which takes so many tokens through the weights together."""
    given, result = call.inputs[0].dtype, neighbours_of(call).out.dtype
    return {
        "Element": cgen.storage(given),
        "Result": cgen.storage(result),
        "VALUE(x)": cgen.load(given, "x"),
        "VECTOR": f"widen_{given}",
        "RESULT": cgen.store(result, "value"),
        "TOKENS": together,
    }


def _layer(around: Neighbours) -> Defines:
    """What is done around the product, if anything."""
    defines: Defines = {"GATED": around.parts == 2}
    parameters = ""
    if around.norm:
        defines["NORMED"] = f"widen_{around.norm.dtype}"
        parameters += f"global const {cgen.storage(around.norm.dtype)}* norm, "
    for residual in around.others:
        defines["ADDED(x)"] = cgen.load(residual.dtype, "x")
        parameters += f"global const {cgen.storage(residual.dtype)}* residual, "
    return defines | {"LAYER_PARAMETERS": parameters}
