"""Gathers, scatters, and searches."""

import math
from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire_onnx.operators.shapes import MOVES
from crosswire_onnx.operators.table import axis_of, choice, operator, single
from crosswire_onnx.values import Tensor, cast, is_float, namespace, widened

SHAPE_OF_VALUES = "has a result whose shape depends on values"

_REDUCTIONS = {"none": None, "mul": "multiply", "max": "maximum", "min": "minimum"}
_REDUCTIONS |= {"add": "add", "mean": "add"}


def along(axis: int, rank: int, length: int, xp: Any = cw) -> Tensor:
    """The positions along one axis, shaped to broadcast against the others."""
    return xp.reshape(xp.arange(length), (length, *[1] * (rank - 1 - axis)))


@operator("Gather", **MOVES)
def gather(x: Tensor, indices: Any, *, axis: int) -> Tensor:
    return x[(*[slice(None)] * axis_of(axis, x.ndim), indices, ...)]


def _element_index(x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices need {x.ndim} axes, not {indices.ndim}")
    xp, axis = namespace(x), axis_of(axis, x.ndim)
    lengths = enumerate(indices.shape)
    return tuple(indices if i == axis else along(i, x.ndim, n, xp) for i, n in lengths)


@operator("GatherElements", runs="anywhere")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return x[_element_index(x, indices, axis)]


@operator("GatherND", runs="anywhere")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    xp = namespace(x)
    batch = [along(i, indices.ndim - 1, x.shape[i], xp) for i in range(batch_dims)]
    return x[(*batch, *xp.unstack(indices, axis=-1), ...)]


def _scattered(x: Tensor, index: tuple[Any, ...], updates: Tensor, reduction: str) -> Tensor:
    xp = namespace(x)
    if reduction == "mean":
        wide = widened(x).dtype if is_float(x.dtype) else np.dtype(f"{x.dtype.kind}8")
        sums = _scattered(cast(x, wide), index, cast(updates, wide), "add")
        counts = _scattered(xp.ones_like(sums), index, xp.ones_like(updates, dtype=wide), "add")
        return cast(sums / counts if is_float(wide) else sums // counts, x.dtype)
    result = xp.asarray(x, copy=True)
    if name := choice(_REDUCTIONS, reduction, "reduction"):
        getattr(cnp if xp is cw else np, name).at(result, index, updates)
    else:
        result[index] = updates
    return result


@operator("ScatterElements", "Scatter", runs="anywhere")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    return _scattered(x, _element_index(x, indices, axis), updates, reduction)


@operator("ScatterND", runs="anywhere")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    xp = namespace(x)
    if not indices.shape[-1]:  # Each update is for the whole tensor.
        whole = xp.zeros(indices.shape[:-1], dtype=indices.dtype)
        return _scattered(x[None], (whole,), updates, reduction)[0, ...]
    return _scattered(x, tuple(xp.unstack(indices, axis=-1)), updates, reduction)


@operator("TensorScatter")
def update_cache(
    cache: cw.Array, update: cw.Array, starts: cw.Array | None = None, *, axis: int, mode: str
) -> cw.Array:
    axis = axis_of(axis, cache.ndim)
    places = cw.arange(update.shape[axis]) + (0 if starts is None else starts[:, None])
    if choice({"linear": False, "circular": True}, mode, "mode"):
        places = places % cache.shape[axis]
    result = cw.asarray(cache, copy=True)
    cw.moveaxis(result, axis, 1)[along(0, 2, len(cache)), places] = cw.moveaxis(update, axis, 1)
    return result


@operator("ReverseSequence")
def reverse_sequence(x: cw.Array, lengths: cw.Array, *, batch_axis: int, time_axis: int) -> Any:
    x = cw.moveaxis(x, (time_axis, batch_axis), (0, 1))
    times = along(0, 2, len(x))
    reversed_ = x[cw.where(times < lengths, lengths - 1 - times, times), cw.arange(x.shape[1])]
    return cw.moveaxis(reversed_, (0, 1), (time_axis, batch_axis))


@operator("OneHot", reads="depth")
def one_hot(indices: cw.Array, depth: Any, values: cw.Array, *, axis: int) -> cw.Array:
    depth, axis = int(single(depth)), axis_of(axis, indices.ndim + 1)
    places = cw.expand_dims(cast(indices, cw.int64), axis=axis)
    is_hot = cw.where(places < 0, places + depth, places) == along(axis, places.ndim, depth)
    return cw.where(is_hot, values[1, ...], values[0, ...])


@operator("TopK", reads="k")
def top_k(
    x: cw.Array, k: Any, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[cw.Array, cw.Array]:
    flip = cw.negative if is_float(x.dtype) else cw.bitwise_invert
    values, places = cw.top_k(x if largest else flip(x), single(k), axis=axis)
    return values if largest else flip(values), cast(places, cw.int64)


@operator("NonZero", cut=SHAPE_OF_VALUES)
def nonzero(x: cw.Array) -> cw.Array:
    if not x.ndim:
        return cw.zeros((0, int(bool(x))), dtype=cw.int64)
    return cw.stack(cw.nonzero(x))


@operator("Compress", cut=SHAPE_OF_VALUES)
def compress(x: cw.Array, condition: cw.Array, *, axis: int | None = None) -> cw.Array:
    (chosen,) = cw.nonzero(condition)
    return cw.take(cw.reshape(x, (-1,)) if axis is None else x, chosen, axis=axis or 0)


@operator("Unique", cut=SHAPE_OF_VALUES)
def unique(x: cw.Array, *, sorted: int, axis: int | None = None) -> tuple[cw.Array, ...]:
    """Slices are ranked by one element after another, and those of equal rank are the same."""
    x, axis = (cw.reshape(x, (-1,)), 0) if axis is None else (x, axis_of(axis, x.ndim))
    count = x.shape[axis]
    width = math.prod(x.shape[:axis] + x.shape[axis + 1 :])
    keys = cw.reshape(cw.moveaxis(x, axis, 0), (count, width))
    if width != 1:
        keys = cw.reshape(cw.unique_inverse(keys).inverse_indices, (count, width))
    while keys.shape[1] > 1:
        pairs = keys[:, 0:-1:2] * (count * width) + keys[:, 1::2]
        ranks = cw.reshape(cw.unique_inverse(pairs).inverse_indices, pairs.shape)
        keys = cw.concat([ranks, keys[:, 2 * pairs.shape[1] :]], axis=1)
    _, firsts, inverse, counts = cw.unique_all(keys[:, 0] if width else cw.zeros(count))
    if not sorted:
        order = cw.argsort(firsts)
        firsts, inverse, counts = firsts[order], cw.argsort(order)[inverse], counts[order]
    return cw.take(x, firsts, axis=axis), firsts, inverse, counts
