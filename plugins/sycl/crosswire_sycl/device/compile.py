"""Builds OpenCL C for a device. The core keeps the binaries: a build takes 40 ms, a load 1 ms."""

from collections import defaultdict
from ctypes import (
    addressof,
    byref,
    c_char_p,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
    create_string_buffer,
)
from functools import cache

from crosswire.errors import CrosswireError, PluginError, UnsupportedError
from crosswire.gpu import Dialect, Source, dialects
from crosswire.plugin import Device, dtypes
from crosswire_sycl.device import opencl
from crosswire_sycl.device.card import card

POINTER_BYTES = 8


class Function:
    """A built kernel of one device. Its launchers share one kernel object, which takes 7 µs."""

    def __init__(self, device: Device, source: Source, program: opencl.Object) -> None:
        self.device, self.source = device, source
        self.kernel = opencl.create("Kernel", "clCreateKernel", program, source.name.encode())
        self.constants: object = None
        """Those that the kernel object now holds."""
        self.pointers: dict[int, object] = defaultdict(lambda: None)
        """The same for each array: the `Region.pointer` itself, as an address may be used again."""


@cache
def dialect(device: Device) -> Dialect:
    """It follows ``device.info``, so a device can be described as having no float64."""
    subject = card(device).stream.device, opencl.DEVICE_EXTENSIONS
    extensions = opencl.text(opencl.quick().clGetDeviceInfo, *subject)
    if not device.holds(dtypes.float64):
        extensions = extensions.replace("cl_khr_fp64", "")
    return dialects.opencl(extensions, opencl.LANES)


def options(device: Device) -> bytes:
    """None of them allows fast math, or flushes denormal numbers to zero."""
    on, ask = card(device), opencl.quick().clGetDeviceInfo
    abilities = opencl.query(ask, c_uint64(), on.stream.device, opencl.DEVICE_FLOAT_CONFIG).value
    # The CPU device's own kernels use generic pointers and C11's atomics. The shared ones need 1.2.
    chosen = b"-w -cl-std=CL3.0" if device.info.kind == "cpu" else b"-w"
    if on.queue.sycl_device.is_gpu and on.largest_array > 2**32:
        # Without it, the compiler may reach an array by 32-bit offsets.
        chosen += b" -cl-intel-greater-than-4GB-buffer-required"
    if abilities & opencl.EXACT_DIVIDE_AND_SQRT:
        chosen += b" -cl-fp32-correctly-rounded-divide-sqrt"
    return chosen


def build(device: Device, source: Source) -> bytes:
    """The binary. A program that was built from text holds 2 MiB of the compiler's state."""
    nbytes = source.buffers * POINTER_BYTES + source.number_bytes
    if nbytes > (most := card(device).stream.parameter_bytes):
        raise UnsupportedError(
            f"the kernel {source.name} has {nbytes} bytes of arguments, and {device} allows {most}"
        )
    program, ask = _from_text(device, source), opencl.waiting().clGetProgramInfo
    # A program has a slot for each device of its context, and was built for one of them.
    count = opencl.query(ask, c_uint(), program, opencl.PROGRAM_DEVICE_COUNT).value
    sizes = opencl.query(ask, (c_size_t * count)(), program, opencl.BINARY_SIZES)
    buffers = [create_string_buffer(size) for size in sizes]
    opencl.query(ask, (c_void_p * count)(*map(addressof, buffers)), program, opencl.BINARIES)
    return max((buffer.raw for buffer in buffers), key=len)


def load(device: Device, binary: bytes, source: Source) -> Function:
    """Raises `UnsupportedError` if the kernel, as it was built, needs smaller work-groups."""
    native = card(device).stream.device
    try:
        image = byref(native), byref(c_size_t(len(binary))), byref(c_char_p(binary)), None
        program = _built(device, source, "clCreateProgramWithBinary", *image)
    except CrosswireError:  # The driver refuses a binary that was made for another processor.
        program = _from_text(device, source)
    function, ask = Function(device, source, program), opencl.quick().clGetKernelWorkGroupInfo
    most = opencl.query(ask, c_size_t(), function.kernel, native, opencl.KERNEL_GROUP_SIZE).value
    if most < source.group_size:
        raise UnsupportedError(
            f"on {device}, the kernel {source.name} needs work-groups of {source.group_size}, "
            f"and as built it can have {most}"
        )
    return function


def _from_text(device: Device, source: Source) -> opencl.Object:
    strings = byref(c_char_p(source.text.encode())), None
    return _built(device, source, "clCreateProgramWithSource", *strings)


def _built(device: Device, source: Source, maker: str, *args: object) -> opencl.Object:
    stream, api = card(device).stream, opencl.waiting()
    program = opencl.create("Program", maker, stream.context, 1, *args)
    if api.clBuildProgram(program, 1, byref(stream.device), options(device), None, None):
        log = opencl.text(api.clGetProgramBuildInfo, program, stream.device, opencl.BUILD_LOG)
        raise PluginError(f"{device} could not build the kernel {source.name}:\n{log}")
    return program
