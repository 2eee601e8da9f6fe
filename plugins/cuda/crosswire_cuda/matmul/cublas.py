"""Matrix products by cuBLAS. It is called directly, as CuPy's wrappers refuse to be recorded."""

from __future__ import annotations

import ctypes
import itertools
import operator
import threading
from collections.abc import Callable
from ctypes import c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from crosswire import gpu, lang
from crosswire.errors import OutOfMemoryError, PluginError
from crosswire.gpu.common.nests import Nest, nest
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Device, DType, Handle, Kernel, Spec, dtypes
from crosswire.plugin.gemm import Gemm
from crosswire.plugin.layout import Loops, ceil_div
from crosswire.plugin.spec import row_major
from crosswire_cuda.device.card import card, on, thread

TYPES = {
    dtypes.float32: 0,
    dtypes.float64: 1,
    dtypes.float16: 2,
    dtypes.complex64: 4,
    dtypes.complex128: 5,
    dtypes.bfloat16: 14,
}
"""The values of ``cudaDataType``."""
LONGEST = 2**31 - 1

_COMPUTE_32F = 68
_COMPUTE_64F = 70
_DEFAULT_ALGORITHM = -1
_NO_REDUCED_PRECISION_REDUCTION = 16
_ALLOC_FAILED = 3
_WORKSPACE_BYTES = 32 << 20  # What cuBLAS's manual recommends from Hopper on.
_ALIGNMENT = 16
_MOST_CALLS = 2  # A table of addresses costs one launch more than a call.
_GROUP = 256


class _Context:
    """A device's cuBLAS handle. Its workspace is its own, so that recorded calls allocate none."""

    def __init__(self, device: Device) -> None:
        self.device, self.lock, self.stream = device, threading.Lock(), -1
        self.library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        self.workspace = device.runtime.allocator(Spec(device, dtypes.uint8, (_WORKSPACE_BYTES,)))()
        self.handle = c_void_p()
        if self.library.cublasCreate_v2(ctypes.byref(self.handle)):
            # It allocates for itself, and cannot take the blocks that the pool has cached.
            card(device).pool.free_all_blocks()
            self.check(self.library.cublasCreate_v2(ctypes.byref(self.handle)))
        self.check(self.library.cublasSetMathMode(self.handle, _NO_REDUCED_PRECISION_REDUCTION))

    def use(self, stream: int) -> None:
        # Setting the stream forgets the workspace.
        self.check(self.library.cublasSetStream_v2(self.handle, c_void_p(stream)))
        workspace = c_void_p(self.workspace.ptr), c_size_t(_WORKSPACE_BYTES)
        self.check(self.library.cublasSetWorkspace_v2(self.handle, *workspace))
        self.stream = stream

    def check(self, status: int) -> None:
        if status == _ALLOC_FAILED:
            raise OutOfMemoryError(f"{self.device} has no room for cuBLAS: free some arrays")
        if status:
            raise PluginError(f"cuBLAS failed on {self.device} with status {status}")


_context = cache(_Context)


def run(device: Device, name: str, *arguments: Any) -> None:
    """Call any routine on the thread's stream."""
    context, stream = _context(device), thread.stream.ptr
    with context.lock:
        if stream != context.stream:
            context.use(stream)
        context.check(getattr(context.library, name)(context.handle, *arguments))


def addresses(bases: list[Value], table: Pointer, count: Value, batch: Nest) -> None:
    """List where each matrix of each operand starts, if no single stride describes the batch."""
    item = lang.group_id() * lang.group_size() + lang.local_id()
    if item < count:
        for k, base in enumerate(bases):
            table[k * count + item] = base.astype(dtypes.int64) + batch.offset(k, item)


def kernel(call: Call, gemm: Gemm) -> Kernel:
    """The product of operands that have a `Operand.storage`, and no negative batch stride."""
    device, size, (out,) = call.device, call.inputs[0].dtype.itemsize, call.outputs
    lengths, (a_steps, b_steps) = gemm.batch
    c_steps = row_major((*lengths, gemm.a.lines, gemm.b.lines))[:-2]
    longest = lengths.index(max(lengths))
    steps = a_steps[longest], b_steps[longest], c_steps[longest]
    if lengths[longest] == 1:
        strided = routine(call, gemm, "cublasGemmEx", (), ())
    else:
        strided = routine(call, gemm, "cublasGemmStridedBatchedEx", steps, (lengths[longest],))
    if len(lengths) == 1:
        run = on(device, lambda a, b, c: strided(a.ptr, b.ptr, c.ptr))
        return Kernel(run, "cuBLAS", capturable=True, library=True)

    step_bytes = np.array([a_steps, b_steps, c_steps]) * [[size], [size], [out.dtype.itemsize]]
    others = [range(1 if loop == longest else length) for loop, length in enumerate(lengths)]

    def in_turn(*handles: Handle) -> None:
        for index in itertools.product(*others):
            strided(*map(operator.add, [x.ptr for x in handles], (step_bytes @ index).tolist()))

    count = gemm.batch.size
    if count <= _MOST_CALLS * lengths[longest] or (step_bytes % _ALIGNMENT).any():
        return Kernel(on(device, in_turn), "cuBLAS in turn", capturable=True, library=True)

    bases = [gpu.Operand(k, dtypes.uint64, scalar=True) for k in range(3)]
    batch = nest(Loops(lengths, tuple(map(tuple, step_bytes.tolist()))), dtypes.int64)
    arguments = bases, gpu.Operand(3, dtypes.int64), count, batch
    fill = gpu.launch(
        device, addresses, ceil_div(count, _GROUP), _GROUP, *arguments, index=dtypes.int64
    )
    listed = routine(call, gemm, "cublasGemmBatchedEx", (), (count,))

    def by_table(a: Handle, b: Handle, c: Handle, table: Handle) -> None:
        # cuBLAS cannot see the addresses in a table, and takes them to be aligned.
        if (a.ptr | b.ptr | c.ptr) % _ALIGNMENT:
            return in_turn(a, b, c)
        fill(a.ptr, b.ptr, c.ptr, table)
        return listed(table.ptr, table.ptr + 8 * count, table.ptr + 16 * count)

    scratch = (Spec(device, dtypes.int64, (3, count)),)
    return Kernel(on(device, by_table), "cuBLAS", capturable=True, scratch=scratch, library=True)


def routine(
    call: Call,
    gemm: Gemm,
    name: str,
    steps: tuple[int, ...],
    count: tuple[int, ...],
    pitch: int = 0,
) -> Callable[[int, int, int], None]:
    """A routine with all but its three addresses filled in. ``pitch`` spaces the output's rows.

    cuBLAS is column-major, so it is asked for the transposed result: ``b.T @ a.T``.
    """
    device, given, out = call.device, call.inputs[0].dtype, call.outputs[0].dtype
    a_storage, b_storage = gemm.a.storage(gemm.k), gemm.b.storage(gemm.k)
    assert a_storage and b_storage
    one, zero = scalars(dtypes.widened(out))
    compute = _COMPUTE_64F if dtypes.real_of(out) == dtypes.float64 else _COMPUTE_32F
    # Whatever can be is converted now: at each call, that took a tenth of a small product's time.
    a_step, b_step, c_step = (map(c_int64.from_param, steps[i : i + 1]) for i in range(3))
    a_address, b_address, c_address = c_void_p(), c_void_p(), c_void_p()
    arguments = (
        *(int(b_storage[0]), int(not a_storage[0]), gemm.b.lines, gemm.a.lines, gemm.k),
        *(one, b_address, TYPES[given], b_storage[1], *b_step),
        *(a_address, TYPES[given], a_storage[1], *a_step),
        *(zero, c_address, TYPES[out], pitch or gemm.b.lines, *c_step),
        *(*count, compute, _DEFAULT_ALGORITHM),
    )

    def run(a: int, b: int, c: int) -> None:
        context, stream = _context(device), thread.stream.ptr
        with context.lock:
            if stream != context.stream:
                context.use(stream)
            a_address.value, b_address.value, c_address.value = a, b, c
            status = getattr(context.library, name)(context.handle, *arguments)
        if status:
            context.check(status)

    return run


@cache
def scalars(dtype: DType) -> tuple[Any, ...]:
    """Pointers to one and to zero."""
    buffers = (ctypes.create_string_buffer(dtype.type(value).tobytes()) for value in (1, 0))
    return tuple(map(ctypes.byref, buffers))
