"""Launches a kernel with as little work as can be: one ``pack_into`` and one driver call."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
from cupy.cuda import runtime

from crosswire.errors import UnsupportedError
from crosswire.gpu import Source
from crosswire.kernels.launches import Extent, Run, by_value, three
from crosswire.plugin import DType, Handle, HostArray, Shape, Spec, dtypes
from crosswire_cuda.device.card import thread
from crosswire_cuda.device.compile import Function
from crosswire_cuda.device.contexts import check, current, driver, on

Constant: TypeAlias = int | np.generic | HostArray

MOST_ARGUMENT_BYTES = 4096

# A thread's buffer holds a CUlaunchConfig (sizes, stream, attributes), then the size of the
# arguments, then their bytes. The driver copies it all.
_SIZES, _ATTRIBUTES = struct.Struct("=7I4x"), struct.Struct("=QI4xQ")
_HEAD = f"={_SIZES.size}sQ{_ATTRIBUTES.size}s"
_BUFFER, _BUFFER_SIZE, _END = 1, 2, 0
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_EARLY_START = (ctypes.c_uint32 * 18)(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, 1)
_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}

# Written out for each list of operands, as a loop over them would add a fifth to a launch.
_BINDER = """
def bind(function, shared, pack, sizes, nbytes, tail):
    handle, launch, attributes = function.handle, None, None

    def run({names}):
        nonlocal launch, attributes
        buffer, config, extra = scratch.ready or scratch.start()
        if attributes is None:
            launch, attributes = load(function, shared, nbytes)
        pack(buffer, 0, sizes, thread.stream.ptr, attributes, {values}tail)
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


def launcher(
    function: Function,
    grid: Extent,
    block: Extent,
    operands: int | Sequence[Spec],
    *constants: Constant,
    shared: int = 0,
) -> Run:
    """What enqueues a kernel whose parameters are the operands, and then the constants.

    ``operands`` counts the handles that the result is called with, or gives their specs. A handle
    arrives as a pointer, and a scalar as its `cgen.ctype`. Of the constants, an ``int`` arrives as
    ``i64``, a NumPy scalar as itself, and a NumPy array as a ``List<T, N>``. ``shared`` is the
    bytes of dynamic shared memory.
    """
    bind, layout, offset = _binder(by_value(operands))
    tail = b""
    for constant in constants:
        value = np.int64(constant) if isinstance(constant, int) else constant
        if gap := -(offset + len(tail)) % value.itemsize:
            tail += bytes(gap)
        # A scalar's ``tobytes`` takes four times as long as its buffer.
        tail = b"".join((tail, value.tobytes() if value.ndim else value))  # type: ignore[arg-type]
    nbytes = offset + len(tail)
    if nbytes > MOST_ARGUMENT_BYTES:
        raise UnsupportedError(f"{function.name} has over {MOST_ARGUMENT_BYTES} bytes of arguments")
    pack = _packer(layout, len(tail))
    sizes = _SIZES.pack(*three(grid), *three(block), shared)
    return on(function.device, bind(function, shared, pack, sizes, nbytes, tail))


def of_source(
    function: Function, source: Source, grid: Shape
) -> Callable[[Sequence[Handle], bytes], None]:
    """`GpuBackend.launcher`: the parameters are pointers, and then one struct."""
    nbytes, shared = 8 * source.buffers + source.number_bytes, source.dynamic_shared_bytes
    if nbytes > MOST_ARGUMENT_BYTES:
        raise UnsupportedError(f"{function.name} has over {MOST_ARGUMENT_BYTES} bytes of arguments")
    pack = _packer("Q" * source.buffers, source.number_bytes)
    sizes = _SIZES.pack(*grid, source.group_size, 1, 1, shared)
    bind = _source_binder(source.buffers)
    return on(function.device, bind(function, shared, pack, sizes, nbytes, None))


@cache
def _source_binder(buffers: int) -> Callable[..., Run]:
    return _written("handles, tail", "".join(f"handles[{k}].ptr, " for k in range(buffers)))


def zeroer(spec: Spec) -> Run:
    """What enqueues the zeroing of its last argument, a contiguous array."""
    nbytes = spec.nbytes

    def run(*handles: Handle) -> None:
        runtime.memsetAsync(handles[-1].ptr, 0, nbytes, thread.stream.ptr)

    return on(spec.device, run)


@lru_cache(maxsize=1024)
def _binder(scalars: tuple[DType | None, ...]) -> tuple[Callable[..., Run], str, int]:
    """The ``bind`` for these operands (None is a handle), their `struct` format and its size."""
    layout, offset, values = "", 0, ""
    for k, dtype in enumerate(scalars):
        code, value = ("Q", ".ptr") if dtype is None else _scalar_format(dtype)
        size = struct.calcsize(f"={code}")
        layout += f"{-offset % size}x{code}"
        offset += -offset % size + size
        values += f"a{k}{value}, "
    return _written(", ".join(f"a{k}" for k in range(len(scalars))), values), layout, offset


def _written(names: str, values: str) -> Callable[..., Run]:
    scope: dict[str, Any] = {"scratch": _scratch, "thread": thread, "load": _load, "check": check}
    exec(_BINDER.format(names=names, values=values), scope)
    return scope["bind"]


@lru_cache(maxsize=1024)
def _packer(layout: str, tail_bytes: int) -> Callable[..., None]:
    return struct.Struct(f"{_HEAD}{layout}{tail_bytes}s").pack_into


def _load(function: Function, shared: int, nbytes: int) -> tuple[Any, bytes]:
    """What a first launch needs of the driver, which a hook must not touch."""
    function.load(shared)
    attributes = _ATTRIBUTES.pack(ctypes.addressof(_EARLY_START), function.starts_early, nbytes)
    return driver().cuLaunchKernelEx, attributes


def _scalar_format(dtype: DType) -> tuple[str, str]:
    """The `struct` code of a scalar, and what to call on it first."""
    if dtype.kind == "c":
        return f"{dtype.itemsize}s", ".tobytes()"
    if dtype.kind in "iu":
        code = _INTEGER_CODES[dtype.itemsize]
        return code if dtype.kind == "i" else code.upper(), ""
    return dtypes.widened(dtype).char, ""
