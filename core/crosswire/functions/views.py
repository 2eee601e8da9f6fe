"""Other ways of seeing the same memory. Only `reshape` ever copies more than one element."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache

from crosswire.functions.host import is_scalar
from crosswire.ops import checks
from crosswire.ops.checks import ShapeLike, as_shape
from crosswire.ops.elementwise import WHERE
from crosswire.plugin import Shape, Spec, dtypes
from crosswire.plugin.layout import broadcast_strides, restrided
from crosswire.runtime.array import Array, sealed, spec_of
from crosswire.runtime.dispatch import SIGNATURES_KEPT, apply, converted, filled

Geometry = tuple[Spec, int]
"""A view's spec, and the elements from the array's first to the view's."""

_remembered = lru_cache(maxsize=SIGNATURES_KEPT)


def reshape(x: Array, /, shape: ShapeLike, *, copy: bool | None = None) -> Array:
    """The same elements in row-major order, in a new shape. One length may be -1.

    >>> cw.reshape(cw.arange(6), (2, -1)).shape
    (2, 3)
    """
    spec, viewable = _reshaped(spec_of(x), as_shape(shape))
    if viewable and not copy:
        return x._seen_as(spec)
    if copy is False:
        raise ValueError(f"copy=False, but {x._spec} must be copied to get shape {spec.shape}")
    return converted(x, x._spec.dense())._view(spec.shape)


@_remembered
def _reshaped(spec: Spec, asked: Shape) -> tuple[Spec, bool]:
    """The spec of the new shape, and whether a view can have it."""
    lengths = asked
    if asked.count(-1) == 1 and (known := -math.prod(asked)) > 0:
        lengths = tuple([spec.size // known if n == -1 else n for n in asked])
    if math.prod(lengths) != spec.size or (lengths and min(lengths) < 0):
        raise ValueError(f"an array of shape {spec.shape} cannot be reshaped to {asked}")
    strides = None if spec.contiguous else restrided(spec, lengths)
    return Spec(spec.device, spec.dtype, lengths, strides), spec.contiguous or strides is not None


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """The axes in another order.

    >>> cw.permute_dims(cw.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    spec, skip = _permuted(spec_of(x), checks.hashable_axes(axes))
    return x._seen_as(spec, skip)


@_remembered
def _permuted(spec: Spec, axes: Shape) -> Geometry:
    order = checks.some_axes(axes, spec.ndim)
    if len(order) != spec.ndim:
        raise ValueError(f"{axes} is not an order of all {spec.ndim} axes")
    return _with_axes(spec, order)


def _with_axes(spec: Spec, axes: Sequence[int]) -> Geometry:
    return _laid_out(spec, [spec.shape[a] for a in axes], [spec.strides[a] for a in axes])


def _laid_out(spec: Spec, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> Geometry:
    return Spec(spec.device, spec.dtype, tuple(shape), tuple(strides)), skip


def matrix_transpose(x: Array, /) -> Array:
    """The last two axes swapped, as ``x.mT``.

    >>> cw.matrix_transpose(cw.ones((5, 2, 3))).shape
    (5, 3, 2)
    """
    spec, skip = _transposed(spec_of(x))
    return x._seen_as(spec, skip)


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
    spec, skip = _moved(spec_of(x), axes(source), axes(destination))
    return x._seen_as(spec, skip)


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
    spec, skip = _expanded(spec_of(x), checks.hashable_axes(axis))
    return x._seen_as(spec, skip)


@_remembered
def _expanded(spec: Spec, axis: int | Shape) -> Geometry:
    shape, strides = list(spec.shape), list(spec.strides)
    added = len(axis) if isinstance(axis, tuple) else 1
    for position in sorted(checks.some_axes(axis, spec.ndim + added)):
        shape.insert(position, 1)
        strides.insert(position, 0)
    return _laid_out(spec, shape, strides)


def squeeze(x: Array, /, axis: int | Sequence[int] | None = None) -> Array:
    """Without these axes of length 1; by default without all of them.

    >>> cw.squeeze(cw.ones((1, 3)), axis=0).shape
    (3,)
    """
    spec, skip = _squeezed(spec_of(x), checks.hashable_axes(axis))
    return x._seen_as(spec, skip)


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
    spec, skip = _spread(spec_of(x), as_shape(shape))
    return x._seen_as(spec, skip)


@_remembered
def _spread(spec: Spec, shape: Shape) -> Geometry:
    if broadcast_shapes(spec.shape, shape) != shape:
        raise ValueError(f"shape {spec.shape} does not broadcast to {shape}")
    return _laid_out(spec, shape, broadcast_strides(spec, shape))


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
    views = list(arrays)
    for position, spec in _stretched(*map(spec_of, arrays)):
        views[position] = views[position]._seen_as(spec)
    return tuple(views)


@_remembered
def _stretched(*specs: Spec) -> list[tuple[int, Spec]]:
    """The position and the new spec of each array that lacks the common shape."""
    shape = checks.broadcast(*[spec.shape for spec in specs])
    return [(i, _spread(spec, shape)[0]) for i, spec in enumerate(specs) if spec.shape != shape]


def flip(x: Array, /, *, axis: int | Sequence[int] | None = None) -> Array:
    """The elements in reverse order along some axes; by default along all.

    >>> print(cw.flip(cw.arange(3)))
    [2 1 0]
    """
    spec, skip = _flipped(spec_of(x), checks.hashable_axes(axis))
    return x._seen_as(spec, skip)


@_remembered
def _flipped(spec: Spec, axis: checks.Axes) -> Geometry:
    if axis is None and spec.ndim == 1:  # Loops flip vectors of ever new lengths.
        (step,) = spec.strides
        return Spec(spec.device, spec.dtype, spec.shape, (-step,)), (spec.size - 1) * step
    axes = checks.some_axes(axis, spec.ndim)
    strides = tuple([-s if a in axes else s for a, s in enumerate(spec.strides)])
    skip = sum((spec.shape[a] - 1) * spec.strides[a] for a in axes)
    return _laid_out(spec, spec.shape, strides, skip)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A view of each position along an axis, without that axis.

    >>> print(*cw.unstack(cw.eye(2)))
    [1. 0.] [0. 1.]
    """
    axis = checks.one_axis(axis, spec_of(x).ndim)
    return tuple((moveaxis(x, axis, 0) if axis else x)._rows())


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A view of each matrix's diagonal, or of the one ``offset`` places above it.

    >>> print(cw.linalg.diagonal(cw.asarray([[1, 2], [3, 4]])))
    [1 4]
    """
    spec, skip = _diagonal(spec_of(x), operator.index(offset))
    return x._seen_as(spec, skip)


@_remembered
def _diagonal(spec: Spec, offset: int) -> Geometry:
    checks.require_matrices("diagonal", spec.shape)
    (*batch, m, n), (*steps, down, across) = spec.shape, spec.strides
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(m - row, n - column), 0)
    return _laid_out(spec, (*batch, length), (*steps, down + across), row * down + column * across)


def real(x: Array, /) -> Array:
    """A view of the real part. That of a real array is the array.

    >>> print(cw.real(cw.asarray([1 + 2j])))
    [1.]
    """
    spec = spec_of(x)
    return _component(x, 0) if spec.dtype.kind == "c" else x


def imag(x: Array, /) -> Array:
    """A view of the imaginary part. That of a real array is read-only zeros.

    >>> print(cw.imag(cw.asarray([1 + 2j])))
    [2.]
    """
    spec = spec_of(x)
    if spec.dtype.kind == "c":
        return _component(x, 1)
    zeros = apply(WHERE, False, x, False)
    return zeros if is_scalar(x) else sealed(zeros)


def _component(x: Array, which: int) -> Array:
    """A part of a computed scalar is one too, so that ``+=`` rebinds it and spares the whole."""
    view = x._seen_as(_components(x._spec), which)
    return filled(view, view._spec) if is_scalar(x) else view


@_remembered
def _components(spec: Spec) -> Spec:
    strides = tuple([2 * stride for stride in spec.strides])
    return Spec(spec.device, dtypes.real_of(spec.dtype), spec.shape, strides)


def along(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    """A slice along one axis."""
    return x[(*[slice(None)] * axis, slice(start, stop))]
