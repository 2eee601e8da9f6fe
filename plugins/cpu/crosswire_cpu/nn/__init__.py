"""Attention, convolution and pooling.

Attention has rows in the lanes for a prompt, and cuts the keys into parts for a few tokens.
"""

from typing import Literal

import numpy as np

from crosswire.kernels import windows
from crosswire.plugin import Answer, Call, HostArray, Kernel, Spec, Unsupported, dtypes
from crosswire.plugin.layout import broadcast_strides, ceil_div, next_power_of_two
from crosswire_cpu.common import written
from crosswire_cpu.device import target
from crosswire_cpu.device.launch import Workspace, native_kernel, operands
from crosswire_cpu.nn import attention_split, attention_tiles, convolution, stencil
from crosswire_cpu.nn.attention import KEYS, SUMS, Form, Sizes, padded

FEW_ROWS = 32
"""For each head of keys. Up to here, rows would fill neither the lanes nor the threads."""
ROWS_AT_ONCE = 4
"""How many rows, or vectors of rows, share each load of a key."""
WIDEST_UNROLLED = 256
"""The code for a few rows grows with their width, and keeps the queries in registers if it can."""
ITEMS = 48
"""What the keys are cut for. It is fixed, so that the number of threads changes no sum."""
FEW_FILTERS = 4
"""In a group. Up to here, a convolution does not repay a copy of its patches."""


def kernel(call: Call) -> Answer:
    if call.op.name in windows.OPS:
        return windows.obstacle(call) or _sliding(call)
    if call.op.name != "attention":
        return None
    q, k, v, _, *masks = call.inputs
    rows, real = q.shape[1] // k.shape[1] * q.shape[2], dtypes.widened(call.outputs[0].dtype)
    lanes, widths = target.lanes(real), (q.shape[3], v.shape[3])
    few = rows <= FEW_ROWS and not masks and max(widths) <= WIDEST_UNROLLED
    if few:
        together = ceil_div(rows, ceil_div(rows, ROWS_AT_ONCE))
    else:
        together = lanes * min(next_power_of_two(ceil_div(rows, lanes)), SUMS // ROWS_AT_ONCE)
    form = Form(
        real, *widths, together, _layout(masks[0], q.shape[1] > k.shape[1]) if masks else ""
    )
    sets = k.shape[0] * k.shape[1] * ceil_div(rows, together)
    cost = k.shape[2] * together * sum(widths) / lanes * target.VECTOR_NS
    return (_few_rows if few else _many_rows)(call, form, sets, cost)


def _layout(mask: Spec, is_grouped: bool) -> Literal["by key", "contiguous", "strided"]:
    _, heads, tokens, keys = broadcast_strides(mask, mask.shape)
    if not (tokens or (heads and is_grouped)):
        return "by key"
    return "contiguous" if keys == 1 else "strided"


def _sliding(call: Call) -> Answer:
    axes, out = windows.axes(call), call.outputs[0]
    if _is_too_long(axes[-1]):
        return Unsupported("its lanes count along the last axis in 32 bits")
    if not is_product(call):
        return stencil.kernel(call, axes)
    if out.dtype in dtypes.HALVES:
        return Unsupported(
            "it keeps partial sums in the output, so 16-bit floats are widened first"
        )
    return convolution.kernel(call, axes)


def _is_too_long(axis: windows.Axis) -> bool:
    return max(axis.reach, axis.length, 64 * axis.stride) >= 1 << 30


def is_product(call: Call) -> bool:
    """Whether it is a convolution that runs as a matrix product."""
    if call.op.name != "conv" or _is_too_long(windows.axes(call)[-1]):
        return False
    return call.outputs[0].shape[1] // call.params["groups"] > FEW_FILTERS


def _constants(call: Call, form: Form, parts: int) -> tuple[HostArray, HostArray]:
    (_, heads, tokens, _), (_, kv_heads, keys, _) = call.inputs[0].shape, call.inputs[1].shape
    sizes = Sizes(kv_heads, heads // kv_heads, tokens, keys, call.params["causal"], parts)
    strides = [stride for spec in call.inputs for stride in spec.strides]
    return np.array([*sizes, *strides], np.int64), np.array([call.params["scale"]], form.real)


def _many_rows(call: Call, form: Form, sets: int, cost: float) -> Kernel:
    *inputs, out = operands(call)
    width, v_width = padded(form.width), padded(form.v_width)
    lengths = width * form.rows, KEYS * max(width, v_width), KEYS * form.rows, v_width * form.rows
    spaces = [Workspace(form.real, length) for length in lengths]
    # Without a mask, any pointer fills its place.
    args = *_constants(call, form, 1), *inputs[:4], inputs[-1], out, *spaces
    stage = written.stage(attention_tiles.many_rows, form, args, sets, cost)
    return native_kernel("attention", call, stage)


def _few_rows(call: Call, form: Form, sets: int, cost: float) -> Kernel:
    parts = ceil_div(ITEMS, sets)
    scratch = (Spec(call.device, form.real, (sets, parts, form.rows, form.partial)),)
    q, k, v, lengths, out, partials = operands(call, scratch)
    table, scale = _constants(call, form, parts)
    spaces = [Workspace(form.real, form.rows * KEYS * each) for each in (form.lanes, 1)]
    args = table, scale, q, k, v, lengths, partials, *spaces
    # Reading the keys takes about as long again as multiplying them.
    attend = written.stage(attention_split.few_rows, form, args, sets * parts, 2 * cost / parts)
    joining = parts * form.rows * form.partial / form.lanes * target.VECTOR_NS
    join = written.stage(attention_split.join, form, (table, lengths, partials, out), sets, joining)
    return native_kernel("attention in parts", call, attend, join, scratch=scratch)
