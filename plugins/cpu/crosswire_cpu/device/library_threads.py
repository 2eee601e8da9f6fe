"""Python threads, for the functions of NumPy that release the GIL and use only one core.

The native pool cannot run these, as its threads must never wait for the GIL.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

from crosswire.plugin.numpy_backend import quiet
from crosswire_cpu.device import devices

COUNT = devices.thread_count()
"""The threads that share a call's tasks, the caller included."""


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(COUNT - 1, "crosswire-cpu")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def run_all(tasks: Iterable[Callable[[], object]]) -> None:
    """Run each task once, in any order. After an error or Ctrl-C, no more of them begin.

    The caller takes tasks too, and waits only for those that have begun. So a task may call this.
    """
    pending = list(tasks)
    count, turns = len(pending), iter(pending)
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def work() -> None:
        try:
            for task in turns:
                quiet().run(task)
                outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)
            pending.clear()

    try:
        # No thread can start once the interpreter is exiting. The caller then works alone.
        with suppress(RuntimeError):
            for _ in range(min(COUNT, count) - 1):
                _helpers().submit(work)
        work()
        for _ in range(count):
            if (error := outcomes.get()) is not None:
                raise error
    finally:
        pending.clear()
