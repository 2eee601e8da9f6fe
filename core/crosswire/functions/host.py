"""Bringing arrays from the host, home again, and from one device to another."""

from typing import Any

import numpy as np

from crosswire.ops import checks
from crosswire.ops.elementwise import ASTYPE
from crosswire.ops.saturation import saturated
from crosswire.plugin import Device, DType, HostArray, Spec, dtypes
from crosswire.plugin.numpy_backend import quiet
from crosswire.runtime import backends, capsules, selection, sharing
from crosswire.runtime.array import Array, Borrowed
from crosswire.runtime.dispatch import active, apply, assign, contiguous, converted, moved
from crosswire.runtime.explain import Rehearsal
from crosswire.runtime.reference import REFERENCE
from crosswire.runtime.selection import DeviceLike
from crosswire.runtime.signature import default_dtype

COPIED_BY_KERNEL_FROM = 2 << 20
"""Bytes. From here on, a kernel's threads copy host memory faster than NumPy's one."""

_LITERALS = (bool, int, float, complex, list, tuple, range)


def asarray(
    obj: Any,
    /,
    *,
    dtype: Any = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Array:
    """An array of numbers, nested sequences, or an array of Crosswire, NumPy or another library.

    The source has been read when it returns. On ``cpu`` it may share memory, unless ``copy=True``.
    Another library's array on a device is taken as by `from_dlpack`.

    >>> print(cw.asarray([[1, 2], [3, 4]], dtype=cw.float32))
    [[1. 2.]
     [3. 4.]]
    """
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if type(obj) is np.ndarray:
        x = _from_host(obj, wanted, selection.device(device), copy)
    elif type(obj) is Array and device is None:
        x = _from_array(obj, wanted, obj._spec.device, copy)
    else:
        x = _from_any(obj, wanted, None if device is None else selection.device(device), copy)
    return x if x._spec.shape else created(x)


def is_scalar(x: Array) -> bool:
    """Whether this is a computed zero-dimensional result, for which NumPy would give a scalar.

    ``+=`` on one rebinds the name. It is told from a created array and a view by having no base.
    """
    return not x._spec.shape and x._base is None


def created(x: Array) -> Array:
    """The same memory as an array that ``+=`` updates in place, whatever its shape."""
    return x._seen_as(x._spec) if is_scalar(x) else x


def is_special(obj: Any) -> bool:
    """Whether this is a NumPy array with a meaning beyond its values, such as a mask or a unit."""
    return isinstance(obj, np.ndarray) and type(obj) not in (np.ndarray, np.memmap)


def _from_any(obj: Any, wanted: DType | None, place: Device | None, copy: bool | None) -> Array:
    if isinstance(obj, Array):
        if place and hasattr(obj, "gather"):  # Sharded, and so on no one device yet.
            obj = obj.gather(place)
        return _from_array(obj, wanted, place or obj.device, copy)
    if not isinstance(obj, _LITERALS):
        if found := _from_other_library(obj, place):
            return _from_array(found[0], wanted, found[1], copy)
    elif copy is not False and hasattr(_first_leaf(obj), "_spec"):
        return from_parts(obj, wanted, place)
    return _from_host(obj, wanted, selection.device(place), copy)


def _first_leaf(obj: Any) -> Any:
    while isinstance(obj, list | tuple) and obj:
        obj = obj[0]
    return obj


def from_parts(obj: Any, dtype: DType | None, device: Device | None) -> Array:
    """A traced number, or a sequence of arrays, whose values must not go through the host."""
    if isinstance(obj, list | tuple):
        first = asarray(obj[0], dtype=dtype, device=device)
        parts = [first, *(asarray(part, dtype=dtype, device=first.device) for part in obj[1:])]
        if any(part.shape != first.shape for part in parts):
            raise ValueError(
                f"the arrays of a sequence need one shape, not {[p.shape for p in parts]}"
            )
        common = checks.common_dtype(first.device, [part._spec for part in parts])
        out = active().empty(Spec(first.device, common, (len(parts), *first.shape)))
        for i, part in enumerate(parts):
            assign(out[i, ...], part)
        return out
    place = selection.device(device)
    default = default_dtype(place, dtypes.kind(obj._spec.dtype))
    return converted(obj, Spec(place, default if dtype is None else dtype, ()))


def _from_other_library(obj: Any, device: Device | None) -> tuple[Array, Device] | None:
    """An array over its memory, and where it belongs: host data goes where NumPy's would."""
    if isinstance(obj, np.ndarray | np.generic):
        return None
    if not hasattr(obj, "__dlpack__"):
        shared = sharing.from_interface(obj)
    elif _on_the_host(obj):
        place = selection.device(device)
        home = place if hasattr(place.runtime, "borrow") else REFERENCE
        return sharing.borrowed(obj, home), place
    else:
        shared = from_dlpack(obj)
    return None if shared is None else (shared, device or shared.device)


def _on_the_host(producer: Any) -> bool:
    return bool(producer.__dlpack_device__()[0] == capsules.HOST[0])


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Array:
    """Another library's array, over the same memory, unless it must go to another ``device``.

    Work on the result follows the work that the other library has begun. Memory that it does not
    mark as writable cannot be written.

    >>> import numpy as np
    >>> print(cw.from_dlpack(np.arange(3)))
    [0 1 2]
    """
    place = None if device is None else selection.device(device)
    if isinstance(x, Array):
        shared = x
    elif not hasattr(x, "__dlpack__"):
        raise AttributeError(f"a {type(x).__name__} has no __dlpack__: use asarray()")
    elif home := sharing.home_of(x, place):
        shared = sharing.borrowed(x, home)
    elif _on_the_host(x):
        shared, place = sharing.borrowed(x, REFERENCE), selection.device(place)
    else:
        raise BufferError(
            f"no device of this process is DLPack's {tuple(map(int, x.__dlpack_device__()))}: "
            "see 'crosswire doctor' and CROSSWIRE_DEVICES"
        )
    if copy is False and place not in (None, shared.device):
        raise BufferError(f"copy=False, but an array on {shared.device} must be copied to {place}")
    return created(_from_array(shared, None, place or shared.device, copy))


def _from_array(x: Array, dtype: DType | None, device: Device, copy: bool | None) -> Array:
    dtype = x.dtype if dtype is None else dtype
    changes = dtype != x.dtype or device is not x.device
    if not changes:
        return apply(ASTYPE, x, dtype=dtype, shape=x.shape) if copy else x
    if copy is False:
        raise ValueError(f"copy=False, but {x.dtype} on {x.device} must become {dtype} on {device}")
    if dtype != x.dtype and x.device.holds(dtype):
        x = converted(x, x._spec.dense(dtype))
    x = moved(x, device)
    return x if x.dtype == dtype else converted(x, x._spec.dense(dtype))


def _cast_on_host(obj: Any, dtype: DType) -> HostArray:
    """As NumPy casts, except that an array's floats saturate, as they do on a device."""
    if dtype.kind in "iu" and not isinstance(_first_leaf(obj), _LITERALS):
        given = np.asarray(obj)
        if given.dtype.kind in "fc" or given.dtype == dtypes.bfloat16:
            # NumPy warns here if that drops an imaginary part.
            floats = given.astype(dtypes.float64)
            obj = saturated(REFERENCE.runtime, floats, dtypes.float64, dtype).astype(dtype)
    return np.asarray(obj, dtype)


def _from_host(obj: Any, dtype: DType | None, device: Device, copy: bool | None) -> Array:
    host = np.asarray(obj) if dtype is None else quiet().run(_cast_on_host, obj, dtype)
    stored = dtypes.as_dtype(host.dtype)
    literal = host is not obj and isinstance(obj, _LITERALS)
    if literal and dtype is None and stored in (dtypes.float64, dtypes.complex128):
        stored = default_dtype(device, stored.kind)
    device.require(stored)
    flags, dense = host.flags, host
    if stored is not host.dtype or not flags.c_contiguous:
        dense = quiet().run(np.asarray, host, stored, "C")
        flags = dense.flags
    borrow = getattr(device.runtime, "borrow", None)
    borrowable = borrow and flags.writeable and flags.aligned
    untouched = not literal and dense is host and (host is obj or host.base is not None)
    if copy is False and not (borrowable and untouched):
        if borrow and host is obj and stored is host.dtype and stored != dtypes.bfloat16:
            return sharing.borrowed(host, device)
        raise ValueError(
            f"copy=False, but this {type(obj).__name__} must be copied to be on {device}"
        )
    small_copy = copy and dense.nbytes < COPIED_BY_KERNEL_FROM
    if not (borrow and borrowable) or small_copy or isinstance(active(), Rehearsal):
        return active().from_host(dense, device)
    spec = Spec(device, stored, dense.shape)
    handle = borrow(dense, spec)
    shared = Array(spec, handle, Borrowed(spec, handle))
    return converted(shared, spec) if copy else shared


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
    there = moved(x, selection.device(device))
    return there if x._base is None else created(there)


def synchronize(*targets: Array | DeviceLike) -> None:
    """Wait for the work on these devices, or on those of these arrays; by default on all.

    >>> cw.synchronize(cw.ones(3) * 2)
    """
    active().finish()
    parts = [part for target in targets for part in getattr(target, "parts", [target])]
    chosen = [selection.device(getattr(p, "device", p)) for p in parts]
    for device in dict.fromkeys(chosen or backends.started()):
        device.runtime.synchronize(device)
