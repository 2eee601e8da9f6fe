"""NumPy arrays over pooled blocks, as fresh pages cost more to touch than to write."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.plugin import HostArray, Spec
from crosswire.plugin.abilities import Block
from crosswire.plugin.pool import Lease, Pool

POOLED_FROM = 128 << 10
"""Bytes. From here on, glibc's allocator gives memory back to the system."""
CACHE_LINE = 64
PAYLOAD = object.__basicsize__
"""Where a NumPy scalar has its value, and an array the address of its first element."""

_word_at = ctypes.c_size_t.from_address


class _Owner(np.ndarray[Any, Any]):
    """Holds a lease for the arrays made over it.

    NumPy shortens a chain of bases only through arrays of one type, so every view keeps this one.
    """

    lease: Lease[HostArray]


def address(array: HostArray) -> int:
    """``array.ctypes.data``, in a tenth of the time."""
    return _word_at(id(array) + PAYLOAD).value


def block_of(array: Any) -> Block | None:
    """The pool's block that holds an array, if one does."""
    while isinstance(array, np.ndarray) and not hasattr(array, "lease"):
        array = array.base
    if not isinstance(array, _Owner):
        return None
    return Block(array.lease.block, address(array), array.nbytes)


def new_block(nbytes: int) -> HostArray:
    """New memory that starts on a cache line."""
    raw = np.empty(nbytes + CACHE_LINE, np.uint8)
    return _Owner(nbytes, np.uint8, raw, -address(raw) % CACHE_LINE)


def allocator(pool: Pool[HostArray], spec: Spec) -> Callable[[], HostArray]:
    """What makes a new array of a contiguous spec in the pool's memory."""
    lend, shape, dtype = pool.lender(spec.nbytes), spec.shape, spec.dtype

    def allocate() -> HostArray:
        lease = lend()
        owner: Any = lease.block.view()
        owner.lease = lease
        return np.ndarray(shape, dtype, owner)

    return allocate
