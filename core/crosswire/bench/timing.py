"""How one call is timed, and the row that holds the times."""

import gc
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

OURS = "crosswire"
LOOPS = 5
LOOP_SECONDS = 0.01
SLOW_SECONDS = 0.1
"""A call that takes longer is timed once, after its warm-up."""

exclusively: Callable[[], AbstractContextManager[object]] = nullcontext
"""Entered around the timed loops. Processes that share a device can set it to a lock."""


@dataclass
class Row:
    """One case on one device: seconds a call for each library, or why it has none."""

    workload: str
    label: str
    device: str
    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    error: float | None = None
    """Crosswire's largest error against float64, over the largest true value."""
    floor: float | None = None
    """The bytes that must move, over the measured bandwidth."""

    @property
    def best_peer(self) -> float | None:
        return min((s for name, s in self.seconds.items() if name != OURS), default=None)

    @property
    def speedup(self) -> float | None:
        """The best peer's time over Crosswire's."""
        best = self.best_peer
        return best / self.seconds[OURS] if best and OURS in self.seconds else None


def seconds_per_call(
    function: Callable[..., Any],
    wait: Callable[[Any], object],
    arguments: Sequence[Sequence[Any]] = ((),),
) -> float:
    """The median of five back-to-back loops, each ended by one ``wait(last result)``.

    The calls take turns among ``arguments``, so that large inputs do not stay in the cache.
    """

    def loop(turns: Sequence[Sequence[Any]]) -> float:
        start = time.perf_counter()
        for args in turns:
            result = function(*args)
        wait(result)
        return (time.perf_counter() - start) / len(turns)

    def repeated(seconds: float) -> list[Sequence[Any]]:
        return list(arguments) * max(1, round(LOOP_SECONDS / seconds / len(arguments)))

    loop(arguments[:1])
    gc.disable()
    try:
        with exclusively():
            if (once := loop(arguments[-1:])) > SLOW_SECONDS:
                return once
            if once > LOOP_SECONDS:
                arguments = arguments[:2]
            turns = repeated(loop(repeated(once)))
            return statistics.median(loop(turns) for _ in range(LOOPS))
    finally:
        gc.enable()


def geometric_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None
