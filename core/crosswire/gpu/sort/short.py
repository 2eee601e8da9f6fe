"""Sorts short lines by comparisons. Arrays are dense, and are sorted along the middle axis of
(outer, length, inner). Equal keys go by their positions, which makes both methods stable.
"""

import math
from functools import partial
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.sort.keys import Order, line_start, order_of, unsigned_operands
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Kernel
from crosswire.plugin.dtypes import int32, uint16
from crosswire.plugin.layout import ceil_div, next_power_of_two

GROUP = 256
LONGEST_RANKED = 64
"""Elements. Ranking takes a time that grows with the square of this."""
LONGEST_TOP = 512
"""Elements. One launch that ranks these beats a sort and two gathers."""
LONGEST_BITONIC = 2048
"""Elements. The radix sort wins from here on, by sorts of 2^24 floats on an H200."""


def _precedes(key: Value, position: Any, other_key: Value, other_position: Any) -> Any:
    return (key < other_key) | (key == other_key) & (position < other_position)


def by_rank(
    x: Pointer, out: Pointer, flip: Value, length: Value, inner: Value, size: Value, *, order: Order
) -> None:
    """Each work-item counts the elements of its line that precede its own."""
    element = lang.group_id() * lang.group_size() + lang.local_id()
    if element >= size:
        return
    order = order._replace(flip=flip)
    own, bits = element // inner % length, x[element]
    start, key, rank = element - own * inner, order.key(bits), 0
    for i in range(length):
        rank += _precedes(order.key(x[start + i * inner]), i, key, own)
    out[start + rank * inner] = own if order.positions else bits


def bitonic(
    x: Pointer, out: Pointer, flip: Value, length: Value, inner: Value, *, order: Order, span: int
) -> None:
    """A work-group sorts a line of up to ``span`` elements in shared memory.

    Every comparison of this network points the same way, so those that reach past the end of the
    line are simply left out.
    """
    keys, origins = lang.shared(x.dtype, span), lang.shared(uint16, span)
    item, group, count = lang.local_id(), lang.group_size(), length.astype(int32)
    start, order = line_start(lang.group_id(), length, inner), order._replace(flip=flip)
    for i in range(item, count, group):
        keys[i], origins[i] = order.key(x[start + i * inner]), i
    for level in lang.loop(0, span.bit_length() - 1, unroll=1):
        for step in lang.loop(level, -1, -1, unroll=1):
            gap = lang.cast(1 << step, int32)
            mirror = lang.where(step == level, 2 * gap - 1, gap)
            lang.barrier()
            for first in lang.unrolled(0, span // 2, group):
                low = first + item + (first + item & -gap)
                high = low ^ mirror
                if high < count:
                    a, b = (keys[low], origins[low]), (keys[high], origins[high])
                    if _precedes(*b, *a):
                        (keys[low], origins[low]), (keys[high], origins[high]) = b, a
    lang.barrier()
    for i in range(item, count, group):
        # A key does not tell the zeros or the NaNs apart, so the element is read again.
        out[start + i * inner] = origins[i] if order.positions else x[start + origins[i] * inner]


def top_by_rank(
    x: Pointer,
    values: Pointer,
    positions: Pointer,
    flip: Value,
    length: Value,
    inner: Value,
    lines: Value,
    k: Value,
    *,
    order: Order,
    span: int,
) -> None:
    """As `by_rank`, for the first ``k``. A team of ``span`` has a line's keys in shared memory."""
    team, keys = lang.Team(span), lang.shared(order.key_dtype, lang.group_size())
    line, own = lang.group_id() * (lang.group_size() // span) + team.number, team.member
    inside = (line < lines) & (own < length)
    bits = x[lang.where(inside, line_start(line, length, inner) + own * inner, 0)]
    last = ~lang.cast(0, order.key_dtype)
    keys[lang.local_id()] = key = lang.where(inside, order._replace(flip=flip).key(bits), last)
    lang.barrier()
    rank = 0
    for first in lang.loop(0, span, 4, unroll=8):
        others = (keys + (team.number * span + first)).load(4)
        rank += sum([_precedes(y, first + i, key, own).astype(int32) for i, y in enumerate(others)])
    if inside & (rank < k):
        place = line_start(line, k, inner) + rank * inner
        values[place], positions[place] = bits, own


def top(call: Call) -> Kernel | None:
    """The kernel for ``top_k``, if the lines are short enough."""
    (x,), axis, limits = call.inputs, call.params["axis"], gpu.limits(call.device)
    length = x.shape[axis]
    if length > min(LONGEST_TOP, limits.group):
        return None
    span, lines = max(4, next_power_of_two(length)), x.size // length
    group, (order, flip) = max(span, min(GROUP // 2, limits.group)), order_of(call)
    args = *unsigned_operands(call), flip, length, math.prod(x.shape[axis + 1 :]), lines
    how: dict[str, Any] = {"index": index_dtype(call), "order": order, "span": span}
    grid = ceil_div(lines * span, group), group
    run = gpu.launch(call.device, top_by_rank, *grid, *args, call.params["k"], **how)
    return gpu.kernel("top by rank", run)


def kernel(call: Call) -> Kernel | None:
    """The kernel, if the lines are short enough."""
    (x,), axis, limits = call.inputs, call.params["axis"], gpu.limits(call.device)
    length, group = x.shape[axis], min(GROUP, limits.group)
    order, flip = order_of(call)
    args = *unsigned_operands(call), flip, length, math.prod(x.shape[axis + 1 :])
    launch = partial(gpu.launch, call.device, index=index_dtype(call), order=order)
    if length <= LONGEST_RANKED:
        return gpu.kernel("rank", launch(by_rank, ceil_div(x.size, group), group, *args, x.size))
    span = next_power_of_two(length)
    if length > LONGEST_BITONIC or span * (x.itemsize + uint16.itemsize) > limits.shared_bytes:
        return None
    run = launch(bitonic, x.size // length, min(span // 2, group), *args, span=span)
    return gpu.kernel("bitonic", run)
