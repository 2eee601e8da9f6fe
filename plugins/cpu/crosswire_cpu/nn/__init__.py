"""Attention, convolution and pooling.

Attention has rows in the lanes for a prompt, and cuts the keys into parts for a few tokens.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from crosswire.kernels import windows
from crosswire.plugin import Answer, Call, HostArray, Kernel, Spec, Unsupported, dtypes
from crosswire.plugin.attention import OPS, inputs_of, likely_keys, most_keys, options_of
from crosswire.plugin.layout import broadcast_strides, ceil_div, next_power_of_two
from crosswire.plugin.lengths import typical
from crosswire_cpu.common import written
from crosswire_cpu.device import target
from crosswire_cpu.device.launch import Workspace, native_kernel, operands
from crosswire_cpu.nn import attention_split, attention_tiles, convolution, stencil
from crosswire_cpu.nn.attention import KEYS, SUMS, Form, MaskLayout, Sizes, padded

FEW_ROWS = 32
"""For each head of keys. Up to here, rows would fill neither the lanes nor the threads."""
ROWS_AT_ONCE = 4
"""How many rows, or vectors of rows, share each load of a key."""
WIDEST_UNROLLED = 512
"""The code for a few rows grows with their width, and keeps the queries in registers if it can."""
ITEMS = 48
"""What the keys are cut for. It is fixed, so that the number of threads changes no sum."""
LONGEST_UNCUT = 1024
"""The keys of a part are at least as many as a block for each sequence, up to this number."""
FEW_FILTERS = 4
"""In a group. Up to here, a convolution does not repay a copy of its patches."""


def kernel(call: Call) -> Answer:
    if call.op.name in windows.OPS:
        return windows.obstacle(call) or _sliding(call)
    if call.op.name not in OPS:
        return None
    (q, k, v, _, mask, sinks, pages), options = inputs_of(call), options_of(call)
    rows, real = q.shape[1] // k.shape[1] * q.shape[2], dtypes.widened(call.outputs[0].dtype)
    lanes, widths = target.lanes(real), (q.shape[3], v.shape[3])
    usual = rows // q.shape[2] * typical(q.shape[2])
    few = usual <= FEW_ROWS and mask is None and max(widths) <= WIDEST_UNROLLED
    if few:
        together = ceil_div(usual, ceil_div(usual, ROWS_AT_ONCE))
    else:
        together = lanes * min(next_power_of_two(ceil_div(usual, lanes)), SUMS // ROWS_AT_ONCE)
    layout: MaskLayout = "" if mask is None else _layout(mask, q.shape[1] > k.shape[1])
    extras = options.window > 0, options.softcap > 0, sinks is not None
    form = Form(real, *widths, together, layout, 0 if pages is None else k.shape[2], *extras)
    sets = q.shape[0] * k.shape[1] * ceil_div(rows, together)
    cost = likely_keys(call) * together * sum(widths) / lanes * target.VECTOR_NS
    return (_few_rows if few else _many_rows)(call, form, sets, cost)


def _layout(mask: Spec, is_grouped: bool) -> MaskLayout:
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


def _shortest_part(call: Call) -> int:
    return min(call.inputs[0].shape[0] * KEYS, LONGEST_UNCUT)


def _constants(call: Call, form: Form, parts: int) -> tuple[HostArray, HostArray]:
    """The table that a `Head` reads, and the factors of the scores before and after their cap."""
    given, (causal, scale, window, softcap, _) = inputs_of(call), options_of(call)
    (_, heads, tokens, _), (pages, kv_heads, _, _) = given.q.shape, given.k.shape
    sizes = kv_heads, heads // kv_heads, tokens, most_keys(given), causal, window, pages - 1
    table = [*Sizes(*sizes, parts, _shortest_part(call))]
    for spec in given:
        table += (0, 0, 0, 0) if spec is None else broadcast_strides(spec, spec.shape)
    return np.array(table, np.int64), np.array([scale / (softcap or 1), softcap], form.real)


def _inputs(call: Call, found: Sequence[Any]) -> list[Any]:
    """All of them in order. The queries fill the place of one that the call lacks."""
    return [found[0] if x is None else x for x in inputs_of(call, found)]


def _many_rows(call: Call, form: Form, sets: int, cost: float) -> Kernel:
    *inputs, out = operands(call)
    width, v_width = padded(form.width), padded(form.v_width)
    lengths = width * form.rows, KEYS * max(width, v_width), KEYS * form.rows, v_width * form.rows
    spaces = [Workspace(form.real, length) for length in lengths]
    args = *_constants(call, form, 1), out, *spaces, *_inputs(call, inputs)
    stage = written.stage(attention_tiles.many_rows, form, args, sets, cost)
    return native_kernel("attention", call, stage)


def _few_rows(call: Call, form: Form, sets: int, cost: float) -> Kernel:
    # One sequence may have nearly all the keys, so each can be cut as if it were alone.
    parts = ceil_div(ITEMS, sets // call.inputs[0].shape[0])
    parts = min(parts, most_keys(inputs_of(call)) // _shortest_part(call) + 1)
    scratch = (Spec(call.device, form.real, (sets, parts, form.rows, form.partial)),)
    *found, out, partials = operands(call, scratch)
    (table, factors), inputs = _constants(call, form, parts), _inputs(call, found)
    spaces = [Workspace(form.real, form.rows * KEYS * each) for each in (form.lanes, 1)]
    args = table, factors, partials, *spaces, *inputs
    # Reading the keys takes about as long again as multiplying them.
    attend = written.stage(attention_split.few_rows, form, args, sets * parts, 2 * cost / parts)
    joining = parts * form.rows * form.partial / form.lanes * target.VECTOR_NS
    join = written.stage(attention_split.join, form, (table, partials, out, *inputs), sets, joining)
    return native_kernel("attention in parts", call, attend, join, scratch=scratch)
