"""The functions of OpenCL's C interface that the plugin calls itself, in PyOpenCL's own loader.

PyOpenCL has no query for a UUID. Its programs and kernels keep caches of their own on disk, warn
of every build log, and take 6 µs to set an argument that is a struct. So it serves for devices,
contexts, queues, buffers, copies and events, and this module for the rest.
"""

import ctypes
import os
import struct
import sys
import weakref
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

import pyopencl as cl

from crosswire.errors import CrosswireError, OutOfMemoryError, PluginError

# Names are looked up in a library's dependencies too, except on Windows.
_LOADER = "OpenCL" if sys.platform == "win32" else sys.modules[cl.Device.__module__].__file__
waiting = ctypes.CDLL(_LOADER)
"""The interface, with the GIL released in each call."""
quick = ctypes.PyDLL(_LOADER)
"""The interface, for calls that are over before another thread could use the GIL."""

OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_HINTS: dict[int, str] = {
    cl.status_code.OUT_OF_RESOURCES: "its memory is full, or it was reset during a long kernel",
    cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST: "an earlier kernel failed",
    **dict.fromkeys(OUT_OF_MEMORY, "delete arrays, or set a lower cap in CROSSWIRE_MEMORY"),
}


def failure(status: int, who: object, attempt: str) -> CrosswireError:
    """The error for a status that is not success."""
    kind = OutOfMemoryError if status in OUT_OF_MEMORY else PluginError
    name = cl.status_code.to_string(status, "error %d")  # type: ignore[operator]
    hint = f" ({_HINTS[status]})" if status in _HINTS else ""
    return kind(f"{who} could not {attempt}: its driver answered {name}{hint}")


def pointer(thing: Any) -> c_void_p:
    """The C handle of one of PyOpenCL's objects. It does not keep that alive."""
    return c_void_p(thing.int_ptr)


def query(ask: Callable[..., int], *subject: object) -> bytes:
    """The answer of a ``clGet...Info`` function, or nothing if the driver has none."""
    size = c_size_t()
    if ask(*subject, c_size_t(0), None, byref(size)):
        return b""
    answer = ctypes.create_string_buffer(size.value)
    return b"" if ask(*subject, size, answer, None) else answer.raw


def numbers(answer: bytes, code: str) -> list[int]:
    """An answer as C values of one `struct` code."""
    return [number for (number,) in struct.iter_unpack(code, answer)]


def device_info(device: cl.Device, name: int) -> bytes:
    return query(quick.clGetDeviceInfo, pointer(device), name)


class Object:
    """A program or a kernel, which is released with the last reference to it."""

    def __init__(self, who: object, kind: str, how: str, *args: object) -> None:
        create, status = getattr(waiting, f"clCreate{kind}{how}"), c_int()
        create.restype = c_void_p
        self.handle = c_void_p(create(*args, byref(status)))
        if status.value:
            raise failure(status.value, who, f"create a {kind.lower()}")
        weakref.finalize(self, _release, kind, self.handle, os.getpid()).atexit = False


def _release(kind: str, handle: c_void_p, process: int) -> None:
    if process == os.getpid():  # A forked child must not call the driver.
        getattr(quick, f"clRelease{kind}")(handle)
