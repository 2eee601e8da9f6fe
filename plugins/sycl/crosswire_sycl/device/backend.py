"""The sycl backend: pooled shared memory, kernels built as OpenCL C, and dpnp for the rest."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from crosswire.errors import OutOfMemoryError, PluginError, PluginWarning
from crosswire.gpu import Dialect, GpuBackend, Source
from crosswire.plugin import (
    Answer,
    Call,
    Device,
    DeviceInfo,
    DType,
    Handle,
    HostArray,
    Memory,
    Shape,
    Spec,
    Unsupported,
    dtypes,
)
from crosswire.plugin.abilities import Block, Launch, Processor
from crosswire.plugin.journal import Journal
from crosswire.plugin.pool import Lease
from crosswire_sycl.device import compile, devices, launch, replay
from crosswire_sycl.device.card import STARTED, card
from crosswire_sycl.device.exchange import Exchange
from crosswire_sycl.device.memory import Region, View, device_bytes, host_view

DRIVER_COPIES_FROM = 4 << 20
"""Bytes. The CPU runtime's copy takes 30 µs to start, and then uses every core."""
_CHOSEN_BY_HOOKS = ("matmul", "linalg", "fft")
"""The families in which oneMKL takes the calls that the plugin's hooks leave."""


class SyclBackend(Exchange, GpuBackend):
    """Every device that the SYCL runtime finds."""

    name = "sycl"

    @cached_property
    def _library(self) -> ModuleType:
        from crosswire_sycl.device import library

        return library

    @cached_property
    def namespace(self) -> Any:
        return self._library.dpnp

    def devices(self) -> Sequence[DeviceInfo]:
        self.found = devices.find()
        return [devices.describe(device) for device in self.found]

    def dialect(self, device: Device) -> Dialect:
        return compile.dialect(device)

    def compiler(self, device: Device) -> object:
        # The CPU runtime builds for the processor that it finds, which these two describe.
        return device.info.uuid, device.info.sub_group_size, compile.options(device)

    def compile(self, device: Device, source: Source) -> bytes:
        return compile.build(device, source)

    def load(self, device: Device, binary: bytes, source: Source) -> Any:
        return compile.load(device, binary, source)

    def launcher(
        self, device: Device, function: Any, groups: Shape
    ) -> Callable[[Sequence[Handle], bytes], None]:
        return launch.of_source(function, groups)

    def arrivals(self, device: Device) -> Handle:
        return card(device).arrivals

    def kernel(self, call: Call) -> Answer:
        info, family = call.device.info, call.op.family
        if info.drawback:
            return Unsupported(info.drawback)
        if family == "kernel":
            return super().kernel(call)
        if info.kind == "cpu" and family == "product":
            from crosswire_sycl import products

            return products.on_a_cpu(call)
        if info.kind == "cpu" or family in _CHOSEN_BY_HOOKS:
            return None
        try:
            return super().kernel(call)
        except PluginError as error:  # A driver fails to build one kernel, and dpnp can stand in.
            warnings.warn(f"{call} gets no kernel: {error}", PluginWarning, stacklevel=1)
            return Unsupported(str(error))

    def takes_neighbours(self, call: Call) -> bool:
        from crosswire_sycl import products

        return products.takes(call)

    def processor(self, device: Device) -> Processor | None:
        info = device.info
        return None if info.kind == "cpu" or info.drawback else super().processor(device)

    def synchronize(self, device: Device) -> None:
        if device in STARTED:
            STARTED[device].journal.wait()

    def journal(self, device: Device) -> Journal:
        return card(device).journal

    def memory(self, device: Device) -> Memory:
        return card(device).pool.memory()

    def limit_memory(self, device: Device, nbytes: int | None) -> None:
        # Past a card's size, the drivers of Windows and WSL hand out the host's memory.
        card(device).pool.limit = nbytes and min(nbytes, device.info.memory)

    def allocator(self, spec: Spec) -> Callable[[], Handle]:
        on = card(spec.device)
        if on.largest_array < spec.nbytes <= spec.device.info.memory:
            return partial(_too_large, spec, on.largest_array)
        return on.pool.lender(spec.nbytes, on.journal)

    def view(self, base: Handle, spec: Spec, offset: int) -> Handle:
        if not offset:
            return base
        block = base.block
        return View(Region(block.memory, block.offset + offset * spec.dtype.itemsize), base)

    def address(self, handle: Handle) -> int:
        return handle.block.address

    def as_host(self, handle: Handle, spec: Spec) -> HostArray | None:
        if not handle.block.host_visible:
            return None
        card(spec.device).journal.wait(handle, spec)
        return host_view(handle, spec)

    def block(self, handle: Handle) -> Block | None:
        loan = handle.owner if isinstance(handle, View) else handle
        if not isinstance(loan, Lease) or not loan.block.host_visible:
            return None
        return Block(loan.block, loan.block.address, loan.block.memory.nbytes)

    def record(self, device: Device, launches: Sequence[Launch]) -> Callable[[], None]:
        return card(device).journal.record(launches, partial(replay.record, device))

    def mark(self, device: Device) -> object:
        return card(device).mark()

    def elapsed(self, start: Any, end: Any) -> float:
        return end() - start()

    def upload(self, host: HostArray, handle: Handle, spec: Spec) -> None:
        on = card(spec.device)
        on.drain()
        if handle.block.host_visible and spec.nbytes < DRIVER_COPIES_FROM:
            host_view(handle, spec)[...] = host
        else:
            on.queue.memcpy(device_bytes(handle, spec), _bytes(host), spec.nbytes)

    def download(self, handle: Handle, spec: Spec, host: HostArray) -> None:
        on = card(spec.device)
        on.journal.wait(handle, spec)
        if handle.block.host_visible and spec.nbytes < DRIVER_COPIES_FROM:
            host[...] = host_view(handle, spec)
        else:
            on.queue.memcpy(_bytes(host), device_bytes(handle, spec), spec.nbytes)

    def bind(self, function: Callable[..., Any], device: Device) -> Callable[..., Any]:
        return self._library.bind(function, device)

    def declines(self, call: Call) -> str | None:
        return self._library.declines(call)

    def library_dtype(self, dtype: DType) -> DType:
        return dtypes.float32 if dtype == dtypes.bfloat16 else dtype

    def from_numpy(self, host: HostArray, device: Device) -> Any:
        on, host = card(device), host.astype(self.library_dtype(host.dtype), copy=False)
        return self.namespace.asarray(host, sycl_queue=on.queue, usm_type=on.usm_type)

    def to_numpy(self, array: Any) -> HostArray:
        return array.asnumpy()

    def shares_memory(self, a: Any, b: Any) -> bool:
        return a.get_array().usm_data._pointer == b.get_array().usm_data._pointer

    def read(self, handle: Handle, spec: Spec) -> Any:
        return self._library.read(handle, spec)

    def write(self, handle: Handle, spec: Spec, value: Any) -> None:
        self._library.write(handle, spec, value)

    def adopt(self, value: Any, spec: Spec) -> Handle:
        return self._library.adopt(value, spec)


def _too_large(spec: Spec, largest: int) -> NoReturn:
    raise OutOfMemoryError(
        f"{spec.device} cannot allocate {spec.nbytes / 2**20:,.1f} MiB: its driver allows "
        f"{largest / 2**20:,.1f} MiB in one array; use several arrays, shard() or another device"
    )


def _bytes(host: HostArray) -> HostArray:
    return host.reshape(-1).view(np.uint8)
