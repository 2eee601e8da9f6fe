"""Other ways of seeing the same memory. Only `reshape` ever copies."""

import math
from collections.abc import Sequence

from crosswire.functions.creation import ShapeLike, as_shape
from crosswire.ops import checks
from crosswire.plugin import Shape, Spec
from crosswire.plugin.layout import broadcast_strides, fold
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import converted


def reshape(x: Array, /, shape: ShapeLike, *, copy: bool | None = None) -> Array:
    """The same elements in row-major order, in a new shape. One length may be -1.

    >>> cw.reshape(cw.arange(6), (2, -1)).shape
    (2, 3)
    """
    asked = lengths = as_shape(shape)
    if lengths.count(-1) == 1 and (known := -math.prod(lengths)) > 0:
        lengths = tuple([x.size // known if n == -1 else n for n in lengths])
    if math.prod(lengths) != x.size or (lengths and min(lengths) < 0):
        raise ValueError(f"an array of shape {x.shape} cannot be reshaped to {asked}")
    if not copy:
        if x._spec.contiguous:
            return x._view(lengths)
        if (strides := _restrided(x._spec, lengths)) is not None:
            return x._view(lengths, strides)
        if copy is False:
            raise ValueError(f"copy=False, but {x._spec} must be copied to get shape {lengths}")
    return converted(x, x._spec.dense())._view(lengths)


def _restrided(spec: Spec, shape: Shape) -> Shape | None:
    """The strides of the new shape, where each of its axes lies within one evenly spaced run."""
    runs = fold(spec.shape, [spec.strides])
    pending = list(zip(runs.shape, runs.strides[0], strict=True))
    strides, left, stride = [], 1, 0
    for length in reversed(shape):
        if left == 1 and length > 1:
            left, stride = pending.pop()
        if left % length:
            return None
        strides.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(strides))


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """The axes in another order.

    >>> cw.permute_dims(cw.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    spec, order = x._spec, checks.some_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"{axes} is not an order of all {x.ndim} axes")
    return x._view(tuple([spec.shape[a] for a in order]), tuple([spec.strides[a] for a in order]))


def matrix_transpose(x: Array, /) -> Array:
    """The last two axes swapped, as ``x.mT``.

    >>> cw.matrix_transpose(cw.ones((5, 2, 3))).shape
    (5, 3, 2)
    """
    if x.ndim < 2:
        raise ValueError(f"a transpose needs two axes or more, not shape {x.shape}")
    (*batch, m, n), (*steps, down, across) = x.shape, x._spec.strides
    return x._view((*batch, n, m), (*steps, across, down))


def moveaxis(x: Array, source: int | Sequence[int], destination: int | Sequence[int], /) -> Array:
    """Some axes moved to new positions, with the others in their order.

    >>> cw.moveaxis(cw.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    sources, targets = checks.some_axes(source, x.ndim), checks.some_axes(destination, x.ndim)
    if len(sources) != len(targets):
        raise ValueError(f"moveaxis got {len(sources)} axes and {len(targets)} destinations")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return permute_dims(x, order)


def expand_dims(x: Array, /, axis: int | Sequence[int] = 0) -> Array:
    """With new axes of length 1 at these positions of the result.

    >>> cw.expand_dims(cw.ones(3), axis=1).shape
    (3, 1)
    """
    shape, strides = list(x.shape), list(x._spec.strides)
    added = len(axis) if isinstance(axis, Sequence) else 1
    for position in sorted(checks.some_axes(axis, x.ndim + added)):
        shape.insert(position, 1)
        strides.insert(position, 0)
    return x._view(tuple(shape), tuple(strides))


def squeeze(x: Array, /, axis: int | Sequence[int] | None = None) -> Array:
    """Without these axes of length 1; by default without all of them.

    >>> cw.squeeze(cw.ones((1, 3)), axis=0).shape
    (3,)
    """
    ones = [a for a, length in enumerate(x.shape) if length == 1]
    dropped = ones if axis is None else checks.some_axes(axis, x.ndim)
    if not set(dropped) <= set(ones):
        raise ValueError(f"axis {axis} of shape {x.shape} does not have length 1")
    kept = [a for a in range(x.ndim) if a not in dropped]
    return x._view(tuple([x.shape[a] for a in kept]), tuple([x._spec.strides[a] for a in kept]))


def broadcast_to(x: Array, /, shape: ShapeLike) -> Array:
    """A read-only view that repeats ``x`` to fill a shape.

    >>> print(cw.broadcast_to(cw.arange(2), (2, 2)))
    [[0 1]
     [0 1]]
    """
    lengths = as_shape(shape)
    if checks.broadcast(x.shape, lengths) != lengths or (lengths and min(lengths) < 0):
        raise ValueError(f"shape {x.shape} does not broadcast to {lengths}")
    return x._view(lengths, broadcast_strides(x._spec, lengths))


def flip(x: Array, /, *, axis: int | Sequence[int] | None = None) -> Array:
    """The elements in reverse order along some axes; by default along all.

    >>> print(cw.flip(cw.arange(3)))
    [2 1 0]
    """
    axes = checks.some_axes(axis, x.ndim)
    return x[tuple([slice(None, None, -1 if a in axes else 1) for a in range(x.ndim)])]
