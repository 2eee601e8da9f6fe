"""A backend for a driver that compiles and launches kernels, and has no array library."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from crosswire.gpu import families
from crosswire.gpu.memory import DeviceMemory, Region, View, as_bytes
from crosswire.lang.dialects import Dialect
from crosswire.lang.render import Source
from crosswire.plugin import Answer, Backend, Call, Device, Handle, HostArray, Memory, Shape, Spec
from crosswire.plugin.journal import Journal
from crosswire.plugin.lazy import PerDevice


class GpuBackend(Backend):
    """Give ``name``, `devices`, and the eight methods from `dialect` to `wait`, and every op works.

    Each device does its copies and launches in the order of the calls, which may come from any
    thread. A backend with an array library of its own may keep that library's memory: it overrides
    what `Backend` lists for that, with `launcher` and `arrivals`, and needs no `allocate`,
    `copy_in`, `copy_out`, `launch` or `wait`.
    """

    namespace: Any = None

    @abstractmethod
    def dialect(self, device: Device) -> Dialect:
        """The language that `compile` takes. It is the same object at each call."""

    @abstractmethod
    def compile(self, device: Device, source: Source) -> bytes:
        """A binary that later processes can `load` too. Raise with the compiler's log."""

    @abstractmethod
    def load(self, device: Device, binary: bytes, source: Source) -> Any:
        """What `launch` takes. Raise `UnsupportedError` if it cannot run in groups of its size."""

    def allocate(self, device: Device, nbytes: int) -> Any:
        """Memory aligned to 16 bytes, which its last reference frees. Or raise `MemoryError`."""
        raise NotImplementedError(f"the {self.name} backend needs the method allocate")

    def copy_in(self, device: Device, host: HostArray, memory: Any, offset: int) -> None:
        """Copy an array of bytes to the device. ``host`` is free on return."""
        raise NotImplementedError(f"the {self.name} backend needs the method copy_in")

    def copy_out(self, device: Device, memory: Any, offset: int, host: HostArray) -> None:
        """Fill an array of bytes from the device."""
        raise NotImplementedError(f"the {self.name} backend needs the method copy_out")

    def launch(
        self,
        device: Device,
        function: Any,
        groups: Shape,
        buffers: Sequence[Region],
        numbers: bytes,
    ) -> None:
        """Enqueue work-groups in three dimensions, with an argument for each buffer and one struct.

        In a dialect with ``offsets``, the struct holds each buffer's offset too.
        """
        raise NotImplementedError(f"the {self.name} backend needs the method launch")

    def wait(self, device: Device) -> None:
        """Return once the device has done all its work."""
        raise NotImplementedError(f"the {self.name} backend needs the method wait")

    def compiler(self, device: Device) -> object:
        """What a binary depends on, besides its source and the device's name and driver."""
        return None

    def kernel(self, call: Call) -> Answer:
        return families.kernel(call)

    def launcher(
        self, device: Device, function: Any, groups: Shape
    ) -> Callable[[Sequence[Handle], bytes], None]:
        """What enqueues a function, given the handles of its buffers and its numbers."""
        launch = partial(self.launch, device, function, groups)
        return lambda handles, numbers: launch([handle.block for handle in handles], numbers)

    def arrivals(self, device: Device) -> Handle:
        """The handle of `launching.ARRIVALS`."""
        return self._memories[device].arrivals

    @cached_property
    def _memories(self) -> PerDevice[DeviceMemory]:
        return PerDevice(partial(DeviceMemory, self))

    def journal(self, device: Device) -> Journal:
        return self._memories[device].journal

    def synchronize(self, device: Device) -> None:
        if device in self._memories:
            self.journal(device).wait()

    def memory(self, device: Device) -> Memory:
        return self._memories[device].pool.memory()

    def limit_memory(self, device: Device, nbytes: int | None) -> None:
        # Past a card's size, the drivers of Windows and WSL hand out the host's memory.
        self._memories[device].pool.limit = nbytes and min(nbytes, device.info.memory)

    def allocator(self, spec: Spec) -> Callable[[], Handle]:
        memory = self._memories[spec.device]
        return memory.pool.lender(spec.nbytes, memory.journal)

    def view(self, base: Handle, spec: Spec, offset: int) -> Handle:
        return View(base.block.moved(offset * spec.itemsize), base) if offset else base

    def address(self, handle: Handle) -> int:
        return handle.block.address

    def upload(self, host: HostArray, handle: Handle, spec: Spec) -> None:
        self.copy_in(spec.device, as_bytes(host), handle.block.memory, handle.block.offset)

    def download(self, handle: Handle, spec: Spec, host: HostArray) -> None:
        self.journal(spec.device).wait(handle, spec)
        self.copy_out(spec.device, handle.block.memory, handle.block.offset, as_bytes(host))

    def from_numpy(self, host: HostArray, device: Device) -> Any:
        raise NotImplementedError(f"the {self.name} backend has no array library")

    def to_numpy(self, array: Any) -> HostArray:
        raise NotImplementedError(f"the {self.name} backend has no array library")
