"""Replay: every launch is prepared once, as a kernel object that holds all of its arguments."""

from collections.abc import Callable, Sequence

from crosswire.plugin.abilities import Launch
from crosswire_sycl.card import Card, Prepared


def record(on: Card, launches: Sequence[Launch]) -> Callable[[], None]:
    """Prepare the launches without running them, and return what enqueues them all."""
    recorded: list[tuple[Prepared, bool]] = []
    with on.lock:
        on.recording = recorded
        try:
            for kernel, args in launches:
                kernel.run(*args)
        finally:
            on.recording = None
    prepared = [launch for launch, _ in recorded]
    brief = all(short for _, short in recorded)

    def run() -> None:
        with on.lock:
            on.submit(prepared, brief)

    return run
