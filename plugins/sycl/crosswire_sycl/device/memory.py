"""Handles: places in unified shared memory. Of any handle, ``handle.block`` is a `Region`."""

import mmap
import sys
from ctypes import CDLL, c_size_t, c_void_p
from functools import partial
from types import SimpleNamespace
from typing import Any

import dpctl
import numpy as np
from dpctl.memory import MemoryUSMDevice, MemoryUSMShared, USMAllocationError, as_usm_memory

from crosswire.plugin import DType, Handle, HostArray, Spec, dtypes

ALIGNMENT = 128
HUGE_PAGES_FROM = 4 << 20
"""Bytes. A smaller block need not hold a whole page of 2 MiB."""

arrivals = [0]
"""How many allocations have come into use. A new one may have the address of one that was freed."""


class Region:
    """An allocation of dpctl's, from ``offset`` bytes on."""

    __slots__ = ("__weakref__", "address", "memory", "offset", "pointer")

    def __init__(self, memory: Any, offset: int = 0) -> None:
        self.memory, self.offset = memory, offset
        self.address: int = memory._pointer + offset
        self.pointer = c_void_p(self.address)

    @property
    def host_visible(self) -> bool:
        return not isinstance(self.memory, MemoryUSMDevice)


class View:
    """A handle to memory that ``owner`` keeps from being freed or lent again."""

    __slots__ = ("block", "owner")

    def __init__(self, block: Region, owner: object = None) -> None:
        self.block, self.owner = block, owner


class Adopted:
    """A handle to memory from outside the pool. It retires to a list that the next wait empties."""

    # The finaliser is a built-in method, as Ctrl-C is lost where it lands in one written in Python.
    __slots__ = ("__del__", "block")

    def __init__(self, block: Region, retired: list[Region]) -> None:
        self.block, self.__del__ = block, partial(retired.append, block)
        arrivals[0] += 1


def allocate(queue: dpctl.SyclQueue, nbytes: int, shared: bool) -> Region:
    """New memory of the queue's device, or `MemoryError`. The host can reach it if ``shared``."""
    # The pool rounds sizes up, which must not cost an array that the driver would take.
    nbytes = min(nbytes, queue.sycl_device.max_mem_alloc_size)
    usm = MemoryUSMShared if shared else MemoryUSMDevice
    try:
        region = Region(usm(nbytes, alignment=ALIGNMENT, queue=queue))
    except USMAllocationError as error:
        raise MemoryError(str(error)) from None
    arrivals[0] += 1
    if shared and nbytes >= HUGE_PAGES_FROM and sys.platform == "linux":
        # As NumPy does for its own arrays. Where Linux refuses, the pages are as they were.
        start = region.address // mmap.PAGESIZE * mmap.PAGESIZE
        CDLL(None).madvise(c_void_p(start), c_size_t(nbytes), mmap.MADV_HUGEPAGE)
    return region


def stored(dtype: DType) -> DType:
    """The dtype that dpnp sees in memory, as it has no bfloat16."""
    return dtypes.uint16 if dtype == dtypes.bfloat16 else dtype


class _Exposed:
    """What NumPy keeps as the base of a view, so that the view keeps the handle."""

    def __init__(self, handle: Handle, spec: Spec) -> None:
        self.handle = handle
        self.__array_interface__ = {
            "version": 3,
            "data": (handle.block.address, False),
            "typestr": stored(spec.dtype).str,
            "shape": spec.shape,
            "strides": None if spec.contiguous else _in_bytes(spec),
        }


def host_view(handle: Handle, spec: Spec) -> HostArray:
    """Host-visible memory as a NumPy array."""
    return np.asarray(_Exposed(handle, spec)).view(spec.dtype)


def device_bytes(handle: Handle, spec: Spec) -> Any:
    """The bytes of a contiguous array, as a memory object of dpctl's."""
    block = handle.block
    interface = block.memory.__sycl_usm_array_interface__
    interface |= {"shape": (spec.nbytes,), "offset": block.offset}
    return as_usm_memory(SimpleNamespace(__sycl_usm_array_interface__=interface))


def _in_bytes(spec: Spec) -> tuple[int, ...]:
    return tuple([stride * spec.dtype.itemsize for stride in spec.strides])
