"""A product as a list of launches, which a backend has only to compile and enqueue."""

from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.text import as_macros, read
from crosswire.plugin import dtypes
from crosswire.plugin.backend import HostArray
from crosswire.plugin.call import Handle
from crosswire.plugin.device import Device
from crosswire.plugin.dtypes import DType
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.spec import Spec

PACK_BYTES = 16
"""The widest access of one work-item."""


class Stage(NamedTuple):
    """One launch of ``groups`` work-groups of ``group`` items.

    ``code`` follows the backend's dialect and `cgen.PRELUDE`. The backend defines ``PACKS_ALIGNED``
    as 1 if every operand starts on a multiple of `PACK_BYTES`, else as 0.
    """

    name: str
    code: str
    groups: int
    group: int
    operands: tuple[int, ...]
    """Positions among the call's inputs, outputs and scratch. They are passed as pointers."""
    constants: tuple[int | np.int32 | HostArray, ...]
    """Passed after the operands. An ``int`` arrives as ``i64``, and an array as a struct."""
    follows: bool = False
    """It starts with ``FOLLOW``, so it may be launched early if that waits for the work before."""
    local_bytes: int = 0
    """Local memory sized at the launch: dynamic shared memory, or a last parameter in OpenCL."""


class Recipe(NamedTuple):
    """The stages of one call, in order, and their workspace."""

    name: str
    stages: tuple[Stage, ...]
    scratch: tuple[Spec, ...] = ()
    packed: bool = True
    """``PACKS_ALIGNED`` makes a difference to its kernels."""

    def runner(self, launcher: Callable[[Stage], Callable[..., None]]) -> Callable[..., None]:
        """The ``run`` of a `Kernel`, given what makes the function that enqueues a stage."""
        if len(self.stages) == 1 and self.stages[0].operands[0] == 0:
            return launcher(self.stages[0])
        launches = [(launcher(stage), itemgetter(*stage.operands)) for stage in self.stages]

        def run(*handles: Handle) -> None:
            for enqueue, operands in launches:
                enqueue(*operands(handles))

        return run


def group_size(device: Device) -> int:
    """The work-items in each group: a power of two."""
    return min(256, 1 << device.info.work_group_size.bit_length() - 1)


def accumulator(dtype: DType) -> DType:
    """The dtype in which products of ``dtype`` add up. Unsigned integers wrap without harm."""
    if dtype.kind in "iu":
        return dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
    return dtypes.widened(dtype)


def pack_length(dtype: DType, *multiples: int) -> int:
    """The most elements in one access, where its place and the lengths are ``multiples`` of it."""
    bits = PACK_BYTES // dtype.itemsize
    for multiple in multiples:
        bits |= multiple
    return bits & -bits


def file(name: str) -> str:
    """A kernel file of this package."""
    return read("crosswire.kernels.products", name)


@cache
def code(kernel: str, a: DType, b: DType, out: DType, /, **macros: int | str) -> str:
    """The whole text of a kernel that multiplies ``a`` by ``b`` and gives ``out``."""
    total = accumulator(out)
    defined: dict[str, int | str] = {
        "IS_COMPLEX": out.kind == "c",
        "REAL": cgen.ctype(dtypes.real_of(total)),
        "A": cgen.storage(a),
        "B": cgen.storage(b),
        "OUT": cgen.storage(out),
        "FROM_A(x)": _widened(a, total),
        "FROM_B(x)": _widened(b, total),
        "FROM_OUT(x)": _widened(out, total),
        "TO_OUT(x)": "(x)" if out.kind == "c" else cgen.store(out, f"({cgen.ctype(out)})(x)"),
        **macros,
    }
    return as_macros(defined.items()) + file("sums.h") + kernel


def _widened(dtype: DType, total: DType) -> str:
    if dtype.kind == "c":
        return "number((x).re, (x).im)"
    value = f"(REAL)({cgen.load(dtype, 'x')})"
    return f"number({value}, 0)" if total.kind == "c" else value


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal pieces of at most ``most`` that cover ``count``."""
    return ceil_div(count, ceil_div(count, most))
