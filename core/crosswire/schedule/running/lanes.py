"""A thread for each device and each link, so that one caller keeps them all busy."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

from crosswire.plugin.journal import for_this_thread

_THREADS: dict[str, ThreadPoolExecutor] = {}
# Callers queue their tasks one caller at a time, so that no two can wait for each other.
_QUEUEING = threading.Lock()
_IN_A_LANE = ContextVar("crosswire_in_a_lane", default=False)


class Task(NamedTuple):
    lane: str
    steps: Sequence[Callable[..., Any]]
    after: Sequence[int] = ()
    """The earlier tasks that must be done first."""


def run(tasks: Sequence[Task], *args: Any) -> list[Any]:
    """What each task's last step gives for ``args``. An error stops all, and is raised here."""
    if _IN_A_LANE.get():  # Waiting for the other lanes, it could wait for itself.
        return [[step(*args) for step in task.steps][-1] for task in tasks]
    futures: list[Future[Any]] = []
    errors: list[BaseException] = []

    @for_this_thread
    def perform(task: Task) -> Any:
        _IN_A_LANE.set(True)
        wait([futures[earlier] for earlier in task.after])
        result = None
        try:
            for step in task.steps:
                result = None if errors else step(*args)
        except BaseException as error:
            errors.append(error)
        return result

    try:
        with _QUEUEING:
            for task in tasks:
                if task.lane not in _THREADS:
                    _THREADS[task.lane] = ThreadPoolExecutor(1, f"crosswire {task.lane}")
                futures.append(_THREADS[task.lane].submit(copy_context().run, perform, task))
        results = [future.result() for future in futures]
    except KeyboardInterrupt as interrupt:
        errors.append(interrupt)
        raise
    if errors:
        try:
            raise errors[0]
        finally:
            errors.clear()  # The traceback holds this list, and the call's arrays with it.
    return results


def _after_fork() -> None:
    global _QUEUEING
    _QUEUEING = threading.Lock()
    _THREADS.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
