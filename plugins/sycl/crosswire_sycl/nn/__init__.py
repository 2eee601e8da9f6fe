"""Attention on the CPU device: vectors lie along a row or, for a prompt, across the rows."""

from typing import NamedTuple

import numpy as np

from crosswire.plugin import Answer, Call, Kernel, Spec, Unsupported, dtypes
from crosswire.plugin.attention import OPS, inputs_of, most_keys, options_of
from crosswire.plugin.layout import ceil_div
from crosswire_sycl.common import cgen
from crosswire_sycl.common.sources import Defines, function, source
from crosswire_sycl.device.launch import is_brief, launcher
from crosswire_sycl.device.opencl import LANES

WIDEST = 512
"""A sub-group keeps a query and its sums in registers."""
FEWEST_TILED_ROWS = 16
"""For each head of keys. Fewer would not fill a vector."""


class _Way(NamedTuple):
    name: str
    groups: tuple[int, int]
    lanes: int
    defines: Defines


def kernel(call: Call) -> Answer:
    if call.op.name not in OPS:
        return None
    given, options, (out,) = inputs_of(call), options_of(call), call.outputs
    q, k, v, lengths, mask, sinks, pages = given
    (_, heads, tokens, width), (_, kv_heads, keys, v_width) = q.shape, v.shape
    if mask is not None or out.dtype == dtypes.float64 or max(width, v_width) > WIDEST:
        return Unsupported(f"its kernels take no mask, no float64 and no width over {WIDEST}")
    way = _way(call)
    defines: Defines = {
        "Query": cgen.storage(q.dtype),
        "Key": cgen.storage(k.dtype),
        "Result": cgen.storage(out.dtype),
        "QUERY(x)": cgen.load(q.dtype, "x"),
        "KEY(x)": cgen.load(k.dtype, "x"),
        "RESULT": cgen.store(out.dtype, "value"),
        "VECTOR": f"widen_{k.dtype}",
        "WIDTH": width,
        "V_WIDTH": v_width,
        "PAGE_SIZE": 0 if pages is None else keys,
        "WINDOWED": int(options.window > 0),
        "CAPPED": int(options.softcap > 0),
        **_optional_inputs(sinks, pages),
        **way.defines,
    }
    sizes = [kv_heads, heads // kv_heads, tokens, most_keys(given), options.causal]
    sizes += [options.window, k.shape[0] - 1]
    for spec in q, k, v, lengths, sinks, pages:
        sizes += (0, 0, 0, 0) if spec is None else spec.strides
    name = f"attention_{way.name}"
    run = launcher(
        function(call.device, source(f"nn/{name}.cl"), name, contract=True, **defines),
        way.groups,
        (way.lanes, 1),
        len(call.inputs) + 1,
        np.float32(options.scale / (options.softcap or 1)),
        np.float32(options.softcap),
        np.array(sizes, np.int64),
        brief=is_brief(call),
        structs=("Sizes",) if way.name == "rows" else None,
    )
    return Kernel(run, f"attention in {way.name}", capturable=True)


def _optional_inputs(sinks: Spec | None, pages: Spec | None) -> Defines:
    parameters = "" if pages is None else "global const i32* pages,"
    if sinks is None:
        return {"OPTIONAL_INPUTS": parameters}
    parameters = f"global const {cgen.storage(sinks.dtype)}* sinks, {parameters}"
    return {"OPTIONAL_INPUTS": parameters, "SINK(x)": cgen.load(sinks.dtype, "x")}


def _way(call: Call) -> _Way:
    info, (q, _, v, *_) = call.device.info, call.inputs
    (batch, heads, tokens, width), (_, kv_heads, _, v_width) = q.shape, v.shape
    rows, all_heads = heads // kv_heads * tokens, batch * kv_heads
    if width % LANES or v_width % LANES:
        return _Way("teams", (rows, all_heads), LANES, {})
    if rows < FEWEST_TILED_ROWS:
        return _Way("rows", (rows, all_heads), 1, {})
    # Sums that fill half of the registers.
    vectors, together = (2, 8) if info.sub_group_size >= LANES else (1, 4)
    groups = ceil_div(rows, vectors * LANES), all_heads
    return _Way("tiles", groups, 1, {"VECTORS": vectors, "TOGETHER": together})
