"""NumPy's own work on small arrays that are in its memory anyway, in place of ops.

Single elements and small slices take less time to copy than an op takes to dispatch. And a result
whose shape depends on values is many calls and a wait, with a new signature each time.
"""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from crosswire.functions.creation import arange, checked_spec
from crosswire.plugin import Device, HostArray, Spec, dtypes
from crosswire.plugin.numpy_backend import quiet
from crosswire.plugin.spec import RECENT_SPECS, Form
from crosswire.runtime import discovery, selection
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, active
from crosswire.runtime.pending import OPEN, settle

SMALL = 4096
"""Elements. From here on, the calls are the lesser part of the time."""
SMALL_MASK = 1 << 17
"""Elements. Up to here, a kernel for a new count of true ones takes longer to find than to run."""

LONGEST_DOT = 10_000
"""Elements. For longer vectors OpenBLAS starts threads, which would spin beside a backend's own."""

_BASIC = frozenset({int, slice, type(None)})
_EXACT = {float: dtypes.float64, int: dtypes.int64, bool: dtypes.bool_}
"""The dtypes in which NumPy stores Python's numbers as they are, or raises."""
_as_handle = np.asarray


def small_host_view(x: Array) -> HostArray | None:
    """The array's memory, if it is small, has an axis, and NumPy may work on it right now."""
    if not active().takes_shortcuts:
        return None
    spec = x._spec
    backend = spec.device.runtime
    if (
        spec.size > SMALL
        or not spec.shape
        or spec.dtype in dtypes.HALVES
        or not hasattr(backend, "borrow")
        or (type(x) is not Array and hasattr(x, "parts"))
    ):
        return None
    if OPEN:
        active().will_read(x)
    return backend.read(x._handle, spec)


def adopted(device: Device, results: Iterable[HostArray]) -> list[Array]:
    """NumPy's new arrays as arrays of such a device."""
    arrays = []
    for host in results:
        spec = checked_spec(host.shape, host.dtype, device, "")
        arrays.append(Array(spec, device.runtime.adopt(host, spec)))
    return arrays


def counted(n: Any) -> Array:
    """``arange(n)``, by NumPy if that is small and it may make it right now."""
    if type(n) is int and 0 < n <= SMALL and active().is_immediate:
        spec = checked_spec((n,), None, selection.device(), "i")
        if spec.form.in_numpy:
            return Array(spec, _counting(spec.dtype)[:n].copy())
    return arange(n)


@cache
def _counting(dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Copying a part of this is quicker than counting again."""
    return np.arange(SMALL, dtype=dtype)


def element(x: Array, key: int | tuple[int, ...]) -> Array | None:
    """A copy of the element at a position, if NumPy may read it right now."""
    form = x._spec.form
    if form.in_numpy and type(x) is Array and active().is_immediate:
        try:
            return Array(_of_one(form), _as_handle(x._handle[key]))
        except IndexError:
            pass  # The general way has the better message.
    return None


@cache
def _of_one(form: Form) -> Spec:
    return Spec(form.device, form.dtype, ())


def at(x: Array, key: tuple[Any, ...]) -> Array | None:
    """What a position on each of the first axes selects. With one in an array, that is a copy."""
    spec = x._spec
    if not (spec.form.in_numpy and type(x) is Array and spec.size and len(key) <= spec.ndim):
        return None
    places, skip, is_view = [], 0, True
    for place, length, step in zip(key, spec.shape, spec.strides):  # noqa: B905 - takes a while
        if type(place) is not int:
            if not (type(place) is Array and _is_position(place._spec, spec)):
                return None
            if not active().is_immediate:
                return None
            place, is_view = place._handle.item(), False
        if not -length <= place < length:
            return None
        places.append(place)
        skip += place % length * step
    if len(key) == spec.ndim:
        return element(x, (*places,))
    part, handle = _without_axes(spec, len(key)), x._handle[*places]
    if is_view:
        return Array(part, handle, x if x._base is None else x._base, x._offset + skip)
    return Array(part.dense(), handle.copy()) if part.size <= SMALL else None


def _is_position(given: Spec, indexed: Spec) -> bool:
    return not given.ndim and given.dtype.kind in "iu" and given.device is indexed.device


@lru_cache(maxsize=RECENT_SPECS)
def _without_axes(spec: Spec, count: int) -> Spec:
    return Spec(spec.device, spec.dtype, spec.shape[count:], spec.strides[count:])


def dot(a: Array, b: Array) -> Array | None:
    """The product of two vectors of floats, if NumPy may read them right now.

    In a loop over ``a[i, :i]`` each has a new length, and a kernel would take far longer to find.
    """
    first, second = a._spec, b._spec
    out = _dot_for(first.form, second.form)
    if not (out and first.size == second.size <= LONGEST_DOT):
        return None
    if not active().is_immediate:
        if active() is not EAGER:
            return None
        settle((a, b))  # The op adds in another order, and no other thread may change the bits.
    return Array(out, _as_handle(quiet().run(a._handle.dot, b._handle)))


@cache
def _dot_for(a: Form, b: Form) -> Spec | None:
    """The result's spec. Another plugin on the backend may have a product of its own."""
    alike = a.device is b.device and a.dtype is b.dtype and a.ndim == 1 == b.ndim
    takes = alike and a.in_numpy and a.dtype in (dtypes.float32, dtypes.float64)
    return _of_one(a) if takes and len(discovery.serving(a.device.backend)) == 1 else None


def picked(x: Array, key: Array) -> Array | None:
    """``x[mask]``, or a few elements of a vector, if NumPy may read them right now."""
    spec, given = x._spec, key._spec
    if given.device is not spec.device:
        return None
    is_mask = given.dtype is dtypes.bool_ and given.shape == spec.shape
    if is_mask and (host := small_host_view(x)) is not None:
        return adopted(spec.device, [host[small_host_view(key)]])[0]
    if not (spec.form.in_numpy and type(x) is Array is type(key) and active().is_immediate):
        return None
    if is_mask and spec.size <= SMALL_MASK and spec.contiguous:
        # Twice as fast as NumPy's own `x[mask]`, where true and false take turns.
        return adopted(spec.device, [x._handle.take(key._handle.ravel().nonzero()[0])])[0]
    if spec.ndim == 1 == given.ndim and given.size <= SMALL and _holds_positions(given):
        try:
            return Array(given.dense(spec.dtype), x._handle[key._handle])
        except IndexError:
            pass
    return None


def _holds_positions(spec: Spec) -> bool:
    """NumPy would wrap a huge uint64 to a negative position."""
    return spec.dtype.kind in "iu" and spec.dtype is not dtypes.uint64


def stored(x: Array, key: Any, value: Any) -> bool:
    """Let NumPy do ``x[key] = value``, if that is a small copy that it may do right now."""
    spec = x._spec
    if type(value) is Array:
        given = value._spec
        if given.dtype is not spec.dtype or given.device is not spec.device or given.size > SMALL:
            return False
        value = value._handle
    elif _EXACT.get(type(value)) is not spec.dtype:
        return False
    if (
        type(x) is not Array
        or not active().is_immediate
        or (x._base is not None and x._base._read_only)
        or (not spec.contiguous and spec.repeats)
    ):
        return False
    kind, handle = type(key), x._handle
    try:
        if (kind is int and spec.ndim == 1) or (
            kind is tuple and len(key) == 2 == spec.ndim and type(key[0]) is int is type(key[1])
        ):
            if type(value) is np.ndarray and value.ndim:
                return False
            handle[key] = value
        elif kind is tuple or kind is int or kind is slice:
            parts = key if kind is tuple else (key,)
            if not _BASIC.issuperset(map(type, parts)):
                return False
            if (part := handle[*parts, ...]).size > SMALL:
                return False
            # NumPy minds an overlap of vectors only if they have one stride.
            differs = type(value) is np.ndarray and value.strides != part.strides
            part[...] = value.copy() if differs else value
        elif kind is Array and spec.size <= SMALL_MASK and _is_mask_for_values(key, spec, value):
            handle[key._handle] = value.copy()
        else:
            return False
    except (IndexError, TypeError, ValueError, OverflowError):
        return False  # Nothing has been written, and the general way has the better message.
    return True


def _is_mask_for_values(key: Array, spec: Spec, value: Any) -> bool:
    """One value needs no positions, and is quicker as an op."""
    given = key._spec
    fits = given.dtype is dtypes.bool_ and given.shape == spec.shape and given.device is spec.device
    return fits and np.ndim(value) == 1 and spec.dtype is not dtypes.bool_
