"""Copies of contiguous arrays between devices and the host, by the shortest way."""

import numpy as np

from crosswire.plugin import HostArray
from crosswire.runtime.array import Array


def host_view(x: Array) -> HostArray | None:
    """The array's own memory as a NumPy array, where the host can reach it."""
    as_host = getattr(x._spec.device.runtime, "as_host", None)
    return as_host(x._handle, x._spec) if as_host else None


def upload(host: HostArray, target: Array) -> None:
    if target.size:
        target.device.runtime.upload(host, target._handle, target._spec)


def download(source: Array) -> HostArray:
    host = np.empty(source.shape, source.dtype)
    if source.size:
        source.device.runtime.download(source._handle, source._spec, host)
    return host


def copy(source: Array, target: Array) -> None:
    """Copy to another device's array of the same shape and dtype."""
    if not source.size:
        return
    if (landing := host_view(target)) is not None:
        source.device.runtime.download(source._handle, source._spec, landing)
    else:
        host = host_view(source)
        upload(download(source) if host is None else host, target)
