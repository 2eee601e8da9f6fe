"""A driver's calls ignore Ctrl-C, so the main thread has another thread make the long ones."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

Result = TypeVar("Result")

SIGNAL_SECONDS = 0.1
"""On Windows, Ctrl-C does not end a wait for another thread, so that wait is cut into these."""


def interruptible() -> bool:
    """Whether Ctrl-C would reach this thread."""
    return threading.current_thread() is threading.main_thread()


def call(helper: ThreadPoolExecutor, work: Callable[..., Result], *args: object) -> Result:
    """``work(*args)``. After Ctrl-C it goes on in the helper, and the process's exit awaits it."""
    if not interruptible():
        return work(*args)
    try:
        outcome = helper.submit(work, *args)
    except RuntimeError:  # The interpreter is exiting, and starts no more threads.
        return work(*args)
    while not outcome.done():
        with suppress(TimeoutError):
            outcome.exception(SIGNAL_SECONDS)
    return outcome.result()
