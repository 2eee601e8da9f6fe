"""A kind of device: how to list them, hold arrays on them and copy to and from them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from crosswire.errors import UnsupportedError
from crosswire.plugin import dtypes
from crosswire.plugin.call import Answer, Call, Handle
from crosswire.plugin.device import Device, DeviceInfo, Memory
from crosswire.plugin.dtypes import DType
from crosswire.plugin.spec import Spec
from crosswire.plugin.window import Window, joined

HostArray: TypeAlias = np.ndarray[Any, Any]


class Backend(ABC):
    """Give ``name``, ``namespace``, `devices`, `from_numpy` and `to_numpy`, and every op works.

    The rest have defaults, whose handles are `Window` objects. A backend with handles of its own
    overrides the seven methods from `allocator` on, together.
    """

    name: ClassVar[str]
    namespace: Any
    """A module that follows the array API standard, which ops without a kernel call. Or None."""
    fork_safe: ClassVar[bool] = False
    """Its devices still work in a child made by ``fork``."""
    fuses: ClassVar[bool] = False
    """Its own `kernel` takes any program, as a ``crosswire_fused`` hook would."""

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """Ask the driver, once. Raise, with the remedy in the message, where there is none."""

    @abstractmethod
    def from_numpy(self, host: HostArray, device: Device) -> Any:
        """A library array on ``device`` that holds a copy of a contiguous NumPy array."""

    @abstractmethod
    def to_numpy(self, array: Any) -> HostArray:
        """The values of a library array, once they are ready."""

    def synchronize(self, device: Device) -> None:  # noqa: B027 - synchronous libraries need none
        """Wait for the device's work, and raise what this thread's calls left (a bad index).

        On a device that was never used, it returns without starting that device.
        """

    def memory(self, device: Device) -> Memory:
        """Free and total bytes."""
        return Memory(device.info.memory, device.info.memory)

    def limit_memory(self, device: Device, nbytes: int | None) -> None:
        """Raise `OutOfMemoryError` from now on, where arrays would take more than this."""
        raise UnsupportedError(f"the {self.name} backend cannot limit its memory")

    def kernel(self, call: Call) -> Answer:
        """The backend's own answer for a call that no plugin's hook has taken."""
        return None

    def declines(self, call: Call) -> str | None:
        """Why the namespace's function must not run this call, if it is wrong or absent there."""
        return None

    def working_dtype(self, dtype: DType) -> DType:
        """The dtype that inputs are converted to before the library computes with them."""
        return dtypes.widened(dtype)

    def library_dtype(self, dtype: DType) -> Any:
        """The library's own object for a dtype: by default that of its name, or else NumPy's."""
        return getattr(self.namespace, dtype.name, dtype)

    def select(self, function: Callable[..., Any], device: Device) -> Callable[..., Any]:
        """Wrap another library's function, so that it finds ``device`` to be the current one."""
        return function

    def bind(self, function: Callable[..., Any], device: Device) -> Callable[..., Any]:
        """Wrap a function that calls the library: select the device, or silence its warnings."""
        return function

    def strided(self, flat: Any, spec: Spec, offset: int) -> Any | None:
        """A writable library view into a flat library array, or None to gather and scatter."""
        return None

    def set_items(self, array: Any, key: Any, values: Any) -> Any:
        """``array[key] = values``. An immutable library returns a new array."""
        array[key] = values
        return array

    def join_complex(self, real: Any, imag: Any, dtype: DType) -> Any:
        """A library array of complex numbers, with exactly these components."""
        return joined(self.namespace, real, imag, self.library_dtype(dtype))

    def shares_memory(self, a: Any, b: Any) -> bool:
        """Whether two library arrays may overlap. A result that may is copied."""
        return True

    def allocator(self, spec: Spec) -> Callable[[], Handle]:
        """A function that gives a new, unwritten array of a contiguous spec, at each call."""
        return lambda: Window.unwritten(spec)

    def view(self, base: Handle, spec: Spec, offset: int) -> Handle:
        """The view that starts ``offset`` of its own elements into an array that is no view.

        It has that array's dtype or, to see one component of complex numbers, their real dtype.
        """
        return Window(base.storage, spec, offset)

    def read(self, handle: Handle, spec: Spec) -> Any:
        """A library array of these values."""
        return handle.get()

    def write(self, handle: Handle, spec: Spec, value: Any) -> None:
        """Store a library array, cast and broadcast to ``spec``."""
        handle.set(value)

    def adopt(self, value: Any, spec: Spec) -> Handle:
        """The handle of a new library array of ``spec``'s shape, copied only if it must be."""
        return Window.holding(value, spec)

    def upload(self, host: HostArray, handle: Handle, spec: Spec) -> None:
        """Copy a contiguous NumPy array into a contiguous array. ``host`` is free on return."""
        self.write(handle, spec, self.from_numpy(host, spec.device))

    def download(self, handle: Handle, spec: Spec, host: HostArray) -> None:
        """Wait for a contiguous array, and copy it into a contiguous NumPy array."""
        host[...] = self.to_numpy(self.read(handle, spec))
