"""Launches a kernel with as little work as can be: only its operands are set at each call."""

from collections.abc import Callable, Sequence
from ctypes import c_size_t
from typing import NamedTuple, TypeAlias

import numpy as np

from crosswire.plugin import Handle, HostArray, Spec, dtypes
from crosswire_sycl import opencl
from crosswire_sycl.card import MOST_PENDING, card
from crosswire_sycl.compile import Function

Extent: TypeAlias = int | tuple[int, ...]


class Local(NamedTuple):
    """A constant that arrives as a ``local`` pointer to this many bytes."""

    nbytes: int


Constant: TypeAlias = int | np.generic | HostArray | Local


def launcher(
    function: Function,
    grid: Extent,
    group: Extent,
    operands: int | Sequence[Spec],
    *constants: Constant,
) -> Callable[..., None]:
    """What enqueues ``grid`` work-groups of ``group`` items each, with dimension 0 first.

    The kernel's parameters are the operands, and then the constants. ``operands`` counts the
    handles that the result is called with, or gives their specs. A handle arrives as a pointer,
    and a scalar as its `cgen.ctype`. Of the constants, an ``int`` arrives as ``i64``, a NumPy
    scalar as itself, and a NumPy array as a struct of those elements.
    """
    on, api = card(function.device), opencl.quick()
    kernel = opencl.create("Kernel", "clCreateKernel", function.program, function.name.encode())
    count = operands if isinstance(operands, int) else len(operands)
    for position, constant in enumerate(constants, count):
        _set(kernel, position, constant)
    specs = () if isinstance(operands, int) else operands
    scalars = {i: dtypes.widened(spec.dtype).type for i, spec in enumerate(specs) if spec.scalar}
    arrays = [position for position in range(count) if position not in scalars]
    groups, sizes = ((e,) if isinstance(e, int) else e for e in (grid, group))
    sized = c_size_t * len(sizes)
    items = sized(*[a * b for a, b in zip(groups, sizes, strict=True)])
    shape = (len(sizes), None, items, sized(*sizes), 0, None, None)
    queue, set_pointer, enqueue = on.stream.queue, on.stream.set_pointer, api.clEnqueueNDRangeKernel
    lock, flushes = on.lock, function.device.info.kind != "cpu"

    def run(*handles: Handle) -> None:
        with lock:
            for i in arrays:
                if status := set_pointer(kernel, i, handles[i].block.pointer):
                    opencl.check(status)
            if scalars:
                for i, scalar in scalars.items():
                    _set(kernel, i, scalar(handles[i]))
            if on.recording is not None:
                on.recording.append((opencl.create("Kernel", "clCloneKernel", kernel), *shape))
                return
            if on.library_busy or on.pending >= MOST_PENDING:
                on.make_room()
            on.pending += 1
            if status := enqueue(queue, kernel, *shape):
                opencl.check(status)
            if flushes:
                api.clFlush(queue)

    return run


def _set(kernel: opencl.Object, position: int, value: Constant) -> None:
    if isinstance(value, Local):
        size, data = value.nbytes, None
    else:
        data = (np.int64(value) if isinstance(value, int) else value).tobytes()
        size = len(data)
    opencl.check(opencl.quick().clSetKernelArg(kernel, position, c_size_t(size), data))
