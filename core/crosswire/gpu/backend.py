"""A backend for a driver that compiles and launches kernels, and has no array library."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from crosswire.errors import UnsupportedError
from crosswire.gpu import families, replay
from crosswire.gpu.compiling import blamed
from crosswire.gpu.limits import limits, processor
from crosswire.gpu.memory import DeviceMemory, Region, View
from crosswire.gpu.replay import Dispatch
from crosswire.lang.dialects import Dialect
from crosswire.lang.render import Language, Source
from crosswire.plugin import (
    Answer,
    Backend,
    Call,
    Device,
    Handle,
    HostArray,
    Memory,
    Shape,
    Spec,
    Unsupported,
)
from crosswire.plugin.abilities import Launch, Processor
from crosswire.plugin.journal import Journal
from crosswire.plugin.lazy import PerDevice


class GpuBackend(Backend):
    """Give ``name``, `devices`, and the eight methods from `dialect` to `wait`, and every op works.

    Each device does its copies and launches in the order of the calls, which may come from any
    thread. A backend with an array library of its own may keep that library's memory: it overrides
    what `Backend` lists for that, with `launcher`, `arrivals` and `record`, and needs no
    `allocate`, `copy_in`, `copy_out`, `launch` or `wait`.
    """

    namespace: Any = None
    fuses = True

    @abstractmethod
    def dialect(self, device: Device) -> Dialect | Language:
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

    def largest_allocation(self, device: Device) -> int | None:
        """The most bytes that `allocate` can give at once, if that is less than all the memory."""
        return None

    def poller(self, device: Device) -> Callable[[], bool] | None:
        """What says at once whether the work so far has ended. It makes short waits cheaper."""
        return None

    def batch(self, device: Device, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        """Prepare launches, and return what enqueues them all. That must keep no memory alive."""
        return replay.one_by_one(partial(self.launch, device), dispatches)

    def drain(self, device: Device) -> None:
        """`wait`, in a way that Ctrl-C can end."""
        self._memories[device].stream.wait()

    def kernel(self, call: Call) -> Answer:
        limits(call.device)  # Raises for a device that no kernel fits.
        answer = families.kernel(call)
        if isinstance(answer, Unsupported) and call.op.name == "astype" and not self.namespace:
            raise UnsupportedError(
                f"{call.device} cannot run {call}: {answer.reason}. The host cannot stand in, as "
                "arrays need this kernel to get there"
            )
        return answer

    def processor(self, device: Device) -> Processor | None:
        return processor(device)

    def takes_neighbours(self, call: Call) -> bool:
        return families.takes_neighbours(call)

    def launcher(
        self, device: Device, function: Any, groups: Shape
    ) -> Callable[[Sequence[Handle], bytes], None]:
        """What enqueues a function, given the handles of its buffers and its numbers."""
        stream, thread = self._memories[device].stream, replay.thread
        if not all(groups):  # Many drivers refuse an empty grid.
            return lambda handles, numbers: None

        def enqueue(handles: Sequence[Handle], numbers: bytes) -> None:
            buffers = []
            for handle in handles:
                buffers.append(handle.block)
            if thread.dispatches is not None:
                return thread.dispatches.append(Dispatch(function, groups, buffers, numbers))
            stream.admit(1)
            try:
                return stream.launch(function, groups, buffers, numbers)
            except Exception as error:
                blamed(error, device, "launch a kernel")

        return enqueue

    def record(self, device: Device, launches: Sequence[Launch]) -> Callable[[], None]:
        return self.journal(device).record(launches, partial(self._record, device))

    def _record(self, device: Device, launches: Sequence[Launch]) -> Callable[[], None]:
        stream, dispatches = self._memories[device].stream, replay.captured(launches)
        enqueue, kernels = self.batch(device, dispatches), [kernel for kernel, _ in launches]
        return replay.Replay(stream, enqueue, len(dispatches), kernels).run

    def arrivals(self, device: Device) -> Handle:
        """The handle of `launching.ARRIVALS`."""
        return self._memories[device].arrivals

    @cached_property
    def _memories(self) -> PerDevice[DeviceMemory]:
        # Threads that get here together must end with the same one.
        return vars(self).setdefault("_memories", PerDevice(partial(DeviceMemory, self)))

    def journal(self, device: Device) -> Journal:
        return self._memories[device].journal

    def synchronize(self, device: Device) -> None:
        if device in self._memories:
            self.journal(device).wait()

    def memory(self, device: Device) -> Memory:
        return self._memories[device].pool.memory()

    def limit_memory(self, device: Device, nbytes: int | None) -> None:
        # Past a card's size, the drivers of Windows and WSL hand out the host's memory.
        self._memories[device].pool.limit = nbytes and min(nbytes, device.info.memory or nbytes)

    def allocator(self, spec: Spec) -> Callable[[], Handle]:
        return self._memories[spec.device].allocator(spec.nbytes)

    def view(self, base: Handle, spec: Spec, offset: int) -> Handle:
        return View(base.block.moved(offset * spec.itemsize), base) if offset else base

    def address(self, handle: Handle) -> int:
        return handle.block.address

    def upload(self, host: HostArray, handle: Handle, spec: Spec) -> None:
        self._memories[spec.device].upload(host, handle.block)

    def download(self, handle: Handle, spec: Spec, host: HostArray) -> None:
        self.journal(spec.device).wait(handle, spec)
        self._memories[spec.device].download(handle.block, host)

    def from_numpy(self, host: HostArray, device: Device) -> Any:
        raise NotImplementedError(f"the {self.name} backend has no array library")

    def to_numpy(self, array: Any) -> HostArray:
        raise NotImplementedError(f"the {self.name} backend has no array library")
