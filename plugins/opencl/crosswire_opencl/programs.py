"""Builds OpenCL C for one device, and checks that the device can run what was built."""

import ctypes
from contextlib import suppress
from ctypes import byref, c_char_p, c_size_t, c_void_p

import pyopencl as cl

from crosswire.errors import PluginError, UnsupportedError
from crosswire.gpu import Source, dialects
from crosswire.plugin import Device, dtypes
from crosswire_opencl import api, devices
from crosswire_opencl.queues import Function, Queue


class Compiler:
    """It follows ``device.info``, so a device can be described as having less than it has."""

    def __init__(self, device: Device, native: cl.Device) -> None:
        self._device, self._native, self._maker = device, native, devices.maker(native)
        self._fresh: dict[Source, api.Object] = {}
        extensions, sub_group = native.extensions, device.info.sub_group_size
        if not device.holds(dtypes.float64):
            extensions = extensions.replace("cl_khr_fp64", "")
        self.dialect = dialects.opencl(
            extensions, sub_group, devices.capability(native), offsets=True
        )
        # No option allows fast math, or flushes denormal numbers to zero.
        self.options = ["-w"]
        if native.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self.options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        is_intels_gpu = self._maker == "intel" and native.type & cl.device_type.GPU
        if is_intels_gpu and native.max_mem_alloc_size > 2**32:
            # Without it, the compiler may reach an array by 32-bit offsets.
            self.options.append("-cl-intel-greater-than-4GB-buffer-required")
        if self._maker == "amd" and sub_group > 1:  # OpenCL C 1.2 lacks Khronos's sub-groups.
            self.options.append("-cl-std=CL2.0")

    def compile(self, queue: Queue, source: Source) -> bytes:
        """The binary, which is empty if the driver gives none."""
        nbytes = source.buffers * self._native.address_bits // 8 + source.number_bytes
        if nbytes > self._native.max_parameter_size:
            raise UnsupportedError(
                f"the kernel {source.name} has {nbytes} bytes of arguments, and {self._device} "
                f"allows {self._native.max_parameter_size}"
            )
        self._fresh[source] = program = self._from_text(queue, source)
        ask = api.waiting.clGetProgramInfo
        sizes = api.numbers(api.query(ask, program.handle, cl.program_info.BINARY_SIZES), "N")
        binary = ctypes.create_string_buffer(sum(sizes))
        place, name = c_void_p(ctypes.addressof(binary)), cl.program_info.BINARIES
        size = c_size_t(ctypes.sizeof(place))
        return (
            b"" if not binary or ask(program.handle, name, size, byref(place), None) else binary.raw
        )

    def load(self, queue: Queue, binary: bytes, source: Source) -> Function:
        program = self._fresh.pop(source, None)
        if program is None and binary:
            # A driver may be replaced by one of the same version, which refuses its binaries.
            with suppress(PluginError):
                given = byref(c_size_t(len(binary))), byref(c_char_p(binary)), None
                target = 1, byref(api.pointer(self._native))
                program = self._built(queue, source, "WithBinary", *target, *given)
        function = Function(queue, program or self._from_text(queue, source), source)
        self._check(function, source)
        return function

    def _from_text(self, queue: Queue, source: Source) -> api.Object:
        text = c_char_p(source.text.encode())
        return self._built(queue, source, "WithSource", 1, byref(text), None)

    def _built(self, queue: Queue, source: Source, how: str, *args: object) -> api.Object:
        program = api.Object(self._device, "Program", how, api.pointer(queue.context), *args)
        options = " ".join(self.options).encode()
        if status := api.waiting.clBuildProgram(program.handle, 0, None, options, None, None):
            subject = program.handle, api.pointer(self._native), cl.program_build_info.LOG
            log = api.query(api.quick.clGetProgramBuildInfo, *subject).rstrip(b"\0\n")
            error = api.failure(status, self._device, f"build the kernel {source.name}")
            raise type(error)(f"{error}\n{log.decode(errors='replace')}")
        return program

    def _check(self, function: Function, source: Source) -> None:
        def fact(name: int, code: str, default: int) -> int:
            subject = function.kernel.handle, api.pointer(self._native), name
            answer = api.query(api.quick.clGetKernelWorkGroupInfo, *subject)
            return next(iter(api.numbers(answer, code)), default)

        names, size, lanes = cl.kernel_work_group_info, source.group_size, self.dialect.sub_group
        # NVIDIA's compiler fits the registers to the size that the kernel's attribute asks for.
        if self._maker != "nvidia" and (most := fact(names.WORK_GROUP_SIZE, "N", size)) < size:
            problem = f"work-groups of {size}, and as built it can have {most}"
        elif (shared := fact(names.LOCAL_MEM_SIZE, "Q", 0)) > self._native.local_mem_size:
            problem = f"{shared} bytes of shared memory, which the device lacks"
        elif (
            self._maker == "amd"
            and lanes > 1
            and fact(names.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, "N", lanes) != lanes
        ):
            problem = f"wavefronts of {lanes}, and was built for another size"
        else:
            return
        raise UnsupportedError(f"on {self._device}, the kernel {source.name} needs {problem}")
