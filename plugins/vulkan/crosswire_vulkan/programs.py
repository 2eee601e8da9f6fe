"""Builds pipelines for one device. A binary is the SPIR-V, and then the driver's cache of it."""

import ctypes
import struct
from ctypes import byref, c_size_t
from functools import partial

from crosswire.errors import UnsupportedError
from crosswire.gpu import Source
from crosswire_vulkan import api, devices, probes
from crosswire_vulkan.queues import Function, Queue
from crosswire_vulkan.spirv import Spirv, arguments, assemble, writer

WALKING_WORK = 64
"""A work-item that loops over a barrier counts as so many, when submissions are kept short."""

_FULL_SUB_GROUPS = 2
_LENGTH = struct.Struct("Q")


class Compiler:
    """It follows ``device.info``, so a device can be described as having less than it has."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._device = queue, queue.device
        self._fresh: dict[Source, Function] = {}
        self.language = Spirv(probes.abilities(queue, partial(self.load, b"")))

    def compile(self, source: Source) -> bytes:
        code = assemble(source.text)
        self._fresh[source], cached = self._built(source, code, b"")
        return _LENGTH.pack(len(code)) + code + cached

    def load(self, binary: bytes, source: Source) -> Function:
        if function := self._fresh.pop(source, None):
            return function
        if not binary:
            return self._built(source, assemble(source.text), b"")[0]
        end = _LENGTH.size + _LENGTH.unpack_from(binary)[0]
        return self._built(source, binary[_LENGTH.size : end], binary[end:])[0]

    def _built(self, source: Source, code: bytes, cached: bytes) -> tuple[Function, bytes]:
        """The function and, unless one was given, the cache that would build it again."""
        vk, queue, device = api.waiting, self._queue, self._device
        if (nbytes := arguments.size(source.buffers, source.number_bytes)) > arguments.MOST_SPILLED:
            raise UnsupportedError(
                f"the kernel {source.name} has {nbytes} bytes of arguments, and {device} allows "
                f"{arguments.MOST_SPILLED}"
            )
        words, data = map(ctypes.create_string_buffer, (code, cached))
        module = api.create(device, queue.handle, "ShaderModule", codeSize=len(code), pCode=words)
        given = {"initialDataSize": len(cached), "pInitialData": data}
        cache, pipeline = api.create(device, queue.handle, "PipelineCache", **given), api.Handle()
        try:
            info = api.new(
                "ComputePipelineCreateInfo", stage=self._stage(source, module), layout=queue.layout
            )
            status = vk.vkCreateComputePipelines(
                queue.handle, cache, 1, byref(info), None, byref(pipeline)
            )
            api.check(status, device, f"build the kernel {source.name}")
            work = source.group_size * (WALKING_WORK if writer.WALKS in source.text else 1)
            return Function(queue, pipeline, work, arguments.packer(source)), cached or self._saved(
                cache
            )
        finally:
            vk.vkDestroyPipelineCache(queue.handle, cache, None)
            vk.vkDestroyShaderModule(queue.handle, module, None)

    def _stage(self, source: Source, module: api.Handle) -> object:
        lanes, sizes = self._device.info.sub_group_size, []
        if lanes > 1 and devices.chooses_sub_group(self._queue.facts):
            name = "PipelineShaderStageRequiredSubgroupSizeCreateInfo"
            sizes.append(api.new(name, requiredSubgroupSize=lanes))
        return api.new(
            *("PipelineShaderStageCreateInfo", *sizes),
            flags=_FULL_SUB_GROUPS * (lanes > 1 and source.group_size % lanes == 0),
            stage=api.COMPUTE_STAGE,
            module=module,
            pName=ctypes.create_string_buffer(b"main"),
        )

    def _saved(self, cache: api.Handle) -> bytes:
        ask, size = api.waiting.vkGetPipelineCacheData, c_size_t()
        ask(self._queue.handle, cache, byref(size), None)
        data = ctypes.create_string_buffer(size.value)
        return b"" if ask(self._queue.handle, cache, byref(size), data) else data.raw[: size.value]
