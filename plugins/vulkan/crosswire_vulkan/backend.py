"""The vulkan backend: a bare driver under the kernels that every GPU shares."""

from collections.abc import Callable, Sequence
from typing import Any

from crosswire.errors import OutOfMemoryError
from crosswire.gpu import Dispatch, GpuBackend, Region, Source
from crosswire.plugin import Device, DeviceInfo, HostArray, Shape
from crosswire.plugin.lazy import PerDevice
from crosswire_vulkan import copies, devices
from crosswire_vulkan.devices import Found
from crosswire_vulkan.memory import Memory
from crosswire_vulkan.programs import Compiler
from crosswire_vulkan.queues import Function, Queue
from crosswire_vulkan.spirv import Spirv


class VulkanBackend(GpuBackend):
    """Every device that a Vulkan driver shows."""

    name = "vulkan"

    def __init__(self) -> None:
        self._queues = PerDevice(lambda device: Queue(device, self.native(device)))
        self._compilers = PerDevice(lambda device: Compiler(self._queues[device]))

    def devices(self) -> Sequence[DeviceInfo]:
        self._found = devices.find()
        return [each.info for each in self._found]

    def native(self, device: Device) -> Found:
        """A device's handle, and what its driver says of it."""
        return self._found[device.index]

    def dialect(self, device: Device) -> Spirv:
        return self._compilers[device].language

    def compiler(self, device: Device) -> object:
        return self.native(device).facts["pipelineCacheUUID"], device.info.sub_group_size

    def compile(self, device: Device, source: Source) -> bytes:
        return self._compilers[device].compile(source)

    def load(self, device: Device, binary: bytes, source: Source) -> Function:
        return self._compilers[device].load(binary, source)

    def largest_allocation(self, device: Device) -> int:
        facts = self.native(device).facts
        return min(facts["maxMemoryAllocationSize"], facts["maxBufferSize"]) & -(1 << 16)

    def allocate(self, device: Device, nbytes: int) -> Memory:
        queue = self._queues[device]
        try:
            return queue.allocate(nbytes, queue.heap)
        except OutOfMemoryError as error:
            raise MemoryError(str(error)) from None

    def copy_in(self, device: Device, host: HostArray, memory: Memory, offset: int) -> None:
        copies.copy_in(self._queues[device], host, memory, offset)

    def copy_out(self, device: Device, memory: Memory, offset: int, host: HostArray) -> None:
        copies.copy_out(self._queues[device], memory, offset, host)

    def launch(
        self,
        device: Device,
        function: Function,
        groups: Shape,
        buffers: Sequence[Region],
        numbers: bytes,
    ) -> None:
        function.queue.launch(function, groups, function.packed(buffers, numbers))

    def batch(self, device: Device, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        return self._queues[device].batch(dispatches)

    def wait(self, device: Device) -> None:
        self._queues[device].wait()

    def poller(self, device: Device) -> Callable[[], bool] | None:
        return self._queues[device].poller()

    def mark(self, device: Device) -> object:
        return self._queues[device].mark()

    def elapsed(self, start: Any, end: Any) -> float:
        queue = start[0].queue
        self.drain(queue.device)
        ticks = end[0].ticks(end[1]) - start[0].ticks(start[1])
        return ticks % 2 ** queue.facts["timestampValidBits"] * queue.facts["timestampPeriod"] / 1e9
