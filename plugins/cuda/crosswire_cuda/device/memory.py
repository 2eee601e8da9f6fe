"""Handles: CuPy's `MemoryPointer` to an array's first element, from a pool of each card's own."""

from collections.abc import Callable

from cupy.cuda import runtime
from cupy.cuda.memory import OutOfMemoryError as PoolIsFull

from crosswire.plugin import Device, Handle, Memory, Spec
from crosswire.plugin.pool import out_of_memory
from crosswire_cuda.device.card import LIMITS, STARTED, card, journal, on, pool_limit


def allocator(spec: Spec) -> Callable[[], Handle]:
    """A function that gives a new array of a contiguous spec, at each call."""
    device, nbytes = spec.device, spec.nbytes
    malloc, kept = card(device).pool.malloc, journal(device)
    notes, spoiled = kept.notes, kept.spoiled

    def allocate() -> Handle:
        try:
            handle = malloc(nbytes)
        except (PoolIsFull, OverflowError):
            raise out_of_memory(device, nbytes) from None
        if notes or spoiled:
            kept.renew(handle, nbytes)
        return handle

    return on(device, allocate)


def measure(device: Device) -> Memory:
    """What the pool has spare counts as free. The device must be the current one."""
    pool = card(device).pool
    free, total = runtime.memGetInfo()
    total = min(total, pool.get_limit())
    return Memory(max(0, min(free + pool.free_bytes(), total - pool.used_bytes())), total)


def limit(device: Device, nbytes: int | None) -> None:
    """It starts no card, as ``CROSSWIRE_MEMORY`` may cover some that the process never uses."""
    LIMITS[device] = nbytes
    if device in STARTED:
        on(device, _impose)(device)


def _impose(device: Device) -> None:
    pool = card(device).pool
    pool.set_limit(size=pool_limit(device))
    # The pool checks its limit only when it grows.
    pool.free_all_blocks()
