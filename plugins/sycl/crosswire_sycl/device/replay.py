"""Replay: every launch is prepared once, as a kernel object that holds all of its arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from crosswire.plugin import Device, Handle
from crosswire.plugin.abilities import Launch
from crosswire_sycl.device import chain
from crosswire_sycl.device.card import Card, Prepared, card


def record(device: Device, launches: Sequence[Launch]) -> Callable[[], None]:
    """Prepare the launches without running them, and return what enqueues them all."""
    on = card(device)
    recorded: list[tuple[Prepared, bool]] = []
    with on.lock:
        on.recording = recorded
        try:
            tables = _enqueue(device, launches)
        finally:
            on.recording = None
    prepared = [launch for launch, _ in recorded]
    return partial(_replay, on, prepared, all(brief for _, brief in recorded), tables)


def _enqueue(device: Device, launches: Sequence[Launch]) -> list[Handle]:
    """Neighbouring links go as one chain. The result has the tables of those."""
    tables = []
    for _, group in groupby(launches, lambda launch: isinstance(launch.kernel.run, chain.Link)):
        calls = [(kernel.run, args) for kernel, args in group]
        links = [(run, args) for run, args in calls if isinstance(run, chain.Link)]
        if len(links) > 1:
            tables.append(chain.enqueue(device, links))
        else:
            for run, args in calls:
                run(*args)
    return tables


def _replay(on: Card, prepared: list[Prepared], brief: bool, kept_alive: list[Handle]) -> None:
    with on.lock:
        on.submit(prepared, brief)
