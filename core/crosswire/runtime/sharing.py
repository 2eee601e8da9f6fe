"""Arrays over other libraries' memory, and other libraries' arrays over ours."""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from crosswire.plugin import Device, Handle, HostArray, Spec, dtypes
from crosswire.plugin.exchange import INTERFACES
from crosswire.runtime import backends, capsules, pending, selection
from crosswire.runtime.array import Array, Borrowed, ReadOnly
from crosswire.runtime.dispatch import active


class _AsNumpyDoes:
    """`Exchanging`, for a backend that computes in NumPy's memory."""

    interface = ""

    def dlpack_device(self, device: Device) -> tuple[int, int]:
        return capsules.HOST

    def dlpack_stream(self, device: Device) -> None:
        return None

    def lend(self, handle: Handle, spec: Spec) -> HostArray:
        host: HostArray = spec.device.runtime.as_host(handle, spec)  # type: ignore[attr-defined]
        return host.view(spec.dtype)

    def wrap(self, address: int, spec: Spec, owner: object) -> Handle:
        data = address, False
        facts = {"version": 3, "data": data, "typestr": "|u1", "shape": (spec.nbytes,)}
        raw = np.asarray(SimpleNamespace(__array_interface__=facts, owner=owner))
        host = np.ndarray(spec.shape, spec.dtype, raw)
        return spec.device.runtime.borrow(host, spec)  # type: ignore[attr-defined]


_AS_NUMPY_DOES = _AsNumpyDoes()


def exchange(device: Device) -> Any:
    """What shares this device's memory, as `Exchanging` describes, or None."""
    backend = device.runtime
    if hasattr(backend, "lend"):
        return backend
    return _AS_NUMPY_DOES if hasattr(backend, "borrow") else None


def _sharing_devices(preferred: Device | None) -> Iterator[tuple[Device, Any]]:
    def candidates() -> Iterator[Device]:
        yield selection.device(preferred)
        yield from selection.devices()
        # A card that two drivers have is listed under one, and its memory may be the other's.
        for backend in backends.names():
            yield from selection.devices(backend=backend)

    return ((device, way) for device in candidates() if (way := exchange(device)))


def home_of(producer: Any, preferred: Device | None) -> Device | None:
    """The device that has a DLPack producer's memory, if this process has it."""
    place = tuple(map(int, producer.__dlpack_device__()))
    found = (d for d, way in _sharing_devices(preferred) if way.dlpack_device(d) == place)
    return next(found, None)


def from_interface(obj: Any) -> Array | None:
    """An array over the memory that one of `INTERFACES` describes, or None without one."""
    name = next((name for name in INTERFACES if hasattr(obj, name)), None)
    if name is None:
        return None
    for device, way in _sharing_devices(None):
        if way.interface == name:
            producer = way.from_interface(obj)
            writable = not getattr(obj, name)["data"][1]
            return borrowed(producer, home_of(producer, device) or device, writable)
    raise BufferError(f"no device of this process reads {name} (see 'crosswire doctor')")


def borrowed(producer: Any, device: Device, writable: bool = True) -> Array:
    """An array over a DLPack producer's memory, which is on ``device``."""
    way = exchange(device)
    stream = way.dlpack_stream(device)
    export = device.runtime.select(producer.__dlpack__, device)
    try:
        capsule = export(stream=stream, max_version=capsules.VERSION)
    except TypeError:  # How a producer says that it is older than DLPack 1.
        capsule = export(stream=stream)
    contents = capsules.read(capsule)
    dtype = contents.dtype
    device.require(dtype)
    spec = Spec(device, dtype, contents.shape, contents.strides)
    if not spec.size:
        return active().empty(spec)
    if contents.address % dtype.alignment:
        raise BufferError(f"this memory is not aligned for {dtype}: pass a copy of it")
    low, high = spec.extent
    whole = Spec(device, dtype, (high - low + 1,))
    handle = way.wrap(contents.address + low * dtype.itemsize, whole, capsule)
    root = (Borrowed if writable and contents.writable else ReadOnly)(whole, handle)
    return root._view(spec.shape, spec.strides, -low)


def lent(x: Array, export: Callable[[Any], Any]) -> Any:
    """What ``export`` makes of a library array over ``x``, with bfloat16 as uint16."""
    pending.export(x)
    device, spec = x.device, x._spec
    if spec.dtype == dtypes.bfloat16:
        spec = Spec(device, dtypes.uint16, spec.shape, spec.strides)
    return device.runtime.bind(lambda: export(exchange(device).lend(x._handle, spec)), device)()
