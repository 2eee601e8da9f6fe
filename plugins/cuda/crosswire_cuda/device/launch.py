"""Launches a kernel with as little work as can be: one ``pack_into`` and one driver call."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from cupy.cuda import runtime

from crosswire.errors import UnsupportedError
from crosswire.gpu import Source
from crosswire.kernels.launches import Run
from crosswire.plugin import Handle, Shape
from crosswire_cuda.device.card import thread
from crosswire_cuda.device.compile import Function
from crosswire_cuda.device.contexts import check, current, driver, on

MOST_ARGUMENT_BYTES = 4096

# A thread's buffer holds a CUlaunchConfig (sizes, stream, attributes), then the size of the
# arguments, then their bytes. The driver copies it all.
_SIZES, _ATTRIBUTES = struct.Struct("=7I4x"), struct.Struct("=QI4xQ")
_HEAD = f"={_SIZES.size}sQ{_ATTRIBUTES.size}s"
_BUFFER, _BUFFER_SIZE, _END = 1, 2, 0
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_EARLY_START = (ctypes.c_uint32 * 18)(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, 1)

# Written out for each number of buffers, as a loop over them would add a fifth to a launch.
_BINDER = """
def bind(function, shared, pack, sizes, nbytes):
    handle, launch, attributes = function.handle, None, None

    def run(handles, numbers):
        nonlocal launch, attributes
        buffer, config, extra = scratch.ready or scratch.start()
        if attributes is None:
            launch, attributes = load(function, shared, nbytes)
        pack(buffer, 0, sizes, thread.stream.ptr, attributes, {pointers}numbers)
        if status := launch(config, handle, None, extra):
            check(status)

    return run
"""


class _Scratch(threading.local):
    ready: tuple[Any, ...] | None = None

    def start(self) -> tuple[Any, ...]:
        # The driver's own calls, unlike the runtime's, do not give a new thread a context.
        if not current():
            runtime.setDevice(runtime.getDevice())
        head = struct.calcsize(_HEAD)
        buffer = (ctypes.c_uint64 * ((head + MOST_ARGUMENT_BYTES) // 8))()
        arguments = ctypes.addressof(buffer) + head
        extra = (ctypes.c_uint64 * 5)(_BUFFER, arguments, _BUFFER_SIZE, arguments - 8, _END)
        self.ready = memoryview(buffer), ctypes.byref(buffer), ctypes.byref(extra)
        return self.ready


_scratch = _Scratch()


def of_source(
    function: Function, source: Source, grid: Shape
) -> Callable[[Sequence[Handle], bytes], None]:
    """`GpuBackend.launcher`: the parameters are pointers, and then one struct."""
    nbytes, shared = 8 * source.buffers + source.number_bytes, source.dynamic_shared_bytes
    if nbytes > MOST_ARGUMENT_BYTES:
        raise UnsupportedError(f"{function.name} has over {MOST_ARGUMENT_BYTES} bytes of arguments")
    pack = _packer(source.buffers, source.number_bytes)
    sizes = _SIZES.pack(*grid, source.group_size, 1, 1, shared)
    bind = _binder(source.buffers)
    return on(function.device, bind(function, shared, pack, sizes, nbytes))


def of_struct(function: Function, source: Source, grid: Shape) -> Callable[[bytes], None]:
    """For a kernel whose one parameter is a struct, which the driver puts where it is aligned.

    The device must be the current one.
    """
    shared, pack = source.dynamic_shared_bytes, struct.Struct(_HEAD).pack_into
    sizes, loaded = _SIZES.pack(*grid, source.group_size, 1, 1, shared), None

    def run(parameter: bytes) -> None:
        nonlocal loaded
        buffer, config, _ = _scratch.ready or _scratch.start()
        launch, attributes = loaded = loaded or _load(function, shared, 0)
        pack(buffer, 0, sizes, thread.stream.ptr, attributes)
        parameters = ctypes.byref(ctypes.c_char_p(parameter))
        if status := launch(config, function.handle, parameters, None):
            check(status)

    return run


@cache
def _binder(buffers: int) -> Callable[..., Run]:
    scope: dict[str, Any] = {"scratch": _scratch, "thread": thread, "load": _load, "check": check}
    exec(_BINDER.format(pointers="".join(f"handles[{k}].ptr, " for k in range(buffers))), scope)
    return scope["bind"]


@lru_cache(maxsize=1024)
def _packer(buffers: int, number_bytes: int) -> Callable[..., None]:
    return struct.Struct(f"{_HEAD}{buffers}Q{number_bytes}s").pack_into


def _load(function: Function, shared: int, nbytes: int) -> tuple[Any, bytes]:
    """What a first launch needs of the driver, which a hook must not touch."""
    function.load(shared)
    attributes = _ATTRIBUTES.pack(ctypes.addressof(_EARLY_START), function.starts_early, nbytes)
    return driver().cuLaunchKernelEx, attributes
