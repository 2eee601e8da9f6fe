"""Attention: a sub-group for each row, or for a prompt on a CPU, rows in the lanes of vectors."""

import numpy as np

from crosswire.plugin import Answer, Call, Kernel, Unsupported, cgen, dtypes
from crosswire.plugin.layout import ceil_div
from crosswire_sycl.compile import Defines, function, refusal, source
from crosswire_sycl.launch import is_brief, launcher
from crosswire_sycl.opencl import LANES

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
        "WIDTH": width,
        "V_WIDTH": v_width,
    }
    rows = heads // kv_heads * tokens
    name, groups, group = "attention_teams", rows, LANES
    tiled = rows >= FEWEST_TILED_ROWS and width % LANES == v_width % LANES == 0
    if tiled and device.info.kind == "cpu":
        # Sums that fill half of the registers.
        vectors, together = (2, 8) if device.info.sub_group_size >= LANES else (1, 4)
        defines |= {"VECTORS": vectors, "TOGETHER": together, "VECTOR": f"widen_{k.dtype}"}
        name, groups, group = "attention_tiles", ceil_div(rows, vectors * LANES), 1
    sizes = [kv_heads, heads // kv_heads, tokens, keys, call.params["causal"]]
    sizes += [*q.strides, *k.strides, *v.strides, *lengths.strides]
    built = function(device, source(f"{name}.cl"), name, contract=True, **defines)
    constants = np.float32(call.params["scale"]), np.array(sizes, np.int64)
    run = launcher(
        built, (groups, batch * kv_heads), (group, 1), 5, *constants, brief=is_brief(call)
    )
    return Kernel(run, name.replace("_", " in "), capturable=True)
