"""Waits that Ctrl-C can end.

A driver's own wait ignores it. Polling will not do either: the CPU runtime leaves one core to
the thread that waits, and that core idles unless some thread is inside the driver's wait.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue

SPIN_SECONDS = 40e-6
"""Work that ends within the time of a hand-off to another thread is polled."""

_Jobs = SimpleQueue[tuple[Callable[[], object], Future[None]]]


def wait(has_ended: Callable[[], bool], finish: Callable[[], object]) -> None:
    """Return once ``has_ended()``, which ``finish()`` blocks for."""
    deadline = time.perf_counter() + SPIN_SECONDS
    while not has_ended():
        if time.perf_counter() > deadline:
            outcome: Future[None] = Future()
            _jobs().put((finish, outcome))
            return outcome.result()
    return None


@cache
def _jobs() -> _Jobs:
    jobs: _Jobs = SimpleQueue()
    threading.Thread(target=_serve, args=(jobs,), name="crosswire-sycl-wait", daemon=True).start()
    return jobs


def _serve(jobs: _Jobs) -> None:
    while True:
        finish, outcome = jobs.get()
        try:
            finish()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
