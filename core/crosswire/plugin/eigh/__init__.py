"""Hermitian eigensolvers for GPUs, in the C that CUDA C++ and OpenCL C share, and their launches.

The smallest matrices get a thread each (``jacobi.h``). Others get a work-group each, in three
kernels: ``reduce.h`` makes them tridiagonal, ``divide.h`` solves that, and ``reflect.h`` turns the
vectors back. Those three take the size as an argument.

A dialect defines, beside what the core's prelude needs: ``KERNEL``, ``GLOBAL``, ``IN_LOCAL`` (what
a pointer points into), ``LOCAL_ID``, ``GROUP_ID``, ``GROUP_SIZE``, ``WIDE`` (a kernel must fit the
largest group), ``SYNCHRONIZE()`` (a barrier for local and global memory), ``local_bytes`` (with
``LOCAL_BYTES_PARAMETER``, if it is a last parameter), ``quick_reciprocal`` and ``quick_quotient``
(good to two roundings), and ``group_sum`` and ``group_max`` (barriers, given room for 32 values).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from operator import itemgetter
from typing import Any

import numpy as np

from crosswire.plugin import Answer, Call, Convert, Handle, Kernel, Spec, dtypes
from crosswire.plugin.layout import ceil_div

JACOBI_UP_TO = {"f": 8, "d": 7, "F": 6, "D": 5}
"""By dtype: past this size, a matrix and its vectors no longer fit a thread's registers."""
JACOBI_THREADS = 64
SCRATCH_BYTES = 512 << 20
"""A batch that would need more is solved in parts, each of which still fills the device."""
RESIDENT_DIVIDE_BYTES = 64 << 10
REFLECT_THREADS = 256
ENTRIES_PER_THREAD = 32
MOST_THREADS = {"f": 1024, "d": 512}


@dataclass(frozen=True)
class Launch:
    """One kernel's run over the operands at ``positions`` among input, outputs and scratch."""

    name: str
    defines: Mapping[str, int]
    groups: int
    threads: int
    local_bytes: int
    positions: tuple[int, ...]
    constants: tuple[Any, ...]

    @property
    def source(self) -> str:
        return _text("numbers.h") + _text(f"{self.name.removeprefix('eigh_')}.h")


def extents(call: Call) -> tuple[int, int]:
    """How many matrices a call has, and their size."""
    (x,) = call.inputs
    return x.size // x.shape[-1] ** 2, x.shape[-1]


def wants_vectors(call: Call) -> bool:
    """Whether the call is ``eigh``, not ``eigvalsh``."""
    return len(call.outputs) == 2


def conversion(call: Call) -> Convert | None:
    """The request for a contiguous input in 32 or 64 bits, unless it is one."""
    (x,) = call.inputs
    dense = x.dense(dtypes.widened(x.dtype))
    return None if dense is x else Convert(dense)


def type_defines(call: Call) -> dict[str, int]:
    """The macros that say a call's dtype, and whether it has vectors."""
    return {
        "DOUBLE": call.outputs[0].dtype == dtypes.float64,
        "PAIRS": call.inputs[0].dtype.kind == "c",
        "VECTORS": wants_vectors(call),
    }


def fits_group(call: Call) -> bool:
    """Whether a work-group has a thread, and the local memory, for each row."""
    info, (_, n) = call.device.info, extents(call)
    threads = _round_up(n, 32)
    return threads <= info.work_group_size and threads * _slot_bytes(call) <= info.local_memory


def group_kernel(call: Call, launcher: Callable[[Launch], Callable[..., None]]) -> Answer:
    """The kernel for a call that `fits_group`. ``launcher`` builds what enqueues one launch."""
    if extents(call)[1] <= JACOBI_UP_TO[call.inputs[0].dtype.char]:
        return Kernel(launcher(_jacobi(call)), "jacobi", capturable=True)
    launches, scratch = _pipeline(call)
    steps = [(launcher(launch), itemgetter(*launch.positions)) for launch in launches]

    def run(*handles: Handle) -> None:
        for enqueue, pick in steps:
            enqueue(*pick(handles))

    return Kernel(run, "divide and conquer", capturable=True, scratch=scratch)


def _jacobi(call: Call) -> Launch:
    batch, n = extents(call)
    staged = (n * n | 1) * call.inputs[0].dtype.itemsize + n * call.outputs[0].dtype.itemsize
    return Launch(
        "eigh_jacobi",
        type_defines(call) | {"N": n},
        ceil_div(batch, JACOBI_THREADS),
        JACOBI_THREADS,
        JACOBI_THREADS * staged,
        tuple(range(1 + len(call.outputs))),
        (batch,),
    )


def _pipeline(call: Call) -> tuple[list[Launch], tuple[Spec, ...]]:
    (batch, n), info, types = extents(call), call.device.info, type_defines(call)
    number, real, vectors = call.inputs[0].dtype, call.outputs[0].dtype, wants_vectors(call)
    rows = 32 if n > 256 and number.itemsize < 16 else 16
    padded, square = _round_up(n, rows), n * (n | 1)
    least = _round_up(n, 32)
    most = min(info.work_group_size, 1024 if least > 512 else MOST_THREADS[real.char])
    threads = min(most, max(least, _round_up(n * n // ENTRIES_PER_THREAD, least)))
    types["MOST_THREADS"] = most

    reduce_bytes = (4 * n + threads) * number.itemsize + 64 * real.itemsize
    reduce_resident = reduce_bytes + square * number.itemsize <= info.local_memory
    reduce_bytes += reduce_resident * square * number.itemsize

    matrices = 3 if vectors else 1
    divide_bytes, work_bytes = n * _slot_bytes(call), matrices * square * real.itemsize
    divide_resident = divide_bytes + work_bytes <= min(RESIDENT_DIVIDE_BYTES, info.local_memory)
    divide_bytes += divide_resident * work_bytes
    bases_size = n * n * (vectors if divide_resident else matrices)

    parts = padded // rows
    strips = ceil_div(n, REFLECT_THREADS // parts)
    width = ceil_div(n, strips)

    sizes = [(number, (n + 1) * padded), (real, 2 * n), (real, bases_size)]
    each = sum(dtype.itemsize * size for dtype, size in sizes)
    at_once = min(batch, max(1, SCRATCH_BYTES // (each * info.compute_units)) * info.compute_units)
    reflectors, bands, bases = range(2 + vectors, 5 + vectors)

    launches = []
    for first in range(0, batch, at_once):
        count = min(at_once, batch - first)
        launches += [
            Launch(
                "eigh_reduce",
                types | {"RESIDENT": reduce_resident},
                count,
                threads,
                reduce_bytes,
                (0, reflectors, bands),
                (first, *np.int32([n, padded])),
            ),
            Launch(
                "eigh_divide",
                types | {"RESIDENT": divide_resident, "PAIRS": False},
                count,
                threads if vectors else least,
                divide_bytes,
                (bands, bases, 1),
                (first, *np.int32([n, bases_size])),
            ),
            Launch(
                "eigh_reflect",
                types | {"ROWS": rows},
                count * strips,
                parts * width,
                2 * parts * width * number.itemsize,
                (reflectors, bands, bases, 2),
                (first, *np.int32([n, padded, bases_size, width])),
            ),
        ][: 2 + vectors]
    return launches, tuple(Spec(call.device, t, (max(1, at_once * size),)) for t, size in sizes)


def _slot_bytes(call: Call) -> int:
    """The size of a ``Slot`` in ``divide.h``."""
    return _round_up(11 * call.outputs[0].dtype.itemsize + 7 * 4, 2 * call.outputs[0].dtype.itemsize)


def _round_up(n: int, step: int) -> int:
    return ceil_div(n, step) * step


@cache
def _text(name: str) -> str:
    return files(__name__).joinpath(name).read_text()
