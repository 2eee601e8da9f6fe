"""The OpenCL objects under a SYCL queue, and the few calls of that API that the plugin makes.

dpctl cannot keep a built program, gives no build log, and holds the GIL while it builds. So own
kernels are built and enqueued here, in the context of dpctl's queue, on dpctl's memory.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from importlib.resources import files
from typing import Any, TypeVar
from uuid import UUID

import dpctl

from crosswire.errors import CrosswireError, LibraryVersionError, OutOfMemoryError

Value = TypeVar("Value")

LANES = 16
"""The size of a sub-group in own kernels. Intel's CPU runtime and all its GPUs have it."""

DEVICE_PARAMETER_BYTES, DEVICE_EXTENSIONS, KERNEL_GROUP_SIZE = 0x1017, 0x1030, 0x11B0
QUEUE_CONTEXT, QUEUE_DEVICE, QUEUE_PROFILING = 0x1090, 0x1091, 2
QUEUE_IN_THIS_THREAD = 1 << 31  # Of cl_intel_exec_by_local_thread.
DEVICE_PLATFORM, DEVICE_FLOAT_CONFIG, EXACT_DIVIDE_AND_SQRT = 0x1031, 0x101B, 1 << 7
PROGRAM_DEVICE_COUNT, BINARY_SIZES, BINARIES, BUILD_LOG = 0x1162, 0x1165, 0x1166, 0x1183
EVENT_STATUS, EVENT_END = 0x11D3, 0x1283
_OUT_OF_MEMORY = (-4, -6)
_FAILURES = {
    -4: "the device is out of memory",
    -5: "the device is out of resources, or was reset during a long kernel",
    -6: "the host is out of memory",
    -14: "an earlier kernel failed",
    -54: "the kernel does not take work-groups of this size",
}
"""Those that a right program can meet."""

# What `sycl::get_native`, `device::has` and `device::get_info` compile to. They hold for
# one major version of libsycl, and dpctl offers none of them.
_NATIVE_QUEUE = "_ZNK4sycl3_V15queue9getNativeERi"
_HAS_ASPECT, _UUID_ASPECT = "_ZNK4sycl3_V16device3hasENS0_6aspectE", 28
_IN_HOST_MEMORY = (
    "_ZNK4sycl3_V16device13get_info_implINS0_4info6device19host_unified_memoryEEENS0_6detail11ABINe"
    "utralTINS6_19is_device_info_descIT_E11return_typeEE4typeEv"
)
_DEVICE_UUID = (
    "_ZNK4sycl3_V16device13get_info_implINS0_3ext5intel4info6device4uuidEEENS0_6detail11ABINeutralT"
    "INS8_19is_device_info_descIT_E11return_typeEE4typeEv"
)


class _Uuid(ctypes.Structure):
    _fields_ = (("octets", ctypes.c_ubyte * 16),)


def obstacle(device: dpctl.SyclDevice) -> str | None:
    """Why OpenCL C cannot run on a device, if it cannot."""
    if sys.platform != "linux":
        return "own kernels need Linux"
    if device.backend != dpctl.backend_type.opencl:
        return (
            f"own kernels are OpenCL C, which the {device.backend.name} driver does not build "
            "(install the OpenCL driver: intel-opencl-icd)"
        )
    if LANES not in device.sub_group_sizes:
        return f"own kernels need sub-groups of {LANES}"
    return None


def uuid(device: dpctl.SyclDevice) -> str:
    """What names a card under every driver, or an empty string."""
    this = c_void_p(device.addressof_ref())
    if sys.platform != "linux" or not _sycl(_HAS_ASPECT, ctypes.c_bool)(this, _UUID_ASPECT):
        return ""
    return str(UUID(bytes=bytes(_sycl(_DEVICE_UUID, _Uuid)(this))))


def in_host_memory(device: dpctl.SyclDevice) -> bool:
    """Whether the device's memory is the host's. Only on Linux can that be asked."""
    this = c_void_p(device.addressof_ref())
    return sys.platform == "linux" and _sycl(_IN_HOST_MEMORY, ctypes.c_bool)(this)


def check_runtime() -> None:
    """Raise `LibraryVersionError` unless libsycl has each function that is called here by name."""
    for symbol in (_NATIVE_QUEUE, _HAS_ASPECT, _IN_HOST_MEMORY, _DEVICE_UUID):
        if sys.platform == "linux" and not hasattr(_libsycl(), symbol):
            raise LibraryVersionError(
                "needs the SYCL runtime of oneAPI 2026, and the one that dpctl loaded lacks "
                f"{symbol}: pip install 'intel-sycl-rt==2026.*'"
            )


@cache
def waiting() -> ctypes.CDLL:
    """The API, with the GIL released in each call."""
    return ctypes.CDLL("libOpenCL.so.1")


@cache
def quick() -> ctypes.PyDLL:
    """The API, for calls that are over before another thread could use the GIL."""
    return ctypes.PyDLL("libOpenCL.so.1")


def check(status: int) -> None:
    """Raise the error that a call returned."""
    if status:
        error = OutOfMemoryError if status in _OUT_OF_MEMORY else CrosswireError
        why = _FAILURES.get(status, "see CL/cl.h")
        raise error(f"the OpenCL driver of a sycl device failed with error {status}: {why}")


def query(ask: Callable[..., int], value: Value, *subject: object) -> Value:
    """Fill ``value`` through one of the ``clGet...Info`` functions."""
    target: Any = value
    check(ask(*subject, c_size_t(ctypes.sizeof(target)), byref(target), None))
    return value


def text(ask: Callable[..., int], *subject: object) -> str:
    """The same as `query`, for an answer that is a string."""
    size = c_size_t()
    check(ask(*subject, c_size_t(0), None, byref(size)))
    answer = query(ask, ctypes.create_string_buffer(size.value), *subject)
    return answer.value.decode(errors="replace")


class Object(c_void_p):
    """An OpenCL object, released with the last reference to it."""

    # The finaliser is a built-in, as Ctrl-C is lost where it lands in one written in Python.
    __slots__ = ("__del__",)

    def __init__(self, kind: str, address: int | None) -> None:
        super().__init__(address)
        self.__del__ = partial(getattr(quick(), f"clRelease{kind}"), c_void_p(address))


def create(kind: str, maker: str, *args: object) -> Object:
    """Call a function that returns a new object, and whose last parameter is the status."""
    function, status = getattr(waiting(), maker), c_int()
    function.restype = c_void_p
    address = function(*args, byref(status))
    check(status.value)
    return Object(kind, address)


class Stream:
    """An in-order OpenCL queue on the device and in the context of a SYCL queue."""

    def __init__(self, sycl: dpctl.SyclQueue, on_cpu: bool) -> None:
        api, this = quick(), c_void_p(sycl.addressof_ref())
        native = Object("CommandQueue", _sycl(_NATIVE_QUEUE, c_void_p)(this, byref(c_int())))
        self.context = query(api.clGetCommandQueueInfo, c_void_p(), native, QUEUE_CONTEXT)
        self.device = query(api.clGetCommandQueueInfo, c_void_p(), native, QUEUE_DEVICE)
        self.queue = self._queue(QUEUE_PROFILING)
        self.immediate = self._queue(QUEUE_IN_THIS_THREAD) if on_cpu else None
        """A queue whose kernels are over when they have been enqueued."""
        self.enqueue, self.flush = api.clEnqueueNDRangeKernel, api.clFlush
        most = query(api.clGetDeviceInfo, c_size_t(), self.device, DEVICE_PARAMETER_BYTES)
        self.parameter_bytes = most.value
        self.set_value = api.clSetKernelArg
        self.set_pointer = self._extension("clSetKernelArgMemPointerINTEL")

    def mark(self) -> Object:
        """An event that ends after the work so far."""
        event = c_void_p()
        check(quick().clEnqueueMarkerWithWaitList(self.queue, 0, None, byref(event)))
        check(quick().clFlush(self.queue))
        return Object("Event", event.value)

    def finish(self) -> None:
        """Wait. On the CPU device the calling thread takes a share of the work."""
        check(waiting().clFinish(self.queue))

    def _queue(self, properties: int) -> Object:
        place = (self.context, self.device)
        return create("CommandQueue", "clCreateCommandQueue", *place, c_uint64(properties))

    def _extension(self, name: str) -> Callable[..., int]:
        api = quick()
        platform = query(api.clGetDeviceInfo, c_void_p(), self.device, DEVICE_PLATFORM)
        api.clGetExtensionFunctionAddressForPlatform.restype = c_void_p
        address = api.clGetExtensionFunctionAddressForPlatform(platform, name.encode())
        return ctypes.PYFUNCTYPE(c_int)(address)


def has_ended(event: Object) -> bool:
    """Whether an event's work is over. Raises if it failed."""
    status = query(quick().clGetEventInfo, c_int(), event, EVENT_STATUS).value
    check(min(status, 0))
    return status == 0


def end_time(event: Object) -> float:
    """When an event that is over ended, in seconds on the device's clock."""
    return query(quick().clGetEventProfilingInfo, c_uint64(), event, EVENT_END).value / 1e9


@cache
def _libsycl() -> ctypes.CDLL:
    """The libsycl that dpctl is linked to."""
    return ctypes.CDLL(str(files(dpctl) / "libDPCTLSyclInterface.so"))


@cache
def _sycl(symbol: str, result: type) -> Callable[..., Any]:
    function = _libsycl()[symbol]
    function.restype = result
    return function
