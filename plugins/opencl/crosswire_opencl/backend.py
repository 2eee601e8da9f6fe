"""The opencl backend: a bare driver under the kernels that every GPU shares."""

from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from crosswire.gpu import Dialect, Dispatch, GpuBackend, Region, Source
from crosswire.plugin import Device, DeviceInfo, HostArray, Shape
from crosswire.plugin.lazy import PerDevice
from crosswire_opencl import devices
from crosswire_opencl.programs import Compiler
from crosswire_opencl.queues import Function, Memory, Queue


class OpenclBackend(GpuBackend):
    """Every device that an OpenCL driver shows."""

    name = "opencl"

    def __init__(self) -> None:
        self._queues = PerDevice(lambda device: Queue(device, self.native(device)))
        self._compilers = PerDevice(lambda device: Compiler(device, self.native(device)))

    def devices(self) -> Sequence[DeviceInfo]:
        self._found = devices.find()
        return [info for _, info in self._found]

    def native(self, device: Device) -> cl.Device:
        """PyOpenCL's object for a device."""
        return self._found[device.index].device

    def dialect(self, device: Device) -> Dialect:
        return self._compilers[device].dialect

    def compiler(self, device: Device) -> object:
        return self.native(device).platform.version, self._compilers[device].options

    def compile(self, device: Device, source: Source) -> bytes:
        return self._compilers[device].compile(self._queues[device], source)

    def load(self, device: Device, binary: bytes, source: Source) -> Function:
        return self._compilers[device].load(self._queues[device], binary, source)

    def largest_allocation(self, device: Device) -> int:
        return self.native(device).max_mem_alloc_size

    def allocate(self, device: Device, nbytes: int) -> Memory:
        return self._queues[device].allocate(nbytes)

    def copy_in(self, device: Device, host: HostArray, memory: Memory, offset: int) -> None:
        self._queues[device].copy_in(host, memory, offset)

    def copy_out(self, device: Device, memory: Memory, offset: int, host: HostArray) -> None:
        self._queues[device].copy_out(memory, offset, host)

    def launch(
        self,
        device: Device,
        function: Function,
        groups: Shape,
        buffers: Sequence[Region],
        numbers: bytes,
    ) -> None:
        queue = function.queue
        with queue.lock:
            queue.submit((function.prepared(groups, buffers, numbers),))

    def batch(self, device: Device, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        return self._queues[device].batch(dispatches)

    def wait(self, device: Device) -> None:
        self._queues[device].wait()

    def poller(self, device: Device) -> Callable[[], bool] | None:
        return self._queues[device].poller()

    def mark(self, device: Device) -> object:
        return device, self._queues[device].mark()

    def elapsed(self, start: Any, end: Any) -> float:
        self.drain(start[0])
        return float(end[1].profile.end - start[1].profile.end) / 1e9
