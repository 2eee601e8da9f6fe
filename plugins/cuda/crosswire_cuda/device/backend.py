"""NVIDIA cards as a backend. A handle is CuPy's `MemoryPointer` to an array's first element."""

import ctypes
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import cupy
from cupy.cuda import memory, runtime
from cupy.cuda.memory import OutOfMemoryError as PoolIsFull

from crosswire.plugin import Backend, Device, DeviceInfo, DType, Handle, HostArray, Memory, Spec
from crosswire.plugin.abilities import Launch
from crosswire.plugin.pool import out_of_memory
from crosswire_cuda.device import copies, replay
from crosswire_cuda.device.card import STARTED, card, check, driver, on, thread, wait_for
from crosswire_cuda.device.exchange import Exchange
from crosswire_cuda.fused import elementwise

NATIVE_DRIVER = 10
"""The `DeviceInfo.preference` of a card seen through CUDA, which beats any portable driver."""


class CudaBackend(Exchange, Backend):
    name = "cuda"
    namespace = cupy
    count = 1

    def devices(self) -> Sequence[DeviceInfo]:
        try:
            self.count = runtime.getDeviceCount()
        except runtime.CUDARuntimeError as error:
            version = runtime.runtimeGetVersion() // 1000
            raise RuntimeError(
                f"{error}: it needs an NVIDIA GPU that CUDA_VISIBLE_DEVICES does not hide, and a "
                f"driver for CUDA {version} (see nvidia-smi)"
            ) from None
        return [_describe(index) for index in range(self.count)]

    def synchronize(self, device: Device) -> None:
        if device in STARTED:
            on(device, STARTED[device].wait)()

    def memory(self, device: Device) -> Memory:
        pool = card(device).pool

        def measure() -> Memory:
            free, total = runtime.memGetInfo()
            total = min(total, pool.get_limit() or total)
            return Memory(max(0, min(free + pool.free_bytes(), total - pool.used_bytes())), total)

        return on(device, measure)()

    def limit_memory(self, device: Device, nbytes: int | None) -> None:
        pool = card(device).pool
        on(device, pool.set_limit)(size=nbytes or 0)
        # The pool checks its limit only when it grows.
        on(device, pool.free_all_blocks)()

    def allocator(self, spec: Spec) -> Callable[[], Handle]:
        device, nbytes = spec.device, spec.nbytes
        malloc = card(device).pool.malloc

        def allocate() -> Handle:
            try:
                return malloc(nbytes)
            except (PoolIsFull, OverflowError):
                raise out_of_memory(device, nbytes) from None

        return on(device, allocate)

    def view(self, base: Handle, spec: Spec, offset: int) -> Handle:
        return base + offset * spec.dtype.itemsize if offset else base

    def address(self, handle: Handle) -> int:
        return handle.ptr

    def library_dtype(self, dtype: DType) -> DType:
        return dtype

    def bind(self, function: Callable[..., Any], device: Device) -> Callable[..., Any]:
        def bound(*args: Any) -> Any:
            if cupy.cuda.get_current_stream() is not thread.stream:
                with thread.stream:
                    return bound(*args)
            # As `cupy.cuda.using_allocator` does, in a tenth of its time.
            theirs = memory._get_thread_local_allocator()
            try:
                memory._set_thread_local_allocator(card(device).pool.malloc)
                return function(*args)
            except PoolIsFull as error:
                raise out_of_memory(device, error._size) from None
            finally:
                memory._set_thread_local_allocator(theirs)

        return on(device, bound)

    def shares_memory(self, a: Any, b: Any) -> bool:
        return a.data.mem is b.data.mem

    def read(self, handle: Handle, spec: Spec) -> Any:
        size = spec.dtype.itemsize
        strides = None if spec.contiguous else [stride * size for stride in spec.strides]
        return cupy.ndarray(spec.shape, spec.dtype, handle, strides)

    def write(self, handle: Handle, spec: Spec, value: Any) -> None:
        cupy.copyto(self.read(handle, spec), value, casting="unsafe")

    def adopt(self, value: Any, spec: Spec) -> Handle:
        if (value.dtype == spec.dtype and value.flags.c_contiguous) or not spec.size:
            return value.data
        # cuSOLVER's results are column-major, and our copy takes less time than CuPy's.
        strides = tuple([stride // value.itemsize for stride in value.strides])
        handle = self.allocator(spec)()
        given = Spec(spec.device, value.dtype, spec.shape, strides)
        elementwise.copier(given, spec).run(value.data, handle)
        return handle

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
        on(spec.device, copies.download)(spec.device, handle, host)

    def pin(self, device: Device, address: int, nbytes: int) -> Callable[[], None]:
        return on(device, on(device, copies.pin)(address, nbytes))

    def record(self, device: Device, launches: Sequence[Launch]) -> Callable[[], None]:
        return on(device, on(device, replay.record)(launches))

    def mark(self, device: Device) -> object:
        return on(device, _mark)()

    def elapsed(self, start: Any, end: Any) -> float:
        wait_for(start)
        wait_for(end)
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1000


def _mark() -> object:
    event = cupy.cuda.Event()
    event.record(thread.stream)
    return event


def _describe(index: int) -> DeviceInfo:
    facts, version = runtime.getDeviceProperties(index), runtime.driverGetVersion()
    # CuPy reads the UUID as a C string, so that it ends at a zero byte or runs on.
    identity = ctypes.create_string_buffer(16)
    check(driver().cuDeviceGetUuid_v2(identity, index))
    return DeviceInfo(
        name=facts["name"].decode(),
        vendor="NVIDIA",
        kind="gpu",
        uuid=str(uuid.UUID(bytes=identity.raw)),
        memory=facts["totalGlobalMem"],
        compute_units=facts["multiProcessorCount"],
        work_group_size=facts["maxThreadsPerBlock"],
        sub_group_size=facts["warpSize"],
        local_memory=facts["sharedMemPerBlockOptin"],
        cache=facts["l2CacheSize"],
        architecture=f"sm_{facts['major']}{facts['minor']}",
        driver=f"CUDA {version // 1000}.{version % 1000 // 10}",
        preference=NATIVE_DRIVER,
    )
