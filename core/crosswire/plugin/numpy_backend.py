"""The base of backends whose handles are NumPy arrays."""

import contextvars
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin.backend import Backend, HostArray
from crosswire.plugin.call import Handle
from crosswire.plugin.device import Device
from crosswire.plugin.dtypes import DType
from crosswire.plugin.spec import Spec

_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")

quiet = _QUIET.copy
"""``quiet().run(f, *args)`` calls NumPy without arithmetic warnings, far faster than `errstate`."""


class NumpyBackend(Backend):
    """Synchronous, in host memory, with NumPy as its namespace. A subclass lists the devices."""

    namespace = np
    fork_safe = True

    @property
    def _in_numpy(self) -> bool:
        """Whether the core may use the handles itself. Not if a subclass has its own way to."""
        ways = "view", "read", "write", "synchronize"
        return all(getattr(type(self), way) is getattr(NumpyBackend, way) for way in ways)

    def from_numpy(self, host: HostArray, device: Device) -> HostArray:
        return host.copy()

    def to_numpy(self, array: Any) -> HostArray:
        return np.asarray(array)

    def library_dtype(self, dtype: DType) -> DType:
        return dtype

    def bind(self, function: Callable[..., Any], device: Device) -> Callable[..., Any]:
        return lambda *args: quiet().run(function, *args)

    def shares_memory(self, a: Any, b: Any) -> bool:
        return np.may_share_memory(a, b)

    def allocator(self, spec: Spec) -> Callable[[], Handle]:
        return partial(np.empty, spec.shape, spec.dtype)

    def view(self, base: Handle, spec: Spec, offset: int) -> Handle:
        size = spec.dtype.itemsize
        strides = None if spec.contiguous else [stride * size for stride in spec.strides]
        return np.ndarray(spec.shape, spec.dtype, base, offset * size, strides)

    def read(self, handle: Handle, spec: Spec) -> Any:
        return handle

    def write(self, handle: Handle, spec: Spec, value: Any) -> None:
        np.copyto(handle, value, casting="unsafe")

    def adopt(self, value: Any, spec: Spec) -> Handle:
        value = np.asarray(value, spec.dtype, order="C")
        return value if value.flags.writeable else value.copy()

    def upload(self, host: HostArray, handle: Handle, spec: Spec) -> None:
        handle[...] = host

    def address(self, handle: Handle) -> int:
        return int(handle.ctypes.data)

    def as_host(self, handle: Handle, spec: Spec) -> HostArray | None:
        host: HostArray = handle.view()
        return host

    def borrow(self, host: HostArray, spec: Spec) -> Handle:
        # A view of its own, as the caller may reshape theirs in place.
        return host.view()
