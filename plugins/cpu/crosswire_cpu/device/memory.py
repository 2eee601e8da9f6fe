"""Where a NumPy array's memory lies."""

import ctypes
from typing import Any

import numpy as np

from crosswire.plugin import HostArray
from crosswire.plugin.abilities import Block
from crosswire.plugin.host_blocks import Owner

POOLED_FROM = 128 << 10
"""Bytes. From here on, glibc's allocator gives memory back to the system."""
PAYLOAD = object.__basicsize__
"""Where a NumPy scalar has its value, and an array the address of its first element."""

_word_at = ctypes.c_size_t.from_address


def address(array: HostArray) -> int:
    """``array.ctypes.data``, in a tenth of the time."""
    return _word_at(id(array) + PAYLOAD).value


def block_of(array: Any) -> Block | None:
    """The pool's block that holds an array, if one does."""
    while isinstance(array, np.ndarray) and not hasattr(array, "lease"):
        array = array.base
    if not isinstance(array, Owner):
        return None
    return Block(array.lease.block, address(array), array.nbytes)
