"""Bringing arrays from the host, home again, and from one device to another."""

from typing import Any

import numpy as np

from crosswire.plugin import Device, DType, HostArray, Spec, dtypes
from crosswire.plugin.numpy_backend import quiet
from crosswire.runtime import backends, selection
from crosswire.runtime.array import Array, Borrowed
from crosswire.runtime.dispatch import EAGER, active, contiguous, converted, moved
from crosswire.runtime.selection import DeviceLike
from crosswire.runtime.signature import default_dtype


def asarray(
    obj: Any,
    /,
    *,
    dtype: Any = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Array:
    """An array of numbers, nested sequences, a NumPy array or another array.

    The source has been read when it returns. On ``cpu`` it may share memory, unless ``copy=True``.

    >>> print(cw.asarray([[1, 2], [3, 4]], dtype=cw.float32))
    [[1. 2.]
     [3. 4.]]
    """
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if isinstance(obj, Array):
        return _from_array(
            obj, wanted, obj.device if device is None else selection.device(device), copy
        )
    return _from_host(obj, wanted, selection.device(device), copy)


def _from_array(x: Array, dtype: DType | None, device: Device, copy: bool | None) -> Array:
    dtype = x.dtype if dtype is None else dtype
    changes = dtype != x.dtype or device is not x.device
    if not changes:
        return converted(x, x._spec.dense()) if copy else x
    if copy is False:
        raise ValueError(f"copy=False, but {x.dtype} on {x.device} must become {dtype} on {device}")
    if dtype != x.dtype and dtype in x.device.info.dtypes:
        x = converted(x, x._spec.dense(dtype))
    x = moved(x, device)
    return x if x.dtype == dtype else converted(x, x._spec.dense(dtype))


def _from_host(obj: Any, dtype: DType | None, device: Device, copy: bool | None) -> Array:
    host = quiet().run(np.asarray, obj, dtype)
    stored = dtypes.as_dtype(host.dtype)
    literal = isinstance(obj, bool | int | float | complex | list | tuple | range)
    if literal and dtype is None and stored in (dtypes.float64, dtypes.complex128):
        stored = default_dtype(device, stored.kind)
    device.require(stored)
    dense = quiet().run(np.asarray, host, stored, "C")
    borrow = getattr(device.runtime, "borrow", None)
    shares = borrow and not copy and dense.flags.writeable and dense.flags.aligned
    untouched = not literal and dense is host and (host is obj or host.base is not None)
    if copy is False and not (shares and untouched):
        raise ValueError(
            f"copy=False, but this {type(obj).__name__} must be copied to be on {device}"
        )
    if not (borrow and shares and active() is EAGER):
        return active().from_host(dense, device)
    spec = Spec(device, stored, dense.shape)
    handle = borrow(dense, spec)
    return Array(spec, handle, Borrowed(spec, handle))


def to_numpy(x: Array, /) -> HostArray:
    """Wait for an array, and give its values as a new NumPy array.

    >>> cw.to_numpy(cw.arange(3))
    array([0, 1, 2])
    """
    if not isinstance(x, Array):
        raise TypeError(f"to_numpy needs a Crosswire array, not {type(x).__name__}")
    return active().to_host(contiguous(x))


def to_device(x: Array, device: DeviceLike, /, *, stream: None = None) -> Array:
    """This array on a device of any backend: itself if it is there, else a copy.

    >>> cw.ones(2).to_device("reference").device
    reference:0
    """
    if stream is not None:
        raise ValueError("to_device takes no stream: each device keeps its work in order")
    return moved(x, selection.device(device))


def synchronize(*targets: Array | DeviceLike) -> None:
    """Wait for the work on these devices, or on those of these arrays; by default on all.

    >>> cw.synchronize(cw.ones(3) * 2)
    """
    chosen = [t.device if hasattr(t, "device") else selection.device(t) for t in targets]
    for device in dict.fromkeys(chosen or backends.started()):
        device.runtime.synchronize(device)
