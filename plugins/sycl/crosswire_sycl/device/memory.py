"""Handles: places in unified shared memory. Of any handle, ``handle.block`` is a `Region`."""

from ctypes import c_void_p
from types import SimpleNamespace
from typing import Any

import numpy as np
from dpctl.memory import MemoryUSMDevice, as_usm_memory

from crosswire.plugin import DType, Handle, HostArray, Spec, dtypes


class Region:
    """An allocation of dpctl's, from ``offset`` bytes on."""

    __slots__ = ("__weakref__", "memory", "offset", "pointer")

    def __init__(self, memory: Any, offset: int = 0) -> None:
        self.memory, self.offset = memory, offset
        self.pointer = c_void_p(memory._pointer + offset)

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

    __slots__ = ("_retired", "block")

    def __init__(self, block: Region, retired: list[Region]) -> None:
        self.block, self._retired = block, retired

    def __del__(self) -> None:
        self._retired.append(self.block)


def stored(dtype: DType) -> DType:
    """The dtype that dpnp sees in memory, as it has no bfloat16."""
    return dtypes.uint16 if dtype == dtypes.bfloat16 else dtype


class _Exposed:
    """What NumPy keeps as the base of a view, so that the view keeps the handle."""

    def __init__(self, handle: Handle, spec: Spec) -> None:
        self.handle = handle
        self.__array_interface__ = {
            "version": 3,
            "data": (handle.block.pointer.value, False),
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
