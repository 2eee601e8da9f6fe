"""Builds OpenCL C, and keeps the driver's binaries on disk: a build takes 40 ms, a load 1 ms."""

import re
from collections import defaultdict
from contextlib import suppress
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
from functools import cache, lru_cache, partial
from typing import NamedTuple, TypeAlias

from crosswire.errors import CrosswireError, PluginError
from crosswire.kernels import cgen
from crosswire.kernels.text import as_macros, read
from crosswire.plugin import Device, Unsupported, dtypes
from crosswire.plugin import cache as disk
from crosswire_sycl.device import opencl
from crosswire_sycl.device.card import card

Defines: TypeAlias = dict[str, str | int]
_Pairs: TypeAlias = tuple[tuple[str, str | int], ...]

PROGRAMS_KEPT = 1024
"""A loaded program takes about half a MiB."""
source = partial(read, "crosswire_sycl")
_INSTANCE = re.compile(r"\b[A-Z]{2,}\(([iufc]\d+)[^)]*\)")


class _Code(NamedTuple):
    source: str
    contract: bool
    defines: _Pairs

    def pragma(self) -> str:
        return f"#pragma OPENCL FP_CONTRACT {'ON' if self.contract else 'OFF'}\n"

    def text(self) -> str:
        """What follows the dialect and the prelude."""
        return f"{self.pragma()}{as_macros(self.defines)}#line 1\n{self.source}"


class Function:
    """A built kernel of one device. Its launchers share one kernel object, which takes 7 µs."""

    def __init__(self, device: Device, code: _Code, program: opencl.Object, name: str) -> None:
        self.device, self.text = device, code.text
        self.kernel = opencl.create("Kernel", "clCreateKernel", program, name.encode())
        self.constants: object = None
        """Those that the kernel object now holds."""
        self.pointers: dict[int, object] = defaultdict(lambda: None)
        """The same for each array: the `Region.pointer` itself, as an address may be used again."""


def refusal(device: Device) -> Unsupported | None:
    """The answer of every hook that would build a kernel, on a device that cannot run one."""
    obstacle = card(device).obstacle
    return Unsupported(obstacle) if obstacle else None


def function(
    device: Device, code: str, name: str, /, *, contract: bool = True, **defines: str | int
) -> Function:
    """The ``KERNEL`` called ``name``, built after ``dialect.cl`` and the core's prelude.

    ``defines`` become macros. ``contract=False`` keeps ``a * b + c`` from becoming one rounding.
    The kernels of one ``code`` are built together, once.
    """
    return _function(device, name, code, contract, tuple(defines.items()))


@lru_cache(maxsize=PROGRAMS_KEPT)
def _function(device: Device, name: str, source: str, contract: bool, defines: _Pairs) -> Function:
    code = _Code(source, contract, defines)
    return Function(device, code, _program(device, code), name)


@lru_cache(maxsize=PROGRAMS_KEPT)
def _program(device: Device, code: _Code) -> opencl.Object:
    own = code.text()
    text = f"{code.pragma()}{source('common/dialect.cl')}\n{_prelude(own)}\n{own}"
    return _build(device, text, _options(device))


def _build(device: Device, text: str, options: bytes) -> opencl.Object:
    stream, info = card(device).stream, device.info
    key = ("sycl", info.name, info.uuid, info.driver, info.sub_group_size, options, text)
    if binary := disk.load(key):
        # The driver refuses a binary that was made for another processor.
        with suppress(CrosswireError):
            return _built(stream, _from_binary(stream, binary), options)
    strings = (stream.context, 1, byref(c_char_p(text.encode())), None)
    program = opencl.create("Program", "clCreateProgramWithSource", *strings)
    disk.store(key, binary := _binary(_built(stream, program, options)))
    # One built from source holds 2 MiB of the compiler's state for as long as it lives.
    return _built(stream, _from_binary(stream, binary), options)


def _prelude(code: str) -> str:
    """Without the functions of types that ``code`` never names, which take 5 ms of a build."""
    named = f"f32 {code} {'f64' * ('c128' in code)}"
    return _INSTANCE.sub(lambda match: match[0] * (match[1] in named), cgen.PRELUDE)


@cache
def _options(device: Device) -> bytes:
    on, ask = card(device), opencl.quick().clGetDeviceInfo
    abilities = opencl.query(ask, c_uint64(), on.stream.device, opencl.DEVICE_FLOAT_CONFIG).value
    options = b"-w -cl-std=CL3.0"
    if dtypes.float64 in device.info.dtypes:
        options += b" -DHAS_F64"
    if device.info.kind == "cpu":
        options += b" -DON_CPU"
    if on.queue.sycl_device.is_gpu and on.largest_array > 2**32:
        # Without it, the compiler may reach an array by 32-bit offsets.
        options += b" -cl-intel-greater-than-4GB-buffer-required"
    if abilities & opencl.EXACT_DIVIDE_AND_SQRT:
        options += b" -cl-fp32-correctly-rounded-divide-sqrt"
    return options


def _built(stream: opencl.Stream, program: opencl.Object, options: bytes) -> opencl.Object:
    api = opencl.waiting()
    if api.clBuildProgram(program, 1, byref(stream.device), options, None, None):
        subject, size = (program, stream.device, opencl.BUILD_LOG), c_size_t()
        opencl.check(api.clGetProgramBuildInfo(*subject, c_size_t(0), None, byref(size)))
        log = opencl.query(api.clGetProgramBuildInfo, create_string_buffer(size.value), *subject)
        raise PluginError(f"an OpenCL kernel did not build:\n{log.value.decode(errors='replace')}")
    return program


def _from_binary(stream: opencl.Stream, binary: bytes) -> opencl.Object:
    image = (byref(stream.device), byref(c_size_t(len(binary))), byref(c_char_p(binary)))
    return opencl.create("Program", "clCreateProgramWithBinary", stream.context, 1, *image, None)


def _binary(program: opencl.Object) -> bytes:
    """A program has a slot for each device of its context, and was built for one of them."""
    ask = opencl.waiting().clGetProgramInfo
    count = opencl.query(ask, c_uint(), program, opencl.PROGRAM_DEVICE_COUNT).value
    sizes = opencl.query(ask, (c_size_t * count)(), program, opencl.BINARY_SIZES)
    buffers = [create_string_buffer(size) for size in sizes]
    opencl.query(ask, (c_void_p * count)(*map(addressof, buffers)), program, opencl.BINARIES)
    return max((buffer.raw for buffer in buffers), key=len)
