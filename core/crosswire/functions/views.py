"""Other ways of seeing the same memory. Only `reshape` ever copies."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache

from crosswire.ops import checks
from crosswire.ops.checks import ShapeLike, as_shape
from crosswire.plugin import Shape, Spec
from crosswire.plugin.layout import broadcast_strides, restrided
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import SIGNATURES_KEPT, converted

Geometry = tuple[Shape, Shape | None, int]
"""A view's shape and strides, and the elements from the array's first to the view's."""

_remembered = lru_cache(maxsize=SIGNATURES_KEPT)


def reshape(x: Array, /, shape: ShapeLike, *, copy: bool | None = None) -> Array:
    """The same elements in row-major order, in a new shape. One length may be -1.

    >>> cw.reshape(cw.arange(6), (2, -1)).shape
    (2, 3)
    """
    lengths, strides, viewable = _reshaped(spec_of(x), as_shape(shape))
    if viewable and not copy:
        return x._view(lengths, strides)
    if copy is False:
        raise ValueError(f"copy=False, but {x._spec} must be copied to get shape {lengths}")
    return converted(x, x._spec.dense())._view(lengths)


@_remembered
def _reshaped(spec: Spec, asked: Shape) -> tuple[Shape, Shape | None, bool]:
    """The new shape, its strides, and whether a view can have them."""
    lengths = asked
    if asked.count(-1) == 1 and (known := -math.prod(asked)) > 0:
        lengths = tuple([spec.size // known if n == -1 else n for n in asked])
    if math.prod(lengths) != spec.size or (lengths and min(lengths) < 0):
        raise ValueError(f"an array of shape {spec.shape} cannot be reshaped to {asked}")
    strides = None if spec.contiguous else restrided(spec, lengths)
    return lengths, strides, spec.contiguous or strides is not None


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """The axes in another order.

    >>> cw.permute_dims(cw.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    geometry = _permuted(spec_of(x), checks.hashable_axes(axes))
    return x._view(*geometry)


@_remembered
def _permuted(spec: Spec, axes: Shape) -> Geometry:
    order = checks.some_axes(axes, spec.ndim)
    if len(order) != spec.ndim:
        raise ValueError(f"{axes} is not an order of all {spec.ndim} axes")
    return _with_axes(spec, order)


def _with_axes(spec: Spec, axes: Sequence[int]) -> Geometry:
    return tuple([spec.shape[a] for a in axes]), tuple([spec.strides[a] for a in axes]), 0


def matrix_transpose(x: Array, /) -> Array:
    """The last two axes swapped, as ``x.mT``.

    >>> cw.matrix_transpose(cw.ones((5, 2, 3))).shape
    (5, 3, 2)
    """
    geometry = _transposed(spec_of(x))
    return x._view(*geometry)


@_remembered
def _transposed(spec: Spec) -> Geometry:
    checks.require_matrices("a transpose", spec.shape)
    return _with_axes(spec, (*range(spec.ndim - 2), -1, -2))


def moveaxis(x: Array, source: int | Sequence[int], destination: int | Sequence[int], /) -> Array:
    """Some axes moved to new positions, with the others in their order.

    >>> cw.moveaxis(cw.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    axes = checks.hashable_axes
    geometry = _moved(spec_of(x), axes(source), axes(destination))
    return x._view(*geometry)


@_remembered
def _moved(spec: Spec, source: checks.Axes, destination: checks.Axes) -> Geometry:
    sources, targets = checks.some_axes(source, spec.ndim), checks.some_axes(destination, spec.ndim)
    if len(sources) != len(targets):
        raise ValueError(f"moveaxis got {len(sources)} axes and {len(targets)} destinations")
    order = [axis for axis in range(spec.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return _with_axes(spec, order)


def expand_dims(x: Array, /, axis: int | Sequence[int] = 0) -> Array:
    """With new axes of length 1 at these positions of the result.

    >>> cw.expand_dims(cw.ones(3), axis=1).shape
    (3, 1)
    """
    geometry = _expanded(spec_of(x), checks.hashable_axes(axis))
    return x._view(*geometry)


@_remembered
def _expanded(spec: Spec, axis: int | Shape) -> Geometry:
    shape, strides = list(spec.shape), list(spec.strides)
    added = len(axis) if isinstance(axis, tuple) else 1
    for position in sorted(checks.some_axes(axis, spec.ndim + added)):
        shape.insert(position, 1)
        strides.insert(position, 0)
    return tuple(shape), tuple(strides), 0


def squeeze(x: Array, /, axis: int | Sequence[int] | None = None) -> Array:
    """Without these axes of length 1; by default without all of them.

    >>> cw.squeeze(cw.ones((1, 3)), axis=0).shape
    (3,)
    """
    geometry = _squeezed(spec_of(x), checks.hashable_axes(axis))
    return x._view(*geometry)


@_remembered
def _squeezed(spec: Spec, axis: checks.Axes) -> Geometry:
    ones = [a for a, length in enumerate(spec.shape) if length == 1]
    dropped = ones if axis is None else checks.some_axes(axis, spec.ndim)
    if not set(dropped) <= set(ones):
        raise ValueError(f"axis {axis} of shape {spec.shape} does not have length 1")
    return _with_axes(spec, [a for a in range(spec.ndim) if a not in dropped])


def broadcast_to(x: Array, /, shape: ShapeLike) -> Array:
    """A read-only view that repeats ``x`` to fill a shape.

    >>> print(cw.broadcast_to(cw.arange(2), (2, 2)))
    [[0 1]
     [0 1]]
    """
    geometry = _spread(spec_of(x), as_shape(shape))
    return x._view(*geometry)


@_remembered
def _spread(spec: Spec, shape: Shape) -> Geometry:
    if broadcast_shapes(spec.shape, shape) != shape:
        raise ValueError(f"shape {spec.shape} does not broadcast to {shape}")
    return shape, broadcast_strides(spec, shape), 0


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape that arrays of these shapes broadcast to.

    >>> cw.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    shape = checks.broadcast(*map(as_shape, shapes))
    if shape and min(shape) < 0:
        raise ValueError(f"shape {shape} has a negative length")
    return shape


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Each array as a view of their common shape.

    >>> [x.shape for x in cw.broadcast_arrays(cw.ones((2, 1)), cw.ones(3))]
    [(2, 3), (2, 3)]
    """
    shape = checks.broadcast(*[spec_of(x).shape for x in arrays])
    return tuple([x if x.shape == shape else x._view(*_spread(x._spec, shape)) for x in arrays])


def flip(x: Array, /, *, axis: int | Sequence[int] | None = None) -> Array:
    """The elements in reverse order along some axes; by default along all.

    >>> print(cw.flip(cw.arange(3)))
    [2 1 0]
    """
    geometry = _flipped(spec_of(x), checks.hashable_axes(axis))
    return x._view(*geometry)


@_remembered
def _flipped(spec: Spec, axis: checks.Axes) -> Geometry:
    axes = checks.some_axes(axis, spec.ndim)
    strides = tuple([-s if a in axes else s for a, s in enumerate(spec.strides)])
    return spec.shape, strides, sum((spec.shape[a] - 1) * spec.strides[a] for a in axes)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A view of each position along an axis, without that axis.

    >>> print(*cw.unstack(cw.eye(2)))
    [1. 0.] [0. 1.]
    """
    shape, strides, _ = _moved(spec_of(x), checks.one_axis(axis, x.ndim), 0)
    assert strides is not None
    if type(x) is not Array or not x.size:
        return tuple([x._view(shape[1:], strides[1:], i * strides[0]) for i in range(shape[0])])
    spec, root, view = (
        Spec(x.device, x.dtype, shape[1:], strides[1:]),
        x._root,
        x.device.runtime.view,
    )
    offsets = [x._offset + i * strides[0] for i in range(shape[0])]
    return tuple([Array(spec, view(root._handle, spec, at), root, at) for at in offsets])


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A view of each matrix's diagonal, or of the one ``offset`` places above it.

    >>> print(cw.linalg.diagonal(cw.asarray([[1, 2], [3, 4]])))
    [1 4]
    """
    geometry = _diagonal(spec_of(x), operator.index(offset))
    return x._view(*geometry)


@_remembered
def _diagonal(spec: Spec, offset: int) -> Geometry:
    checks.require_matrices("diagonal", spec.shape)
    (*batch, m, n), (*steps, down, across) = spec.shape, spec.strides
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(m - row, n - column), 0)
    return (*batch, length), (*steps, down + across), row * down + column * across


def along(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    """A slice along one axis."""
    return x[(*[slice(None)] * axis, slice(start, stop))]
