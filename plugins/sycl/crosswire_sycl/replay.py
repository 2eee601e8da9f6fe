"""Replay: every launch is prepared once, as a kernel object that holds all of its arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from crosswire.plugin.abilities import Launch
from crosswire_sycl import opencl
from crosswire_sycl.card import Card


def record(on: Card, launches: Sequence[Launch]) -> Callable[[], None]:
    """Prepare the launches without running them, and return what enqueues them all."""
    prepared: list[tuple[Any, ...]] = []
    with on.lock:
        on.recording = prepared
        try:
            for kernel, args in launches:
                kernel.run(*args)
        finally:
            on.recording = None
    api, queue = opencl.quick(), on.stream.queue
    enqueue = api.clEnqueueNDRangeKernel

    def run() -> None:
        with on.lock:
            on.make_room()
            on.pending += len(prepared)
            for launch in prepared:
                if status := enqueue(queue, *launch):
                    opencl.check(status)
            api.clFlush(queue)

    return run
