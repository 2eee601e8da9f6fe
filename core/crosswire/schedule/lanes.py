"""A thread for each device and each link, so that one caller keeps them all busy."""

import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

_THREADS: dict[str, ThreadPoolExecutor] = {}
# Callers queue their tasks one caller at a time, so that no two can wait for each other.
_QUEUEING = threading.Lock()


class Task(NamedTuple):
    lane: str
    work: Callable[[], Any]
    after: Sequence[int] = ()
    """The earlier tasks that must be done first."""


def run(tasks: Sequence[Task]) -> list[Any]:
    """What each task gives. After an error no more are started, and it is raised here."""
    futures: list[Future[Any]] = []
    errors: list[BaseException] = []

    def perform(task: Task) -> Any:
        wait([futures[earlier] for earlier in task.after])
        try:
            return None if errors else task.work()
        except BaseException as error:
            return errors.append(error)

    try:
        with _QUEUEING:
            for task in tasks:
                if task.lane not in _THREADS:
                    _THREADS[task.lane] = ThreadPoolExecutor(1, f"crosswire {task.lane}")
                futures.append(
                    _THREADS[task.lane].submit(contextvars.copy_context().run, perform, task)
                )
        results = [future.result() for future in futures]
    except KeyboardInterrupt as interrupt:
        errors.append(interrupt)
        raise
    if errors:
        raise errors[0]
    return results


def _after_fork() -> None:
    global _QUEUEING
    _QUEUEING = threading.Lock()
    _THREADS.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
