"""Attention: a sub-group for each row; on a CPU, vectors along a row or, for a prompt, across."""

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.text import as_macros
from crosswire.plugin import Answer, Call, Kernel, Unsupported, dtypes
from crosswire.plugin.layout import ceil_div
from crosswire_sycl.device.chain import Link
from crosswire_sycl.device.compile import Defines, function, refusal, source
from crosswire_sycl.device.launch import is_brief, launcher
from crosswire_sycl.device.opencl import LANES

WIDEST = 512
"""A sub-group keeps a query and its sums in registers."""
FEWEST_TILED_ROWS = 16
"""For each head of keys. Fewer would not fill a vector."""


def kernel(call: Call) -> Answer:
    if call.op.name != "attention":
        return None
    (q, k, v, lengths, *masks), (out,), device = call.inputs, call.outputs, call.device
    (batch, heads, tokens, width), (_, kv_heads, keys, v_width) = q.shape, v.shape
    if refused := refusal(device):
        return refused
    if masks or out.dtype == dtypes.float64 or max(width, v_width) > WIDEST:
        return Unsupported(f"its kernels take no mask, no float64 and no width over {WIDEST}")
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
    }
    rows, all_heads = heads // kv_heads * tokens, batch * kv_heads
    if device.info.kind != "cpu" or width % LANES or v_width % LANES:
        name, groups, group = "attention_teams", (rows, all_heads), LANES
    elif rows < FEWEST_TILED_ROWS:
        name, groups, group = "attention_rows", (rows * all_heads, 1), 1
    else:
        # Sums that fill half of the registers.
        vectors, together = (2, 8) if device.info.sub_group_size >= LANES else (1, 4)
        defines |= {"VECTORS": vectors, "TOGETHER": together}
        name, groups, group = "attention_tiles", (ceil_div(rows, vectors * LANES), all_heads), 1
    sizes = [kv_heads, heads // kv_heads, tokens, keys, call.params["causal"]]
    sizes += [*q.strides, *k.strides, *v.strides, *lengths.strides]
    code, scale = (
        as_macros(defines.items()) + source(f"nn/{name}.cl"),
        np.float32(call.params["scale"]),
    )
    built, constants = function(device, code, name), (scale, np.array(sizes, np.int64))
    run = launcher(built, groups, (group, 1), 5, *constants, brief=is_brief(call))
    if name == "attention_rows":
        run = Link(run, code, groups[0], (int(scale.view(np.int32)), *sizes))
    return Kernel(run, name.replace("_", " in "), capturable=True)
