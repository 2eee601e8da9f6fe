"""The conventions that the functions of ``ndimage`` share: outputs, axes, origins and modes."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import Lacking, cast, chosen, first_array, held
from crosswire.ops import checks
from crosswire.plugin import Device, DType, HostArray, Shape, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, active

_PADDINGS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
_PADDINGS |= {"grid-mirror": "symmetric", "grid-wrap": "wrap"}
_PADDINGS |= dict.fromkeys(["constant", "grid-constant"], "constant")
MOST_KEPT, TABLES_KEPT = 1 << 14, 64
"""Tables of up to so many elements stay on their device, as a loop uses the same ones again."""


def on_host(value: Any, dtype: Any = None) -> HostArray:
    """Weights, a footprint or a matrix, which shape the work. For one on a device, it waits."""
    if isinstance(value, Array):
        return np.asarray(cw.to_numpy(value), dtype)
    return np.asarray(value if first_array([value]) is None else checks.plain(value), dtype)


def dtype_of(output: Any, default: DType, shape: Sequence[int]) -> DType:
    """Of a result, whose ``output`` is None, a dtype, or an array."""
    if isinstance(output, np.ndarray):
        raise Lacking("a way to write into NumPy's arrays")
    if not isinstance(output, Array):
        return default if output is None else dtypes.as_dtype(chosen(output))
    if output.shape != tuple(shape):
        raise ValueError(f"output has shape {output.shape}, and the result {tuple(shape)}")
    return output.dtype


def delivered(result: Array, output: Any, source: Array | None = None) -> Array:
    """The result in its ``output``, and never a view of the ``source``."""
    dtype = dtype_of(output, result.dtype, result.shape)
    if isinstance(output, Array):
        output[...] = cast(result, dtype)
        return output
    return cw.astype(result, dtype, copy=source is not None and result._root is source._root)


def working_dtype(*given: DType) -> DType:
    """Single precision if all of these are, and else double, which adds integers exactly."""
    is_single = all(dtypes.kind(d) in "fc" and dtypes.real_of(d).itemsize <= 4 for d in given)
    is_complex = any(d.kind == "c" for d in given)
    return held(np.dtype(("fd", "FD")[is_complex][not is_single]))


def axes_of(axes: Any, ndim: int) -> tuple[int, ...]:
    given: Any = range(ndim) if axes is None else axes if np.iterable(axes) else [axes]
    found = tuple(checks.one_axis(axis, ndim) for axis in given)
    if len(set(found)) < len(found):
        raise ValueError(f"an axis is repeated in {axes}")
    return found


def per_axis(value: Any, count: int) -> list[Any]:
    """One value for all axes, or one for each."""
    value = value if first_array([value]) is None else checks.plain(value)
    if isinstance(value, str) or not np.iterable(value):
        return [value] * count
    if len(values := list(value)) != count:
        raise ValueError(f"{value} must be one value, or one for each of {count} axes")
    return values


def spread(
    window: HostArray, origin: Any, axes: Sequence[int], ndim: int
) -> tuple[HostArray, list[int]]:
    """A window and its origin, from some axes to all. Its own axes are those in ascending order."""
    if window.ndim != len(axes) or not window.size:
        raise ValueError(f"a window of shape {window.shape} does not fit {len(axes)} axes")
    origins = dict(zip(axes, per_axis(origin, len(axes)), strict=True))
    others = tuple(k for k in range(ndim) if k not in axes)
    return np.expand_dims(window, others), [operator.index(origins.get(k, 0)) for k in range(ndim)]


def mirrored(window: HostArray, origin: Any) -> tuple[HostArray, list[int]]:
    """The window and the origin with which a correlation is a convolution."""
    origins = zip(per_axis(origin, window.ndim), window.shape, strict=True)
    return np.flip(window), [-shift - (n % 2 == 0) for shift, n in origins]


def padding_of(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in _PADDINGS:
        raise ValueError(f"mode must be one of {[*_PADDINGS]}, not {mode!r}")
    return _PADDINGS[mode]


def uploaded(table: HostArray) -> Array:
    """A table that the host has computed, on the device in use. Nothing may write to it."""
    if table.size > MOST_KEPT or active() is not EAGER:
        return cw.asarray(table, copy=True)
    return _uploaded(cw.device(), table.dtype, table.shape, table.tobytes())


@lru_cache(maxsize=TABLES_KEPT)
def _uploaded(device: Device, dtype: DType, shape: Shape, values: bytes) -> Array:
    return cw.asarray(np.frombuffer(values, dtype).reshape(shape), device=device, copy=True)


@lru_cache(maxsize=TABLES_KEPT)
def _sources(device: Device, shape: Shape, widths: Any, padding: Any) -> Array:
    """Where each element of a small padded array comes from. Gathering takes one kernel."""
    places = np.pad(np.arange(math.prod(shape)).reshape(shape), widths, padding)
    return cw.asarray(places, device=device, copy=True)


def padded(x: Array, widths: Sequence[tuple[int, int]], mode: Any, cval: Any) -> Array:
    padding = padding_of(mode)
    if not x.size or not any(map(any, widths)):
        return x
    if padding != "constant":
        shape = [n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)]
        if math.prod(shape) <= MOST_KEPT and active() is EAGER:
            return cw.reshape(x, -1)[_sources(x.device, x.shape, (*widths,), padding)]
        return cw.pad(x, widths, padding)
    return cw.pad(x, widths, constant_values=on_host(cval).astype(x.dtype).item())
