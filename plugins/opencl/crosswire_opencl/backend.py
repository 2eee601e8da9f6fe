"""The opencl backend: one context and one in-order queue for each device."""

import threading
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from crosswire.errors import PluginError
from crosswire.gpu import Dialect, GpuBackend, Region, Source
from crosswire.plugin import Device, DeviceInfo, HostArray, Shape
from crosswire.plugin.lazy import PerDevice
from crosswire_opencl import devices


class OpenclBackend(GpuBackend):
    """Every device that an OpenCL driver shows."""

    name = "opencl"

    def __init__(self) -> None:
        self._contexts = PerDevice(lambda d: cl.Context([self._found[d.index]]))
        self._queues = PerDevice(lambda d: cl.CommandQueue(self._contexts[d]))
        self._dialects = PerDevice(lambda d: devices.dialect(self._found[d.index], d.info))
        self._lock = threading.Lock()

    def devices(self) -> Sequence[DeviceInfo]:
        self._found = devices.find()
        return [devices.describe(device) for device in self._found]

    def dialect(self, device: Device) -> Dialect:
        return self._dialects[device]

    def compile(self, device: Device, source: Source) -> bytes:
        try:
            program = cl.Program(self._contexts[device], source.text).build(["-w"], cache_dir=None)
        except cl.RuntimeError as error:
            raise PluginError(
                f"the OpenCL kernel {source.name!r} did not build:\n{error}"
            ) from None
        return bytes(program.binaries[0])

    def load(self, device: Device, binary: bytes, source: Source) -> Any:
        queue = self._queues[device]
        program = cl.Program(self._contexts[device], [queue.device], [binary]).build(["-w"])
        return cl.Kernel(program, source.name), source.group_size

    def allocate(self, device: Device, nbytes: int) -> Any:
        try:
            return cl.Buffer(self._contexts[device], cl.mem_flags.READ_WRITE, nbytes)
        except cl.Error as error:
            raise MemoryError(str(error)) from None

    def copy_in(self, device: Device, host: HostArray, memory: Any, offset: int) -> None:
        cl.enqueue_copy(self._queues[device], memory, host, dst_offset=offset)

    def copy_out(self, device: Device, memory: Any, offset: int, host: HostArray) -> None:
        cl.enqueue_copy(self._queues[device], host, memory, src_offset=offset)

    def launch(
        self,
        device: Device,
        function: Any,
        groups: Shape,
        buffers: Sequence[Region],
        numbers: bytes,
    ) -> None:
        kernel, size = function
        with self._lock:
            for place, buffer in enumerate(buffers):
                kernel.set_arg(place, buffer.memory)
            kernel.set_arg(len(buffers), numbers)
            cl.enqueue_nd_range_kernel(
                self._queues[device], kernel, groups, (size, 1, 1), g_times_l=True
            )

    def wait(self, device: Device) -> None:
        self._queues[device].finish()
