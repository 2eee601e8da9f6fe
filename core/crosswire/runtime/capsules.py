"""Reads and amends the tensor in a DLPack capsule.

A capsule is never marked as used. Whoever keeps it keeps its memory, which its own destructor
gives back.
"""

import ctypes
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any, NamedTuple

from crosswire.plugin import DType, Shape, dtypes

VERSION = (1, 0)
HOST = (1, 0)
"""The type and number of the device whose memory is NumPy's."""
READ_ONLY, IS_COPIED = 1, 2

_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}
_DTYPES = {(_CODES[dtype.kind], 8 * dtype.itemsize, 1): dtype for dtype in dtypes.ALL}
_VERSIONED = b"dltensor_versioned"

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context_and_deleter", ctypes.c_void_p * 2),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


class Contents(NamedTuple):
    """An array in someone else's memory. Strides count elements."""

    address: int
    dtype: DType
    shape: Shape
    strides: Shape | None
    writable: bool


def _opened(capsule: Any) -> tuple[_Tensor, _Versioned | None]:
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_pointer_of(capsule, name)), None
    if name != _VERSIONED:
        raise BufferError(f"a capsule named {name!r} holds no unused DLPack tensor")
    head = _Versioned.from_address(_pointer_of(capsule, name))
    if head.version[0] != VERSION[0]:
        raise BufferError(f"DLPack {head.version[0]} is not supported, only DLPack {VERSION[0]}")
    return head.tensor, head


def _strides(tensor: _Tensor) -> Shape | None:
    """Some producers divide a negative stride in bytes as if it were unsigned."""
    if not tensor.strides:
        return None
    size = tensor.bits // 8
    return tuple([c_int64(stride * size).value // size for stride in tensor.strides[: tensor.ndim]])


def read(capsule: Any) -> Contents:
    """What a capsule holds. One from before DLPack 1 cannot allow writing, so it does not."""
    tensor, head = _opened(capsule)
    kind = tensor.code, tensor.bits, tensor.lanes
    if kind not in _DTYPES:
        raise BufferError(f"no dtype has DLPack's type code, bits and lanes {kind}")
    return Contents(
        tensor.data + tensor.byte_offset,
        _DTYPES[kind],
        tuple(tensor.shape[: tensor.ndim]),
        _strides(tensor),
        head is not None and not head.flags & READ_ONLY,
    )


def amend(capsule: Any, dtype: DType, flags: int) -> None:
    """Give a new capsule's tensor another dtype of the same size, and flags if it has room."""
    tensor, head = _opened(capsule)
    tensor.code = _CODES[dtype.kind]
    for axis, stride in enumerate(_strides(tensor) or ()):
        tensor.strides[axis] = stride
    if head is not None:
        head.flags |= flags
