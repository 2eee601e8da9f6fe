"""Launches a kernel with as little work as can be: a call sets only the arguments that changed."""

from collections.abc import Callable, Sequence
from ctypes import c_size_t
from dataclasses import replace
from functools import lru_cache
from operator import mul
from struct import Struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from crosswire.kernels.launches import Extent, Run
from crosswire.plugin import Call, Device, DType, Handle, HostArray, Kernel, Shape, Spec, dtypes
from crosswire_sycl.device import opencl
from crosswire_sycl.device.card import Prepared, card
from crosswire_sycl.device.compile import Function

BRIEF_OPERATIONS = 1 << 19
"""About 50 µs of work on a CPU, where waking another thread takes 5 to 15."""
BRIEF_BYTES = 2 << 20
"""As long, in loads and stores."""

_SIZES = [Struct(f"{count}N") for count in range(4)]
_WORD = Struct("q")
_size = lru_cache(c_size_t)

_Scalar: TypeAlias = tuple[int, c_size_t, Callable[[Any], Any]]


Constant: TypeAlias = int | np.generic | HostArray


class Recorded(NamedTuple):
    """A launch that a replay will make, by itself or as a link of a chain."""

    function: Function
    groups: Shape
    group: Shape
    arguments: Sequence[Any]
    """A `Region` for each array, and the scalars and constants."""
    prepared: Prepared
    brief: bool = False
    structs: tuple[str, ...] | None = None


def launcher(
    function: Function,
    grid: Extent,
    group: Extent,
    operands: int | Sequence[Spec],
    *constants: Constant,
    brief: bool = False,
    structs: tuple[str, ...] | None = None,
) -> Run:
    """What enqueues ``grid`` work-groups of ``group`` items each, with dimension 0 first.

    The kernel's parameters are the operands, and then the constants. ``operands`` counts the
    handles that the result is called with, or gives their specs. A handle arrives as a pointer,
    and a scalar as its `cgen.ctype`. Of the constants, an ``int`` arrives as ``i64``, a NumPy
    scalar as itself, and a NumPy array as a struct of those elements.

    A ``brief`` kernel runs in the calling thread, on a CPU that has nothing else to do.

    With ``structs``, the type names of the constants that are arrays, a CPU's replay may make the
    launch a link of a chain, where it runs as scalar code. The source must have this one kernel,
    with no barrier, local memory or sub-group.
    """
    on, kernel, held = card(function.device), function.kernel, function.pointers
    set_pointer, set_value = on.stream.set_pointer, on.stream.set_value
    if isinstance(operands, int):
        arrays, scalars = _passing((None,) * operands)
    else:
        arrays, scalars = _passing(tuple([x.dtype if x.scalar else None for x in operands]))
    fixed = list(map(_argument, constants))
    groups = (grid,) if isinstance(grid, int) else grid
    sizes = (group,) if isinstance(group, int) else group
    ranges = _ranges(groups, sizes)
    launches = ((kernel, *ranges),)

    # Setting an argument takes a tenth of a small call, so those that the kernel holds are left.
    # The note of what it holds is cleared first, in case of an interruption.
    def run(*handles: Handle) -> None:
        with on.lock:
            if function.constants is not fixed:
                function.constants = None
                for i, (size, data) in enumerate(fixed, len(arrays) + len(scalars)):
                    if status := set_value(kernel, i, size, data):
                        opencl.check(status)
                function.constants = fixed
            for i in arrays:
                pointer = handles[i].block.pointer
                if held[i] is not pointer:
                    held[i] = None
                    if status := set_pointer(kernel, i, pointer):
                        opencl.check(status)
                    held[i] = pointer
            for i, size, widened in scalars:
                if status := set_value(kernel, i, size, bytes(widened(handles[i]).data)):
                    opencl.check(status)
            if on.recording is None:
                on.submit(launches, brief)
            else:
                on.recording.append(recorded(handles))

    def recorded(handles: Sequence[Handle]) -> Recorded:
        given = {i: handles[i].block for i in arrays}
        given |= {i: widened(handles[i]) for i, _, widened in scalars}
        arguments = [*(given[i] for i in sorted(given)), *constants]
        prepared = opencl.create("Kernel", "clCloneKernel", kernel), *ranges
        return Recorded(function, groups, sizes, arguments, prepared, brief, structs)

    return run


def of_source(function: Function, groups: Shape) -> Callable[[Sequence[Handle], bytes], None]:
    """The same for a kernel of the kernel language, which takes its buffers and then one struct."""
    if not all(groups):
        return lambda handles, numbers: None
    on, kernel, held = card(function.device), function.kernel, function.pointers
    set_pointer, set_value = on.stream.set_pointer, on.stream.set_value
    sizes, number_bytes = (function.source.group_size, 1, 1), _size(function.source.number_bytes)
    ranges = _ranges(groups, sizes)
    launches = ((kernel, *ranges),)

    def enqueue(handles: Sequence[Handle], numbers: bytes) -> None:
        with on.lock:
            for i, handle in enumerate(handles):
                if held[i] is not (pointer := handle.block.pointer):
                    held[i] = None
                    if status := set_pointer(kernel, i, pointer):
                        opencl.check(status)
                    held[i] = pointer
            if function.constants != numbers:
                function.constants = None
                if status := set_value(kernel, len(handles), number_bytes, numbers):
                    opencl.check(status)
                function.constants = numbers
            if on.recording is None:
                on.submit(launches, on.brief)
            else:
                blocks = [handle.block for handle in handles]
                prepared = opencl.create("Kernel", "clCloneKernel", kernel), *ranges
                on.recording.append(Recorded(function, groups, sizes, blocks, prepared, on.brief))

    return enqueue


def is_brief(call: Call) -> bool:
    """Whether a call's kernels are over so soon that handing them to other threads would show."""
    return call.operations <= BRIEF_OPERATIONS and call.nbytes <= BRIEF_BYTES


def briefly(device: Device, shared: Kernel) -> Kernel:
    """A shared kernel whose launches are ``brief``, as in `launcher`."""
    on, launches = card(device), shared.run

    def run(*handles: Handle) -> None:
        with on.lock:
            try:
                on.brief = True
                launches(*handles)
            finally:
                on.brief = False

    return replace(shared, run=run, resize=None)


@lru_cache(maxsize=1024)
def _passing(operands: tuple[DType | None, ...]) -> tuple[Sequence[int], Sequence[_Scalar]]:
    """The positions of the arrays, which are None here, and how each scalar is passed."""
    arrays = [i for i, dtype in enumerate(operands) if dtype is None]
    wide = {i: dtypes.widened(dtype) for i, dtype in enumerate(operands) if dtype is not None}
    return arrays, [(i, _size(dtype.itemsize), dtype.type) for i, dtype in wide.items()]


def _ranges(groups: Shape, sizes: Shape) -> tuple[object, ...]:
    """The arguments of ``clEnqueueNDRangeKernel`` that follow the kernel. There are no events."""
    pack = _SIZES[len(sizes)].pack
    return len(sizes), None, pack(*map(mul, groups, sizes)), pack(*sizes), 0, None, None


def _argument(value: Constant) -> tuple[c_size_t, bytes]:
    data = _WORD.pack(value) if isinstance(value, int) else value.tobytes()
    return _size(len(data)), data
