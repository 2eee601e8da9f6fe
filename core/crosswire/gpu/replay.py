"""Records the launches that kernels make on a bare driver, so that a replay skips their Python."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from crosswire.gpu.memory import Region
from crosswire.gpu.stream import Stream
from crosswire.plugin import Kernel, Shape
from crosswire.plugin.abilities import Launch


class Dispatch(NamedTuple):
    """The arguments of one `GpuBackend.launch`, after its device."""

    function: Any
    groups: Shape
    buffers: Sequence[Region]
    numbers: bytes


class Replay(NamedTuple):
    """A batch, and how many launches it makes."""

    stream: Stream
    enqueue: Callable[[], None]
    launches: int
    kernels: list[Kernel]
    """A kernel may own tables on the device, which last only as long as it does."""

    def run(self) -> None:
        self.stream.admit(self.launches)
        self.enqueue()


class _Thread(threading.local):
    dispatches: list[Dispatch] | None = None
    """While there is a list, this thread's launches are added to it, and not made."""


thread = _Thread()


def captured(launches: Sequence[Launch]) -> list[Dispatch]:
    """What these kernels would hand to the driver."""
    dispatches: list[Dispatch] = []
    try:
        thread.dispatches = dispatches
        for kernel, args in launches:
            kernel.run(*args)
    finally:
        thread.dispatches = None
    return dispatches


def one_by_one(launch: Callable[..., None], dispatches: Sequence[Dispatch]) -> Callable[[], None]:
    """What calls ``launch`` for each dispatch. It refers to their memory weakly."""
    weak = [
        (function, groups, [_weakly(region) for region in buffers], numbers)
        for function, groups, buffers, numbers in dispatches
    ]

    def replay() -> None:
        for function, groups, buffers, numbers in weak:
            launch(function, groups, [find() for find in buffers], numbers)

    return replay


def _weakly(region: Region) -> Callable[[], Any]:
    """A recording is replayed only at its own addresses, and no other allocation ever has those."""
    if region.whole is None:
        return weakref.ref(region)
    whole: Callable[[], Any] = weakref.ref(region.whole)
    nbytes = region.offset - region.whole.offset
    return lambda: whole().moved(nbytes)
