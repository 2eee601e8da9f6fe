"""Geometric transforms. Each says where its outputs lie, and `splines` finds the values there."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import held, named
from crosswire.ops import checks
from crosswire.plugin import HostArray, dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage import splines
from crosswire.scipy.ndimage.arguments import (
    axes_of,
    delivered,
    dtype_of,
    on_host,
    padding_of,
    per_axis,
)

Table = tuple[tuple[float, ...], ...]
"""See `splines.affine`. A kernel gets these numbers with its launch, and need not load them."""


def _order(order: int, least: int = 0) -> int:
    if not least <= operator.index(order) <= 5:
        raise ValueError(f"a spline's order must be from {least} to 5, not {order}")
    return operator.index(order)


def _dtype(x: Array, output: Any, shape: Sequence[int]) -> Any:
    dtype = dtype_of(output, x.dtype, shape)
    return held(dtypes.promote(dtype, dtypes.complex64)) if x.dtype.kind == "c" else dtype


def _prefiltered(x: Array, order: int, axes: Any, output: Any, mode: str) -> Array:
    dtype = _dtype(x, held(float) if output is np.float64 else output, x.shape)
    result = splines.coefficients(x, order, axes, mode, dtype) if order > 1 else x
    return delivered(result, output if isinstance(output, Array) else dtype, x)


def spline_filter1d(
    input: Array, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Array:
    return _prefiltered(input, _order(order), [checks.one_axis(axis, input.ndim)], output, mode)


def spline_filter(
    input: Array, order: int = 3, output: Any = np.float64, mode: str = "mirror"
) -> Array:
    return _prefiltered(input, _order(order, 2), range(input.ndim), output, mode)


def _sampled(
    x: Array, placing: Any, table: Any, shape: Sequence[int], dtype: Any, *how: Any
) -> Array:
    """``x`` and ``shape`` have a first axis of arrays that are transformed alike."""
    order, mode, cval, prefilter = how
    padding_of(mode)
    if x.ndim < 2 or len(shape) < 2 or (all(shape) and not x.size):
        raise ValueError(f"an array of shape {x.shape[1:]} cannot be sampled to shape {shape[1:]}")
    out = cw.empty(shape, dtype=dtype)
    parts = (
        [(cw.real(x), cw.real(out), cval.real), (x.imag, out.imag, cval.imag)]
        if dtype.kind == "c"
        else [(x, out, cval)]
    )
    for source, target, fill in parts if out.size else ():
        splines.resampled(source, placing, table, target, _order(order), mode, fill, prefilter)
    return out


def map_coordinates(
    input: Array,
    coordinates: Array,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    checks.require_kind("map_coordinates", coordinates.dtype, "biuf")
    if coordinates.ndim < 2 or len(coordinates) != input.ndim:
        raise ValueError(f"coordinates of shape {coordinates.shape} do not fit {input.ndim} axes")
    shape, count = coordinates.shape[1:], math.prod(coordinates.shape[1:])
    points, dtype = cw.reshape(coordinates, (input.ndim, count)), _dtype(input, output, shape)
    out = _sampled(
        input[None], splines.listed, points, (1, count), dtype, order, mode, cval, prefilter
    )
    return _delivered(cw.reshape(out, shape), output)


def _delivered(result: Array, output: Any) -> Array:
    return delivered(result, output) if isinstance(output, Array) else result


def _table(matrix: HostArray, shift: Any = 0, before: Any = 0) -> Table:
    table = np.zeros(np.add(matrix.shape, 1))
    table[:-1, :-1], table[:-1, -1], table[-1, :-1] = matrix, shift, before
    return checks.plain(table)


def _transformed(x: Array, table: Table, shape: Sequence[int], output: Any, *how: Any) -> Array:
    out = _sampled(x[None], splines.affine, table, (1, *shape), _dtype(x, output, shape), *how)
    return _delivered(out[0], output)


def affine_transform(
    input: Array,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    default = output.shape if isinstance(output, Array) else input.shape
    shape, n = default if output_shape is None else tuple(output_shape), input.ndim
    matrix = np.diag(matrix) if (matrix := on_host(matrix, float)).ndim == 1 else matrix
    if matrix.shape in ((n, n + 1), (n + 1, n + 1)) and len(shape) == n:
        if not (matrix[n:] == np.eye(n + 1)[n]).all():
            raise ValueError(f"a homogeneous matrix ends in zeros and a 1, not in {matrix[n]}")
        matrix, offset = matrix[:n, :n], matrix[:n, n]
    if matrix.shape != (n, len(shape)):
        raise ValueError(f"a matrix of shape {matrix.shape} does not map {len(shape)} axes to {n}")
    table = _table(matrix, per_axis(offset, n))
    return _transformed(input, table, shape, output, order, mode, cval, prefilter)


def shift(
    input: Array,
    shift: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    table = _table(np.eye(input.ndim), np.negative(per_axis(shift, input.ndim), dtype=float))
    return _transformed(input, table, input.shape, output, order, mode, cval, prefilter)


def zoom(
    input: Array,
    zoom: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Array:
    factors = per_axis(zoom, input.ndim)
    if prefilter and input.ndim and all(factor == 1 for factor in factors):
        return delivered(input, output, input)
    shape = [round(n * factor) for n, factor in zip(input.shape, factors, strict=True)]
    old, new = (np.subtract(each, not grid_mode, dtype=float) for each in (input.shape, shape))
    steps, half = np.divide(old, new, out=np.ones_like(old), where=new != 0), grid_mode / 2
    table = _table(np.diag(steps), -half, half)
    return _transformed(input, table, shape, output, order, mode, cval, prefilter)


def _cosine_and_sine(degrees: float) -> tuple[float, float]:
    """Exact at the right angles."""
    quarters = round(degrees / 90)
    rest = math.radians(degrees - 90 * quarters)
    turned = complex(math.cos(rest), math.sin(rest)) * 1j ** (quarters % 4)
    return turned.real, turned.imag


def rotate(
    input: Array,
    angle: float,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    if len(plane := sorted(axes_of(axes, input.ndim))) != 2:
        raise ValueError(f"a rotation is in the plane of two axes, not of {axes}")
    cosine, sine = _cosine_and_sine(float(angle))
    matrix, x = np.array([[cosine, sine], [-sine, cosine]]), cw.moveaxis(input, plane, (-2, -1))
    old = np.array(x.shape[-2:])
    new = (abs(matrix) @ old + 0.5).astype(int) if reshape else old
    table = _table(matrix, (old - 1) / 2 - matrix @ ((new - 1) / 2))
    lengths, count = dict(zip(plane, new.tolist(), strict=True)), math.prod(x.shape[:-2])
    dtype = _dtype(input, output, [lengths.get(k, n) for k, n in enumerate(input.shape)])
    planes, how = cw.reshape(x, (count, *x.shape[-2:])), (order, mode, cval, prefilter)
    out = _sampled(planes, splines.affine, table, (count, *lengths.values()), dtype, *how)
    return _delivered(
        cw.moveaxis(cw.reshape(out, x.shape[:-2] + out.shape[1:]), (-2, -1), plane), output
    )


FUNCTIONS = named(
    spline_filter1d, spline_filter, map_coordinates, affine_transform, shift, zoom, rotate
)
