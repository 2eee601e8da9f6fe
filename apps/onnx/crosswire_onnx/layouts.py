"""Keeps the channels of an image together in memory, once a convolution has put them so.

A convolution with packed weights gives a view whose channels are neighbours, and reads such a view
without a copy. Crosswire's other results are row-major. So an operator between two convolutions is
given its operands with their channels last, and its result is seen with them second again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import crosswire as cw
from crosswire_onnx.values import Value


def has_channels_together(x: Value) -> bool:
    """On a GPU, such a view is only ever a transposed one, and `jit` chooses the layout."""
    if not isinstance(x, cw.Array) or x.ndim < 3 or x.device.info.kind == "gpu":
        return False
    strides = x.strides
    return strides[1] < strides[-1] and strides[1] == x.itemsize


def channels_last(x: cw.Array) -> cw.Array:
    return cw.moveaxis(x, 1, -1)


def channels_second(x: cw.Array) -> cw.Array:
    return cw.moveaxis(x, -1, 1)


def pointwise(function: Callable[..., cw.Array], *operands: Value, **keywords: Any) -> cw.Array:
    """Calls a function that broadcasts its operands, and works on each element by itself."""
    rank = 0
    for x in operands:
        rank = rank or (x.ndim if has_channels_together(x) else 0)
    if not rank or any(x.ndim > rank for x in operands if isinstance(x, cw.Array)):
        return function(*operands, **keywords)
    moved = [
        channels_last(x if x.ndim == rank else x[(None,) * (rank - x.ndim)])
        if isinstance(x, cw.Array) and x.ndim
        else x
        for x in operands
    ]
    return channels_second(function(*moved, **keywords))


def along(function: Callable[..., cw.Array], axes: Sequence[int], *tensors: cw.Array) -> cw.Array:
    """``function(axes, *tensors)``, for one that treats all axes alike. They count from 0."""
    if not any(map(has_channels_together, tensors)):
        return function(tuple(axes), *tensors)
    moved = [{0: 0, 1: tensors[0].ndim - 1}.get(axis, axis - 1) for axis in axes]
    return channels_second(function(tuple(moved), *map(channels_last, tensors)))


def pooled(
    pool: Callable[..., cw.Array], x: cw.Array, padding: Sequence[Any], **per_axis: Sequence[int]
) -> cw.Array:
    """Channels that are together become one more axis, along which the window is 1."""
    if x.ndim > 4 or not has_channels_together(x):
        return pool(x, padding=padding, **per_axis)
    longer = {name: (*numbers, 1) for name, numbers in per_axis.items()}
    return channels_second(pool(channels_last(x)[:, None], padding=[*padding, 0], **longer)[:, 0])
