"""Replay: every launch is prepared once, as a kernel object that holds all of its arguments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby

from crosswire.plugin import Device, Handle
from crosswire.plugin.abilities import Launch
from crosswire_sycl.device import chain
from crosswire_sycl.device.card import Card, Prepared, card
from crosswire_sycl.device.launch import Recorded


def record(device: Device, launches: Sequence[Launch]) -> Callable[[], None]:
    """Prepare the launches without running them, and return what enqueues them all."""
    on, tables = card(device), []
    with _recording(on) as single:
        for kernel, args in launches:
            kernel.run(*args)
    with _recording(on) as joined:
        for linkable, group in groupby(single, lambda launch: launch.structs is not None):
            neighbours = list(group)
            # Brief kernels alone are not worth the build of a chain.
            if linkable and len(neighbours) > 1 and not _brief(neighbours):
                tables.append(chain.enqueue(device, neighbours))
            else:
                joined += neighbours
    return partial(_replay, on, [launch.prepared for launch in joined], _brief(joined), tables)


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


def _replay(on: Card, prepared: list[Prepared], brief: bool, kept_alive: list[Handle]) -> None:
    with on.lock:
        on.submit(prepared, brief)
