"""``searchsorted`` of dense arrays, with one value for each work-item.

The search halves its range by arithmetic alone, so neighbouring work-items never diverge.
"""

from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.sort.keys import Order, order_of, unsigned_operands
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Kernel
from crosswire.plugin.layout import ceil_div

GROUP = 256


def search(
    table: Pointer,
    values: Pointer,
    out: Pointer,
    flip: Value,
    length: Value,
    count: Value,
    *,
    order: Order,
    right: bool,
) -> None:
    element = lang.group_id() * lang.group_size() + lang.local_id()
    if element >= count:
        return
    order = order._replace(flip=flip)
    key = order.key(values[element])

    def lies_after(place: Any) -> Any:
        return order.key(table[place]) <= key if right else order.key(table[place]) < key

    low, left = 0, length
    while left > 1:
        half = left >> 1
        low += lang.where(lies_after(low + half - 1), half, 0)
        left -= half
    out[element] = low + lies_after(low)


def kernel(call: Call) -> Kernel:
    (table, values), group = call.inputs, min(GROUP, gpu.limits(call.device).group)
    order, flip = order_of(call)
    run = gpu.launch(
        call.device,
        search,
        ceil_div(values.size, group),
        group,
        *unsigned_operands(call),
        flip,
        table.size,
        values.size,
        index=index_dtype(call),
        order=order,
        right=call.params["side"] == "right",
    )
    return gpu.kernel("search", run)
