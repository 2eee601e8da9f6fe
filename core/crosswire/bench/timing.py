"""How one call is timed, and the row that holds the times."""

import gc
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from crosswire.plugin import Device

Function = Callable[..., Any]
Arguments = Sequence[Sequence[Any]]

OURS = "crosswire"
LOOPS = 5
LOOP_SECONDS = 0.01
SLOW_SECONDS = 0.1
"""A call that takes longer is timed twice, and the better time counts."""
VERY_SLOW_SECONDS = 1.0
"""A call that takes longer is timed once. Its check has warmed it up."""
SPIN_SECONDS = 0.3
"""The longest wait for a library's idle threads to stop spinning. OpenBLAS's take 0.1 s."""
PEER_LATITUDE = 100
"""A peer is timed unless its error is this many times what Crosswire is allowed."""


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
    exemption: str = ""
    """Why it may be over its allowance: work that a right result needs and the peer skips."""

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Notes a library's failure in place of raising it, and silences its warnings."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:
            self.failures[name] = f"{type(error).__name__}: {error}".splitlines()[0]

    def check(self, name: str, error: float, tolerance: float) -> None:
        """Notes Crosswire's error, and raises where a library's result is not worth timing."""
        if name == OURS:
            self.error = error
        if not error <= tolerance * (1 if name == OURS else PEER_LATITUDE):
            raise ArithmeticError(f"wrong by {error:.1e}")

    @property
    def best_peer(self) -> float | None:
        return min((s for name, s in self.seconds.items() if name != OURS), default=None)

    @property
    def speedup(self) -> float | None:
        """The best peer's time over Crosswire's."""
        best = self.best_peer
        return best / self.seconds[OURS] if best and OURS in self.seconds else None


class Loop:
    """Back-to-back calls that end in one ``wait(last result)``. Making one warms it up.

    The calls take turns among ``arguments``, so that large inputs do not stay in the cache.
    """

    def __init__(self, function: Function, wait: Function, arguments: Arguments = ((),)) -> None:
        self._function, self._wait = function, wait
        first = self._run(arguments[:1])
        seconds = first if first > VERY_SLOW_SECONDS else min(first, self._run(arguments[-1:]))
        self._only = seconds if seconds > SLOW_SECONDS else None
        if self._only is None:
            arguments = arguments[:2] if seconds > LOOP_SECONDS else arguments
            self._turns = _filling(arguments, self._run(_filling(arguments, seconds)))

    def seconds_per_call(self) -> float:
        return self._only or self._run(self._turns)

    def _run(self, turns: Arguments) -> float:
        function = self._function
        gc.disable()
        try:
            start = time.perf_counter()
            for args in turns:
                result = function(*args)
            self._wait(result)
            return (time.perf_counter() - start) / len(turns)
        finally:
            gc.enable()


def _filling(arguments: Arguments, seconds: float) -> Arguments:
    return list(arguments) * max(1, round(LOOP_SECONDS / seconds / len(arguments)))


def in_turn(loops: Sequence[Loop]) -> list[float]:
    """The median of five runs of each loop. They take turns, so a slow spell falls on all."""
    rounds = [[loop.seconds_per_call() for loop in loops] for _ in range(LOOPS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def seconds_per_call(function: Function, wait: Function, arguments: Arguments = ((),)) -> float:
    """The median of five runs of one `Loop`."""
    return in_turn([Loop(function, wait, arguments)])[0]


def settle() -> None:
    """Wait until no thread of this process spins, as it would take a core from the next library."""
    deadline, pause = time.perf_counter() + SPIN_SECONDS, 0.01
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 5:
            return


@contextmanager
def heat(row: Row, device: Device) -> Iterator[Callable[[str, Loop], None]]:
    """Gives ``enter(name, loop)``. When the block ends, the row has the best time of each name.

    On the host's cores each is timed at once and alone, as a library's threads spin after a call.
    """
    waiting: list[tuple[str, Loop]] = []

    def finish() -> None:
        times = in_turn([loop for _, loop in waiting])
        for (name, _), seconds in zip(waiting, times, strict=True):
            row.seconds[name] = min(seconds, row.seconds.get(name, seconds))
        waiting.clear()

    def enter(name: str, loop: Loop) -> None:
        waiting.append((name, loop))
        if device.info.kind == "cpu":
            finish()

    yield enter
    finish()
    for name in row.seconds.keys() - {OURS}:
        row.failures.pop(name, None)  # One way failed, and another did not.


def geometric_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None
