"""The cuda backend: pooled memory, the shared kernels through NVRTC, and CuPy's libraries."""

from collections.abc import Callable, Sequence
from typing import Any

import cupy
from cupy.cuda import nvrtc

from crosswire.gpu import Dialect, GpuBackend, Source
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
    Shape,
    Spec,
)
from crosswire.plugin.abilities import Launch
from crosswire.plugin.journal import Journal
from crosswire_cuda.device import compile, copies, devices, launch, library, memory, replay
from crosswire_cuda.device.card import STARTED, card, journal, on, thread, wait_for
from crosswire_cuda.device.exchange import Exchange


class CudaBackend(Exchange, GpuBackend):
    """Every card that the CUDA driver shows."""

    name = "cuda"
    namespace = cupy

    def devices(self) -> Sequence[DeviceInfo]:
        found = devices.find()
        self.count = len(found)
        return [devices.describe(index) for index in found]

    def dialect(self, device: Device) -> Dialect:
        return compile.dialect(device)

    def compiler(self, device: Device) -> object:
        return nvrtc.getVersion()

    def compile(self, device: Device, source: Source) -> bytes:
        return compile.build(device, source.text, source.name, source.contract)

    def load(self, device: Device, binary: bytes, source: Source) -> Any:
        follows = "griddepcontrol.wait" in source.text
        return compile.Function(device, binary, source.name, follows=follows), source

    def launcher(
        self, device: Device, function: Any, groups: Shape
    ) -> Callable[[Sequence[Handle], bytes], None]:
        loaded, source = function
        return launch.of_source(loaded, source, groups)

    def arrivals(self, device: Device) -> Handle:
        return card(device).arrivals

    def takes_neighbours(self, call: Call) -> bool:
        from crosswire_cuda import products

        return products.takes(call)

    def kernel(self, call: Call) -> Answer:
        if call.op.family == "factors":
            from crosswire_cuda.linalg import factors

            return factors.kernel(call) or super().kernel(call)
        if call.op.family != "product":
            return super().kernel(call)
        from crosswire_cuda import products

        return products.kernel(call) or super().kernel(call)

    def synchronize(self, device: Device) -> None:
        if device in STARTED:
            journal(device).wait()

    def journal(self, device: Device) -> Journal:
        return journal(device)

    def memory(self, device: Device) -> Memory:
        return on(device, memory.measure)(device)

    def limit_memory(self, device: Device, nbytes: int | None) -> None:
        memory.limit(device, nbytes)

    def allocator(self, spec: Spec) -> Callable[[], Handle]:
        return memory.allocator(spec)

    def view(self, base: Handle, spec: Spec, offset: int) -> Handle:
        return base + offset * spec.dtype.itemsize if offset else base

    def address(self, handle: Handle) -> int:
        return handle.ptr

    def library_dtype(self, dtype: DType) -> DType:
        return dtype

    def select(self, function: Callable[..., Any], device: Device) -> Callable[..., Any]:
        return on(device, function)

    def bind(self, function: Callable[..., Any], device: Device) -> Callable[..., Any]:
        return library.bind(function, device)

    def shares_memory(self, a: Any, b: Any) -> bool:
        return a.data.mem is b.data.mem

    read = staticmethod(library.read)
    write = staticmethod(library.write)
    adopt = staticmethod(library.adopt)

    def from_numpy(self, host: HostArray, device: Device) -> Any:
        spec = Spec(device, host.dtype, host.shape)
        handle = self.allocator(spec)()
        self.upload(host, handle, spec)
        return self.read(handle, spec)

    def to_numpy(self, array: Any) -> HostArray:
        return array.get(thread.stream)

    def upload(self, host: HostArray, handle: Handle, spec: Spec) -> None:
        on(spec.device, copies.upload)(spec.device, host, handle)

    def download(self, handle: Handle, spec: Spec, host: HostArray) -> None:
        on(spec.device, copies.download)(handle, spec, host)

    def copy_to_peer(self, source: Handle, spec: Spec, target: Handle, peer: Device) -> bool:
        return on(spec.device, copies.to_peer)(source, spec, target, peer)

    def pin(self, device: Device, address: int, nbytes: int) -> Callable[[], None]:
        unpin = on(device, copies.pin)(address, nbytes)
        return on(device, unpin)

    def stage(self, spec: Spec, to_host: bool) -> tuple[HostArray, Kernel]:
        return on(spec.device, copies.stage)(spec, to_host)

    def record(self, device: Device, launches: Sequence[Launch]) -> Callable[[], None]:
        return on(device, journal(device).record(launches, on(device, replay.record)))

    def mark(self, device: Device) -> object:
        return device, on(device, _mark)()

    def elapsed(self, start: Any, end: Any) -> float:
        return on(start[0], _elapsed)(start[1], end[1])


def _elapsed(start: Any, end: Any) -> float:
    wait_for(start)
    wait_for(end)
    return float(cupy.cuda.get_elapsed_time(start, end)) / 1000


def _mark() -> object:
    event = cupy.cuda.Event()
    event.record(thread.stream)
    return event
