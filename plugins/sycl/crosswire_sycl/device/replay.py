"""Replay: every launch is prepared once, as a kernel object that holds all of its arguments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from crosswire.plugin import Device
from crosswire.plugin.abilities import Launch
from crosswire_sycl.device import opencl
from crosswire_sycl.device.card import Card, card
from crosswire_sycl.device.launch import Recorded
from crosswire_sycl.device.memory import Region, arrivals


def record(device: Device, launches: Sequence[Launch]) -> Callable[[], None]:
    """Prepare the launches without running them, and return what enqueues them all."""
    # A kernel may own tables on the device, which last only as long as it does.
    on, kept_alive = card(device), list[object](kernel for kernel, _ in launches)
    with _recording(on) as single:
        for kernel, args in launches:
            kernel.run(*args)
    with _recording(on) as joined:
        for linkable, group in groupby(single, lambda launch: launch.structs is not None):
            neighbours = list(group)
            # Brief kernels alone are not worth the build of a chain.
            if linkable and len(neighbours) > 1 and not _brief(neighbours):
                from crosswire_sycl.device import chain  # Only the CPU device needs it.

                kept_alive.append(chain.enqueue(device, neighbours))
            else:
                joined += neighbours
    return _Replay(on, joined, kept_alive)


@contextmanager
def _recording(on: Card) -> Iterator[list[Recorded]]:
    with on.lock:
        recorded = on.recording = []
        try:
            yield recorded
        finally:
            on.recording = None


def _brief(launches: Sequence[Recorded]) -> bool:
    return all(launch.brief for launch in launches)


class _Replay:
    """A kernel object refers to the driver's record of an allocation, and not just to its address.

    That record dies with the allocation, so the pointers are set again whenever another allocation
    may have taken its place.
    """

    def __init__(self, on: Card, launches: Sequence[Recorded], kept_alive: list[object]) -> None:
        self._on, self._brief, self._kept_alive = on, _brief(launches), kept_alive
        self._prepared = [launch.prepared for launch in launches]
        self._pointers = [
            (launch.prepared[0], place, argument.pointer)
            for launch in launches
            for place, argument in enumerate(launch.arguments)
            if isinstance(argument, Region)
        ]
        self._arrivals = arrivals[0]

    def __call__(self) -> None:
        on = self._on
        with on.lock:
            if self._arrivals != (now := arrivals[0]):
                for kernel, place, pointer in self._pointers:
                    opencl.check(on.stream.set_pointer(kernel, place, pointer))
                self._arrivals = now
            on.submit(self._prepared, self._brief)
