"""The host's processor as a device. Its handles are NumPy arrays."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

from crosswire.plugin import (
    Answer,
    Call,
    Device,
    DeviceInfo,
    DType,
    Handle,
    HostArray,
    Kernel,
    Memory,
    NumpyBackend,
    Spec,
    host_blocks,
)
from crosswire.plugin.abilities import Block, Launch, Processor
from crosswire.plugin.pool import Pool
from crosswire_cpu.device import devices, layouts, memory


class CpuBackend(NumpyBackend):
    name = "cpu"

    def devices(self) -> Sequence[DeviceInfo]:
        layouts.check()
        return [devices.describe()]

    def memory(self, device: Device) -> Memory:
        return _pool(device).memory()

    def limit_memory(self, device: Device, nbytes: int | None) -> None:
        _pool(device).limit = nbytes
        _pool(device).trim()

    def allocator(self, spec: Spec) -> Callable[[], Handle]:
        if spec.nbytes < memory.POOLED_FROM:
            return super().allocator(spec)
        return host_blocks.allocator(_pool(spec.device), spec)

    def adopt(self, value: Any, spec: Spec) -> Handle:
        if spec.nbytes < memory.POOLED_FROM or _pool(spec.device).limit is None:
            return super().adopt(value, spec)
        # The pool counts only its own blocks against the limit.
        handle = self.allocator(spec)()
        self.write(handle, spec, value)
        return handle

    def address(self, handle: Handle) -> int:
        return memory.address(handle)

    def block(self, handle: Handle) -> Block | None:
        return memory.block_of(handle)

    def processor(self, device: Device) -> Processor:
        from crosswire_cpu.device.target import PROCESSOR

        return PROCESSOR

    def takes_neighbours(self, call: Call) -> bool:
        from crosswire_cpu import products

        return products.takes(call)

    def panel_width(self, dtype: DType, filters: int) -> int:
        from crosswire_cpu.matmul import packed

        return packed.panel_width(dtype, filters)

    def kernel(self, call: Call) -> Answer:
        if call.op.family == "panels":
            from crosswire_cpu.matmul import packed

            return packed.kernel(call)
        if call.op.family == "product":
            from crosswire_cpu import products

            return products.kernel(call)
        if call.op.family == "bytes":
            from crosswire_cpu import matmul

            return matmul.of_bytes(call)
        if call.op.family != "loops":
            return super().kernel(call)
        from crosswire_cpu.loops import programs

        return programs.kernel(call)

    def can_link(self, kernel: Kernel) -> bool:
        # Another plugin's kernel may be any Python function.
        return hasattr(kernel.run, "native") or hasattr(
            getattr(kernel.run, "__self__", 0), "stages"
        )

    def link(self, device: Device, launches: Sequence[Launch], count: int) -> Callable[..., None]:
        from crosswire_cpu.device import replay

        return replay.link(launches, count)

    def mark(self, device: Device) -> object:
        return time.perf_counter()

    def elapsed(self, start: object, end: object) -> float:
        return cast(float, end) - cast(float, start)


@cache
def _pool(device: Device) -> Pool[HostArray]:
    lock = threading.RLock()
    devices.hold_during_fork(lock)
    return Pool(device, host_blocks.new_block, lock=lock)
