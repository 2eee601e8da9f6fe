"""Finding the elements that are not zero."""

import math
from functools import cache

from crosswire.functions import reductions
from crosswire.functions.casting import astype
from crosswire.functions.composite import composite
from crosswire.functions.shortcuts import adopted, small_host_view
from crosswire.functions.views import reshape
from crosswire.ops.checks import Axes, some_axes
from crosswire.ops.fused import FUSED
from crosswire.ops.sort import FLATNONZERO
from crosswire.plugin import DType, Program, Step, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import apply

_DIVISION = Program(
    (dtypes.int64, dtypes.int64),
    (
        Step("floor_divide", (0, 1), dtypes.int64),
        Step("multiply", (2, 1), dtypes.int64),
        Step("subtract", (0, 3), dtypes.int64),
    ),
    (2, 4),
)
"""A quotient and its remainder."""


@composite
def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements are not zero.

    >>> print(cw.count_nonzero(cw.asarray([0.0, 2.0, cw.nan])))
    2
    """
    spec = spec_of(x)
    axes = sorted(some_axes(axis, spec.ndim))
    kept = spec.shape[: spec.ndim - len(axes)]
    in_rows = axes and axes[0] == len(kept) and spec.contiguous and spec.size
    if not in_rows or spec.dtype.kind in "bc":
        return reductions.sum(astype(x, dtypes.bool_, copy=False), axis=axis, keepdims=keepdims)
    shape, program = (*kept, math.prod(spec.shape[len(kept) :])), _count_in_rows(spec.dtype)
    counts = apply(
        FUSED,
        reshape(x, shape),
        program=program,
        shape=shape,
        axis=len(kept),
        per_row=program.outputs,
    )
    return reshape(counts, kept + (1,) * len(axes) * keepdims)


@cache
def _count_in_rows(dtype: DType) -> Program:
    """Without an array of booleans between."""
    f = Builder([dtype])
    return f.finish(f("sum", f.cast(f.cast(0, dtypes.bool_), dtypes.int64)))


def flatnonzero(mask: Array) -> Array:
    """The row-major positions of a boolean array's true elements. It waits for their count."""
    return apply(FLATNONZERO, mask, count=count_nonzero(mask).item())


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """The positions of the elements that are not zero, as one array for each axis.

    It waits for the device, as the result's shape depends on the values.

    >>> print(*cw.nonzero(cw.eye(2)))
    [0 1] [0 1]
    """
    if not spec_of(x).shape:
        raise ValueError("nonzero needs at least one axis")
    if (host := small_host_view(x)) is not None:
        return tuple(adopted(x.device, host.nonzero()))
    rest = flatnonzero(astype(x, dtypes.bool_, copy=False))
    positions = []
    for length in x.shape[:0:-1]:
        rest, position = apply(FUSED, rest, length, program=_DIVISION, shape=rest.shape)
        positions.append(position)
    return (rest, *reversed(positions))
