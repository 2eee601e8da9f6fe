"""Launches a kernel with as little work as can be: one ``pack_into`` and one driver call."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import attrgetter, call
from typing import Any, TypeAlias

import numpy as np
from cupy.cuda import driver, runtime

from crosswire.plugin import Device, Handle, HostArray, Spec, dtypes
from crosswire_cuda.card import card, on, thread
from crosswire_cuda.compile import Function

Extent: TypeAlias = int | tuple[int, ...]
Constant: TypeAlias = int | np.generic | HostArray

MOST_ARGUMENT_BYTES = 4096
MOST_BLOCKS = 2**31 - 1
"""Along x. Along y and z a grid has at most 65,535."""

_ADDRESS = attrgetter("ptr")
_BUFFER, _BUFFER_SIZE, _END = 1, 2, 0
_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}


class _Arguments(threading.local):
    """A thread's buffer: the size of the arguments, then their bytes. A launch copies it."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(8 + MOST_ARGUMENT_BYTES)
        start = ctypes.addressof(self._buffer)
        self._extra = (ctypes.c_uint64 * 5)(_BUFFER, start + 8, _BUFFER_SIZE, start, _END)
        self.ready: tuple[Any, int] | None = None

    def start(self) -> tuple[Any, int]:
        # The driver's own calls, unlike the runtime's, do not give a new thread a context.
        runtime.setDevice(runtime.getDevice())
        self.ready = memoryview(self._buffer), ctypes.addressof(self._extra)
        return self.ready


_arguments = _Arguments()


def launcher(
    function: Function,
    grid: Extent,
    block: Extent,
    operands: int | Sequence[Spec],
    *constants: Constant,
    shared: int = 0,
) -> Callable[..., None]:
    """What enqueues a kernel whose parameters are the operands, and then the constants.

    ``operands`` counts the handles that the result is called with, or gives their specs. A handle
    arrives as a pointer, and a scalar as its `cgen.ctype`. Of the constants, an ``int`` arrives as
    ``i64``, a NumPy scalar as itself, and a NumPy array as a ``List<T, N>``. ``shared`` is the
    bytes of dynamic shared memory.
    """
    if isinstance(operands, int):
        scalars: tuple[dtypes.DType | None, ...] = (None,) * operands
    else:
        scalars = tuple([spec.dtype if spec.scalar else None for spec in operands])
    layout, offset, getters = _layout(scalars)
    tail = b""
    for constant in constants:
        value = np.int64(constant) if isinstance(constant, int) else constant
        tail += bytes(-(offset + len(tail)) % value.itemsize) + value.tobytes()
    size, pack = offset + len(tail), struct.Struct(f"=Q{layout}{len(tail)}s").pack_into
    gx, gy, gz = _three(grid)
    bx, by, bz = _three(block)
    launch, address = driver.launchKernel, 0

    def run(*handles: Handle) -> None:
        nonlocal address
        buffer, extra = _arguments.ready or _arguments.start()
        address = address or function.load(shared)
        values = map(call, getters, handles) if getters else map(_ADDRESS, handles)
        pack(buffer, 0, size, *values, tail)
        launch(address, gx, gy, gz, bx, by, bz, shared, thread.stream.ptr, 0, extra)

    return on(function.device, run)


def zeroer(spec: Spec) -> Callable[..., None]:
    """What enqueues the zeroing of its last argument, a contiguous array."""
    nbytes = spec.nbytes

    def run(*handles: Handle) -> None:
        runtime.memsetAsync(handles[-1].ptr, 0, nbytes, thread.stream.ptr)

    return on(spec.device, run)


def in_turn(launches: Sequence[Callable[..., None]]) -> Callable[..., None]:
    """What makes several launches with the same handles."""

    def run(*handles: Handle) -> None:
        for launch in launches:
            launch(*handles)

    return run if len(launches) > 1 else launches[0]


def reporting(device: Device, launch: Callable[..., None]) -> Callable[..., None]:
    """A launch whose last operand is where it leaves an index out of range (``indices.cuh``)."""
    return lambda *handles: launch(*handles, card(device).bad_index)


@lru_cache(maxsize=1024)
def _layout(
    scalars: tuple[dtypes.DType | None, ...],
) -> tuple[str, int, list[Callable[[Any], Any]]]:
    """The operands' `struct` format, their size, and what gives each value if any is a scalar."""
    layout, offset = "", 0
    getters: list[Callable[[Any], Any]] = []
    getter: Callable[[Any], Any]
    for dtype in scalars:
        if dtype is None:
            code, getter = "Q", _ADDRESS
        elif dtype.kind == "c":
            code, getter = f"{dtype.itemsize}s", dtype.type.tobytes
        elif dtypes.kind(dtype) == "f":
            code, getter = dtypes.widened(dtype).char, float
        else:
            signed = _INTEGER_CODES[dtype.itemsize]
            code, getter = signed if dtype.kind == "i" else signed.upper(), int
        size = struct.calcsize(f"={code}")
        layout += f"{-offset % size}x{code}"
        offset += -offset % size + size
        getters.append(getter)
    return layout, offset, getters if any(dtype is not None for dtype in scalars) else []


def _three(extent: Extent) -> tuple[int, ...]:
    return (extent, 1, 1) if isinstance(extent, int) else (*extent, 1, 1)[:3]
