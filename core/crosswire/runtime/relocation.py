"""Which device the contents of a pickle land on."""

from collections.abc import Iterator
from contextlib import contextmanager

from crosswire.plugin import Device
from crosswire.runtime import selection
from crosswire.runtime.selection import LOAD_ON, DeviceLike

_home: Device | None = None


@contextmanager
def load_on(device: DeviceLike) -> Iterator[Device]:
    """Put whatever this thread or task unpickles on this device, wherever it was saved from.

    >>> import pickle
    >>> data = pickle.dumps(cw.arange(3))
    >>> with cw.load_on("reference"):
    ...     pickle.loads(data)
    Array([0, 1, 2], dtype=int64, device=reference:0)
    """
    chosen = selection.device(device)
    token = LOAD_ON.set(chosen)
    try:
        yield chosen
    finally:
        LOAD_ON.reset(token)


def settle_on(device: Device) -> None:
    """`load_on` for all threads and for good, in a process that works for others on one device.

    The arrays that it pickles name no device, so they land on their receiver's default device.
    """
    global _home
    _home = device


def target() -> Device | None:
    """The device that replaces those that a pickle names, if there is one."""
    return LOAD_ON.get() or _home


def stored_name(device: DeviceLike | None) -> str | None:
    """What a pickle says of the device that its contents are on."""
    return None if _home or device is None else str(device)
