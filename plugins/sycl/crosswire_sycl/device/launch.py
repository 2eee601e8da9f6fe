"""Launches a kernel with as little work as can be: only its operands are set at each call."""

from collections.abc import Callable, Sequence
from ctypes import c_size_t
from functools import lru_cache
from operator import mul
from struct import Struct
from typing import NamedTuple, TypeAlias

import numpy as np

from crosswire.plugin import Call, Device, Handle, HostArray, Spec, dtypes
from crosswire_sycl.device import opencl
from crosswire_sycl.device.card import card
from crosswire_sycl.device.compile import Function

BRIEF_OPERATIONS, BRIEF_BYTES = 1 << 19, 2 << 20
"""About 50 µs of work on a CPU, where waking another thread takes 5 to 15."""

_SIZES = [Struct(f"{count}N") for count in range(4)]
_WORD = Struct("q")
_size = lru_cache(c_size_t)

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
    brief: bool = False,
) -> Callable[..., None]:
    """What enqueues ``grid`` work-groups of ``group`` items each, with dimension 0 first.

    The kernel's parameters are the operands, and then the constants. ``operands`` counts the
    handles that the result is called with, or gives their specs. A handle arrives as a pointer,
    and a scalar as its `cgen.ctype`. Of the constants, an ``int`` arrives as ``i64``, a NumPy
    scalar as itself, and a NumPy array as a struct of those elements.

    A ``brief`` kernel runs in the calling thread, on a CPU that has nothing else to do.
    """
    on, kernel = card(function.device), function.kernel
    count = operands if isinstance(operands, int) else len(operands)
    fixed = list(map(_argument, constants))
    specs = () if isinstance(operands, int) else operands
    scalars = {i: dtypes.widened(spec.dtype).type for i, spec in enumerate(specs) if spec.scalar}
    arrays = [i for i in range(count) if i not in scalars] if scalars else range(count)
    groups = (grid,) if isinstance(grid, int) else grid
    sizes = (group,) if isinstance(group, int) else group
    pack = _SIZES[len(sizes)].pack
    shape = (len(sizes), None, pack(*map(mul, groups, sizes)), pack(*sizes), 0, None, None)
    launches = ((kernel, *shape),)

    def run(*handles: Handle) -> None:
        with on.lock:
            stream = on.stream
            if function.constants is not fixed:
                function.constants = None  # In case of an interruption.
                for i, (size, data) in enumerate(fixed, count):
                    if status := stream.set_value(kernel, i, size, data):
                        opencl.check(status)
                function.constants = fixed
            for i in arrays:
                if status := stream.set_pointer(kernel, i, handles[i].block.pointer):
                    opencl.check(status)
            if scalars:
                for i, scalar in scalars.items():
                    opencl.check(stream.set_value(kernel, i, *_argument(scalar(handles[i]))))
            on.submit(launches, brief)

    return run


def is_brief(call: Call) -> bool:
    """Whether a call's kernels are over so soon that handing them to other threads would show."""
    return call.operations <= BRIEF_OPERATIONS and call.nbytes <= BRIEF_BYTES


def reporting(device: Device, launch: Callable[..., None]) -> Callable[..., None]:
    """``launch``, with the place for an index out of range as its last operand."""
    bad_index = card(device).bad_index
    return lambda *handles: launch(*handles, bad_index)


def in_turn(launches: Sequence[Callable[..., None]]) -> Callable[..., None]:
    """What enqueues several kernels that take the same operands."""

    def run(*handles: Handle) -> None:
        for launch in launches:
            launch(*handles)

    return launches[0] if len(launches) == 1 else run


def _argument(value: Constant) -> tuple[c_size_t, bytes | None]:
    if isinstance(value, Local):
        return _size(value.nbytes), None
    data = _WORD.pack(value) if isinstance(value, int) else value.tobytes()
    return _size(len(data)), data
