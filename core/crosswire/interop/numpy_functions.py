"""NumPy's functions whose names or arguments differ from the standard's, on an array's device.

Each takes those of NumPy's arguments that it supports, in NumPy's order. The arguments that hold
data have the names in `DATA` and `SEVERAL`, by which lists are known to stand for arrays.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from crosswire import fft, linalg
from crosswire.functions import (
    casting,
    contractions,
    creation,
    datatypes,
    einsum,
    elementwise,
    joining,
    reductions,
    scans,
    searching,
    segments,
    selecting,
    sets,
    sorting,
    triangles,
    views,
)
from crosswire.functions.host import asarray
from crosswire.ops import checks
from crosswire.ops.checks import Axes, ShapeLike
from crosswire.plugin import dtypes
from crosswire.plugin.spec import row_major
from crosswire.runtime.array import Array, may_overlap
from crosswire.runtime.dispatch import contiguous

Function = Callable[..., Any]

DATA = frozenset(
    {
        *(
            "a",
            "b",
            "a1",
            "a2",
            "x",
            "x1",
            "x2",
            "v",
            "arr",
            "condition",
            "element",
            "test_elements",
        ),
        *("prepend", "append", "a_min", "a_max", "min", "max", "fill_value"),
    }
)
SEVERAL = frozenset({"arrays", "tup", "choices", "operands", "multi_index"})


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError("this takes no out=: assign the result to out[...]")


def _cast(x: Array, dtype: Any) -> Array:
    return x if dtype is None else casting.astype(x, dtype, copy=False)


def _listed(value: Any, beside: Array) -> Any:
    """A list as an array, for a function that is also a method."""
    listed = isinstance(value, list | tuple | np.ndarray)
    return asarray(value, device=beside.device) if listed else value


def _total(function: Function) -> Function:
    def reduce(
        a: Array, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False
    ) -> Any:
        _refuse_out(out)
        if function is reductions.mean:
            return _cast(function(_cast(a, dtype), axis=axis, keepdims=keepdims), dtype)
        return function(a, axis=axis, dtype=dtype, keepdims=keepdims)

    return reduce


def _spread(function: Function) -> Function:
    def reduce(
        a: Array,
        axis: Axes = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        correction: float = 0,
    ) -> Any:
        _refuse_out(out)
        return function(
            _cast(a, dtype), axis=axis, correction=ddof or correction, keepdims=keepdims
        )

    return reduce


def _extreme(function: Function) -> Function:
    def reduce(a: Array, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
        _refuse_out(out)
        return function(a, axis=axis, keepdims=keepdims)

    return reduce


def _along(a: Array, axis: int | None) -> tuple[Array, int]:
    """For NumPy, no axis means the flattened array."""
    return (views.reshape(a, -1), 0) if axis is None else (a, axis)


def _running(function: Function) -> Function:
    def scan(a: Array, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
        _refuse_out(out)
        a, axis = _along(a, axis)
        return function(a, axis=axis, dtype=dtype)

    return scan


def _ordering(function: Function) -> Function:
    def order(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
        a, axis = _along(a, axis)
        return function(a, axis=axis)

    return order


def _like(function: Function) -> Function:
    def create(a: Array, *value: Any, dtype: Any, shape: ShapeLike | None) -> Any:
        shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
        return function(shape, *value, dtype=dtype, device=a.device)

    if function is creation.full:
        return lambda a, fill_value, dtype=None, order="K", subok=True, shape=None: create(
            a, fill_value, dtype=dtype, shape=shape
        )
    return lambda a, dtype=None, order="K", subok=True, shape=None: create(
        a, dtype=dtype, shape=shape
    )


def _array(
    object: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None, ndmin: int = 0
) -> Array:
    return _at_least(ndmin, [asarray(object, dtype=dtype, copy=copy)])[0]


def _nansum(a: Array, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    known = elementwise.where(elementwise.isnan(a), False, a)
    return reductions.sum(known, axis=axis, dtype=dtype, keepdims=keepdims)


def _nanmean(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    total = _nansum(casting.widened(a), axis, keepdims=keepdims)
    count = searching.count_nonzero(a == a, axis=axis, keepdims=keepdims)
    return _cast(total / _cast(count, total.dtype), checks.floating(a.device, a.dtype))


def _nan_extreme(function: Function, loser: float) -> Function:
    def reduce(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
        if a.dtype.kind in "biu":
            return function(a, axis=axis, keepdims=keepdims)
        missing = elementwise.isnan(a)
        found = function(elementwise.where(missing, loser, a), axis=axis, keepdims=keepdims)
        nothing = reductions.all(missing, axis=axis, keepdims=keepdims)
        return elementwise.where(nothing, math.nan, found)

    return reduce


def _unique(ar: Array) -> Array:
    """NumPy keeps one NaN, where the standard keeps them all, at the end."""
    values = sets.unique_values(ar)
    return values[: int(searching.count_nonzero(values == values)) + 1]


def _copy(a: Array) -> Array:
    return asarray(a, copy=True)


def _ravel(a: Array) -> Array:
    return views.reshape(contiguous(a), -1)


def _clip(
    a: Array, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Array:
    return elementwise.clip(a, a_min if min is None else min, a_max if max is None else max)


def _round(a: Array, decimals: int = 0) -> Array:
    if decimals == 0 or (decimals > 0 and a.dtype.kind in "iu"):
        return elementwise.round(a)
    if a.dtype.kind == "c":
        out = creation.empty_like(a)
        out.real, out.imag = _round(a.real, decimals), _round(a.imag, decimals)
        return out
    wide, scale = casting.widened(a), 10.0 ** abs(decimals)
    if decimals > 0:
        return _cast(elementwise.round(wide * scale) / scale, a.dtype)
    return _cast(elementwise.round(wide / scale) * scale, a.dtype)


def _positions(a: Array, length: int) -> Array:
    """Integers as int64, once they are seen to lie in an axis. It waits for the device."""
    checks.require_kind("an index", a.dtype, "iu")
    if reductions.any((a < 0) | (a >= length)):
        raise ValueError(f"an index is out of range for a length of {length}")
    return _cast(a, dtypes.int64)


def _unravel_index(indices: Array, shape: ShapeLike) -> tuple[Array, ...]:
    lengths = checks.as_shape(shape)
    flat = _positions(indices, math.prod(lengths))
    return tuple([flat // step % n for n, step in zip(lengths, row_major(lengths), strict=True)])


def _ravel_multi_index(multi_index: Sequence[Array], dims: ShapeLike) -> Any:
    lengths = checks.as_shape(dims)
    if len(multi_index) != len(lengths):
        raise ValueError(f"shape {lengths} takes {len(lengths)} indices, not {len(multi_index)}")
    axes = zip(multi_index, lengths, row_major(lengths), strict=True)
    return sum([_positions(index, n) * step for index, n, step in axes])


def _may_share_memory(a: Array, b: Array, max_work: Any = None) -> bool:
    return a.device is b.device and may_overlap(a, b)


def _shares_memory(a: Array, b: Array, max_work: Any = None) -> bool:
    """Where the two may overlap, only NumPy can tell, and only in memory that it can see."""
    return _may_share_memory(a, b) and np.shares_memory(
        np.asarray(a, copy=False), np.asarray(b, copy=False)
    )


def _take(a: Array, indices: Any, axis: int | None = None) -> Array:
    a, axis = _along(a, axis)
    return selecting.take(a, indices, axis=axis)


def _transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    return a.T if axes is None else views.permute_dims(a, axes)


def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = (checks.one_axis(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return views.permute_dims(a, order)


def _diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return views.diagonal(views.moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset)


def _dot(a: Any, b: Any) -> Any:
    if not (getattr(a, "ndim", 0) and getattr(b, "ndim", 0)):
        return a * b
    return contractions.tensordot(a, b, axes=([-1], [max(b.ndim - 2, 0)]))


def _norm(x: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    axes = checks.some_axes(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    norm = linalg.matrix_norm(views.moveaxis(x, axes, (-2, -1)), ord=ord)
    return views.expand_dims(norm, axes) if keepdims else norm


def _at_least(ndim: int, arrays: Sequence[Array]) -> list[Array]:
    return [views.reshape(a, (1,) * (ndim - a.ndim) + a.shape) for a in arrays]


def _isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    a, b = (sorting.beside(v, a if isinstance(a, Array) else b) for v in (a, b))
    b = casting.floating(b)
    close = (a == b) | ((abs(a - b) <= atol + rtol * abs(b)) & elementwise.isfinite(b))
    return close | (elementwise.isnan(a) & elementwise.isnan(b)) if equal_nan else close


def _one_axis_transform(function: Function) -> Function:
    return lambda a, n=None, axis=-1, norm=None: function(
        a, n=n, axis=axis, norm=norm or "backward"
    )


def _many_axes_transform(function: Function, default: Axes = None) -> Function:
    return lambda a, s=None, axes=default, norm=None: function(
        a, s=s, axes=axes, norm=norm or "backward"
    )


def _from(module: Any, names: str, adapt: Function = lambda same: same) -> dict[str, Function]:
    return {name: adapt(getattr(module, name)) for name in names.split()}


FUNCTIONS: dict[str, dict[str, Function]] = {
    "numpy": {
        **_from(reductions, "sum prod mean", _total),
        **_from(reductions, "var std", _spread),
        **_from(reductions, "min max argmin argmax any all", _extreme),
        "amin": _extreme(reductions.min),
        "amax": _extreme(reductions.max),
        "cumsum": _running(scans.cumulative_sum),
        "cumprod": _running(scans.cumulative_prod),
        "astype": casting.astype,
        "clip": _clip,
        "swapaxes": _swapaxes,
        "ravel": _ravel,
        "copy": _copy,
        "dot": _dot,
        **_from(datatypes, "result_type can_cast"),
        **_from(scans, "cumulative_sum cumulative_prod"),
        **_from(searching, "nonzero"),
        **_from(sets, "unique_all unique_counts unique_inverse unique_values"),
        **_from(sorting, "sort argsort", _ordering),
        **_from(triangles, "tril triu", lambda f: lambda m, k=0: f(m, k=k)),
        **_from(views, "broadcast_arrays broadcast_to expand_dims matrix_transpose"),
        **_from(creation, "meshgrid"),
        **_from(views, "moveaxis reshape squeeze unstack"),
        **_from(views, "real imag", lambda f: lambda val: f(val)),
        "where": lambda condition, *choices: (
            elementwise.where(condition, *choices) if choices else searching.nonzero(condition)
        ),
        "round": _round,
        "around": _round,
        "unravel_index": _unravel_index,
        "ravel_multi_index": _ravel_multi_index,
        "flatnonzero": lambda a: searching.nonzero(_ravel(a))[0],
        "may_share_memory": _may_share_memory,
        "shares_memory": _shares_memory,
        "unique": _unique,
        "isin": lambda element, test_elements, assume_unique=False, invert=False: sets.isin(
            element, test_elements, invert=invert
        ),
        "array_equal": lambda a1, a2: (
            np.shape(a1) == np.shape(a2) and bool(reductions.all(np.equal(a1, a2)))
        ),
        **{f"{name}_like": _like(getattr(creation, name)) for name in ("empty", "zeros", "ones")},
        "full_like": _like(creation.full),
        # NumPy passes these on when they are called with `like=`.
        **_from(
            creation,
            "empty zeros ones",
            lambda f: lambda shape, dtype=None, order="C": f(shape, dtype=dtype),
        ),
        "full": lambda shape, fill_value, dtype=None, order="C": creation.full(
            shape, fill_value, dtype=dtype
        ),
        "eye": lambda N, M=None, k=0, dtype=None, order="C": creation.eye(N, M, k=k, dtype=dtype),
        "arange": lambda start, stop=None, step=1, dtype=None: creation.arange(
            start, stop, step, dtype=dtype
        ),
        "array": partial(_array, copy=True),
        "asarray": _array,
        "asanyarray": _array,
        "nansum": _nansum,
        "nanmean": _nanmean,
        "nanmin": _nan_extreme(reductions.min, math.inf),
        "nanmax": _nan_extreme(reductions.max, -math.inf),
        "shape": lambda a: a.shape,
        "ndim": lambda a: a.ndim,
        "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
        "iscomplexobj": lambda x: x.dtype.kind == "c",
        "isrealobj": lambda x: x.dtype.kind != "c",
        "transpose": _transpose,
        "flip": lambda m, axis=None: views.flip(m, axis=axis),
        "concatenate": lambda arrays, axis=0: joining.concat(arrays, axis=axis),
        "stack": lambda arrays, axis=0: joining.stack(arrays, axis=axis),
        "vstack": lambda tup: joining.concat(_at_least(2, tup)),
        "hstack": lambda tup: joining.concat(_at_least(1, tup), axis=int(tup[0].ndim > 1)),
        "roll": lambda a, shift, axis=None: joining.roll(a, shift, axis=axis),
        "tile": lambda A, reps: joining.tile(A, reps),
        "repeat": lambda a, repeats, axis=None: segments.repeat(a, _listed(repeats, a), axis=axis),
        "diff": lambda a, n=1, axis=-1, prepend=None, append=None: joining.diff(
            a, n=n, axis=axis, prepend=prepend, append=append
        ),
        "take": _take,
        "take_along_axis": lambda arr, indices, axis=-1: (
            _take(arr, indices)
            if axis is None
            else selecting.take_along_axis(arr, indices, axis=axis)
        ),
        "count_nonzero": lambda a, axis=None, *, keepdims=False: searching.count_nonzero(
            a, axis=axis, keepdims=keepdims
        ),
        "searchsorted": lambda a, v, side="left", sorter=None: sorting.searchsorted(
            a, _listed(v, a), side=side, sorter=sorter
        ),
        "diagonal": _diagonal,
        "trace": lambda a, offset=0, axis1=0, axis2=1, dtype=None: reductions.sum(
            _diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype
        ),
        "outer": lambda a, b: linalg.outer(views.reshape(a, -1), views.reshape(b, -1)),
        "tensordot": lambda a, b, axes=2: contractions.tensordot(a, b, axes=axes),
        "einsum": lambda subscripts, *operands, dtype=None, optimize=None: einsum.einsum(
            subscripts, *[_cast(x, dtype) for x in operands]
        ),
        "isclose": _isclose,
        "allclose": lambda a, b, rtol=1e-5, atol=1e-8, equal_nan=False: bool(
            reductions.all(_isclose(a, b, rtol, atol, equal_nan))
        ),
    },
    "numpy.linalg": {
        **_from(linalg, " ".join(linalg.__all__)),
        "norm": _norm,
        "svd": lambda a, full_matrices=True, compute_uv=True: (
            linalg.svd(a, full_matrices=full_matrices) if compute_uv else linalg.svdvals(a)
        ),
    },
    "numpy.fft": {
        **_from(fft, "fft ifft rfft irfft hfft ihfft", _one_axis_transform),
        **_from(fft, "fftn ifftn rfftn irfftn", _many_axes_transform),
        **{
            f"{name}2": _many_axes_transform(getattr(fft, f"{name}n"), (-2, -1))
            for name in ("fft", "ifft", "rfft", "irfft")
        },
        **_from(fft, "fftshift ifftshift", lambda f: lambda x, axes=None: f(x, axes=axes)),
    },
}
"""By NumPy's module and name."""
