"""NumPy arrays over pooled blocks, as fresh pages cost more to touch than to write."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.plugin.backend import HostArray
from crosswire.plugin.pool import Lease, Pool
from crosswire.plugin.spec import Spec

CACHE_LINE = 64


class Owner(np.ndarray[Any, Any]):
    """Holds a lease for the arrays made over it.

    NumPy shortens a chain of bases only through arrays of one type, so every view keeps this one.
    """

    lease: Lease[HostArray]


def new_block(nbytes: int) -> HostArray:
    """New memory that starts on a cache line."""
    raw = np.empty(nbytes + CACHE_LINE, np.uint8)
    return Owner(nbytes, np.uint8, raw, -raw.ctypes.data % CACHE_LINE)


def allocator(pool: Pool[HostArray], spec: Spec) -> Callable[[], HostArray]:
    """What makes a new array of a contiguous spec in the pool's memory."""
    lend, shape, dtype = pool.lender(spec.nbytes), spec.shape, spec.dtype

    def allocate() -> HostArray:
        lease = lend()
        owner: Any = lease.block.view()
        owner.lease = lease
        return np.ndarray(shape, dtype, owner)

    return allocate
