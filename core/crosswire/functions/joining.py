"""New arrays that are made by copying others, or parts of them, side by side."""

import itertools
import operator
from collections.abc import Sequence

from crosswire.functions import elementwise
from crosswire.functions.casting import common_dtype
from crosswire.functions.composite import composite
from crosswire.functions.datatypes import result_type
from crosswire.functions.host import asarray
from crosswire.functions.views import along, broadcast_to, expand_dims, reshape
from crosswire.ops import checks
from crosswire.ops.checks import as_shape
from crosswire.plugin import Spec, dtypes
from crosswire.runtime.array import Array, Operand, spec_of
from crosswire.runtime.dispatch import active, assign, converted


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """The arrays joined along an axis that they have; with ``axis=None``, flattened first.

    >>> print(cw.concat([cw.arange(2), cw.arange(3)]))
    [0 1 0 1 2]
    """
    return _concat(*arrays, axis=axis)


@composite
def _concat(*arrays: Array, axis: int | None) -> Array:
    if not arrays:
        raise ValueError("there are no arrays to join")
    dtype, first = common_dtype(*arrays), arrays[0]
    if axis is None:
        return _concat(*[reshape(x, -1) for x in arrays], axis=0)
    axis = checks.one_axis(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in arrays:
        if x.ndim != first.ndim or (x.shape[:axis], x.shape[axis + 1 :]) != (before, after):
            raise ValueError(f"shapes {first.shape} and {x.shape} do not join along axis {axis}")
    ends = list(itertools.accumulate([x.shape[axis] for x in arrays], initial=0))
    out = active().empty(Spec(first.device, dtype, (*before, ends[-1], *after)))
    for x, (start, stop) in zip(arrays, itertools.pairwise(ends), strict=True):
        assign(along(out, axis, start, stop), x)
    return out


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Arrays of one shape, joined along a new axis.

    >>> cw.stack([cw.ones(3), cw.zeros(3)], axis=1).shape
    (3, 2)
    """
    return _stack(*arrays, axis=axis)


@composite
def _stack(*arrays: Array, axis: int) -> Array:
    shapes = dict.fromkeys(spec_of(x).shape for x in arrays)
    if len(shapes) > 1:
        raise ValueError(f"stack needs one shape, not {' and '.join(map(str, shapes))}")
    return _concat(*[expand_dims(x, operator.index(axis)) for x in arrays], axis=axis)


def roll(x: Array, /, shift: int | Sequence[int], *, axis: checks.Axes = None) -> Array:
    """The elements moved along some axes, those that leave one end entering at the other.

    With ``axis=None`` they move in row-major order.

    >>> print(cw.roll(cw.arange(4), 1))
    [3 0 1 2]
    """
    return _roll(x, shift=as_shape(shift), axis=axis)


@composite
def _roll(x: Array, *, shift: tuple[int, ...], axis: checks.Axes) -> Array:
    if axis is None:
        return reshape(_roll(reshape(x, -1), shift=shift, axis=0), x.shape)
    spec, axes = spec_of(x), as_shape(axis)
    (count,) = checks.broadcast((len(shift),), (len(axes),))
    offsets = [0] * spec.ndim
    for i in range(count):
        offsets[checks.one_axis(axes[i % len(axes)], spec.ndim)] += shift[i % len(shift)]
    halves = [
        [(slice(-k, None), slice(k)), (slice(-k), slice(k, None))]
        if (k := offset % (length or 1))
        else [(slice(None), slice(None))]
        for offset, length in zip(offsets, spec.shape, strict=True)
    ]
    out = active().empty(spec.dense())
    for block in itertools.product(*halves):
        out[tuple(target for _, target in block)] = x[tuple(source for source, _ in block)]
    return out


def tile(x: Array, repetitions: int | Sequence[int], /) -> Array:
    """The whole array repeated along each of the last axes.

    >>> print(cw.tile(cw.arange(2), (3,)))
    [0 1 0 1 0 1]
    """
    return _tile(x, reps=as_shape(repetitions))


@composite
def _tile(x: Array, *, reps: tuple[int, ...]) -> Array:
    if reps and min(reps) < 0:
        raise ValueError(f"an array cannot be tiled {reps} times")
    shape = (1,) * (len(reps) - spec_of(x).ndim) + x.shape
    pairs = list(zip((1,) * (len(shape) - len(reps)) + reps, shape, strict=True))
    spread = broadcast_to(
        reshape(x, [n for length in shape for n in (1, length)]), list(itertools.chain(*pairs))
    )
    return reshape(spread, [times * length for times, length in pairs], copy=True)


def repeat_evenly(x: Array, repeats: int, axis: int | None) -> Array:
    """`repeat`, with one count for every element."""
    return _repeat(x, repeats=repeats, axis=axis)


@composite
def _repeat(x: Array, *, repeats: int, axis: int | None) -> Array:
    if repeats < 0:
        raise ValueError(f"an element cannot be repeated {repeats} times")
    x = reshape(x, -1) if axis is None else x
    axis = checks.one_axis(axis or 0, spec_of(x).ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, length, repeats, *after))
    return reshape(spread, (*before, length * repeats, *after), copy=True)


def diff(
    x: Array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Array:
    """The ``n``-th differences of neighbours, after ``prepend`` and ``append`` are joined on.

    >>> print(cw.diff(cw.asarray([1, 4, 9])))
    [3 5]
    """
    if prepend is not None or append is not None:
        parts = [_as_edge(part, x, axis) for part in (prepend, x, append) if part is not None]
        x = concat(parts, axis=axis)
    return _diff(x, n=n, axis=axis) if n else asarray(x, copy=True)


def _as_edge(part: Operand, x: Array, axis: int) -> Array:
    if isinstance(part, Array) and part.ndim:
        return part
    axis = checks.one_axis(axis, spec_of(x).ndim)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return converted(part, Spec(x.device, result_type(x, part), shape))


@composite
def _diff(x: Array, *, n: int, axis: int) -> Array:
    if n < 0:
        raise ValueError(f"diff needs an order that is not negative, not {n}")
    axis = checks.one_axis(axis, spec_of(x).ndim)
    differ = elementwise.not_equal if x.dtype == dtypes.bool_ else elementwise.subtract
    for _ in range(min(n, x.shape[axis] + 1)):
        x = differ(along(x, axis, 1, None), along(x, axis, None, -1))
    return x
