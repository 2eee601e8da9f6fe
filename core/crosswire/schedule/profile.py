"""``profile``: the device time of each op, kernel, copy and fallback, as a table and a timeline."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

from crosswire.plugin import Device, HostArray
from crosswire.plugin.abilities import Timed
from crosswire.runtime import pending
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import Dispatcher
from crosswire.runtime.routing import Route
from crosswire.runtime.runners import Runner
from crosswire.schedule.tables import duration, link, size, table

Kind = Literal["kernel", "library", "copy", "fallback"]
HOST = "host"


class Label(NamedTuple):
    name: str
    kind: Kind
    lane: str
    kernel: str = ""
    nbytes: int = 0
    source: str = ""


class Event(NamedTuple):
    """One piece of work. Times are in seconds, from the start of the profile."""

    name: str
    kind: Kind
    lane: str
    """A device, or a link such as ``cuda:0 -> host``."""
    kernel: str
    nbytes: int
    source: str
    start: float
    seconds: float


class Profile:
    """What was recorded. Print it, `save` it, or read its `events`."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._origins: dict[Device, tuple[float, object]] = {}
        self._spans: list[tuple[Label, Device | None, Any, Any]] = []
        self._events: list[Event] = []

    def time(
        self, label: Label, device: Device | None, work: Callable[..., Any], *args: Any
    ) -> Any:
        """Do some work on a device, between two marks of its clock if it has one."""
        clock = device.runtime if device and hasattr(device.runtime, "mark") else None
        if device and isinstance(clock, Timed):
            if device not in self._origins:
                device.runtime.synchronize(device)
                self._origins[device] = time.perf_counter(), clock.mark(device)
            start = clock.mark(device)
            result = work(*args)
            self._spans.append((label, device, start, clock.mark(device)))
            return result
        began = time.perf_counter()
        result = work(*args)
        if device:
            device.runtime.synchronize(device)
        self._spans.append((label, None, began, time.perf_counter()))
        return result

    @property
    def events(self) -> list[Event]:
        """Every event so far, by its start. This waits for the devices."""
        for label, device, start, end in self._spans[len(self._events) :]:
            if device is None:
                self._events.append(Event(*label, start - self._start, end - start))
                continue
            clock: Timed = device.runtime  # type: ignore[assignment]
            then, origin = self._origins[device]
            began = then - self._start + clock.elapsed(origin, start)
            self._events.append(Event(*label, began, clock.elapsed(start, end)))
        return sorted(self._events, key=lambda event: event.start)

    def __repr__(self) -> str:
        groups: defaultdict[tuple[str, ...], list[Event]] = defaultdict(list)
        for event in self.events:
            groups[event.lane, event.name, event.kind, event.kernel].append(event)
        totals = {key: sum(event.seconds for event in group) for key, group in groups.items()}
        rows = []
        for key in sorted(totals, key=totals.__getitem__, reverse=True):
            calls, nbytes = len(groups[key]), sum(event.nbytes for event in groups[key])
            times = map(duration, (totals[key], totals[key] / calls))
            rows.append((*key, calls, *times, size(nbytes)))
        heads = "lane", "op", "kind", "kernel", "calls", "total", "each", "bytes"
        return table(heads, rows, "<<<<>>>>")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a timeline with a lane for each device and link, which Perfetto opens."""
        import json

        events = self.events
        lanes = {lane: i for i, lane in enumerate(sorted({event.lane for event in events}), 1)}
        names = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": i, "args": {"name": lane}}
            for lane, i in lanes.items()
        ]
        slices = [
            {
                "ph": "X",
                "name": e.name,
                "cat": e.kind,
                "pid": 1,
                "tid": lanes[e.lane],
                "ts": e.start * 1e6,
                "dur": e.seconds * 1e6,
                "args": {"kernel": e.kernel, "bytes": e.nbytes, "source": e.source},
            }
            for e in events
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": names + slices, "displayTimeUnit": "ms"}, file)


class Profiler(Dispatcher):
    """Runs each call at once, and times it."""

    def __init__(self) -> None:
        super().__init__()
        self.profile = Profile()

    def build(self, route: Route, in_place: bool) -> Runner:
        runner, call = super().build(route, in_place), route.call
        if route.kind == "host":
            label, device = Label(call.op.name, "fallback", str(call.device), route.reasons), None
        elif route.kernel:
            label, device = label_of(call.op.name, route), call.device
        else:
            return runner
        timed = partial(self.profile.time, label, device, runner)
        return pending.settling(timed, call.op, in_place)

    def from_host(self, host: HostArray, device: Device) -> Array:
        return self.time_copy(HOST, device, host.nbytes, super().from_host, host, device)

    def to_host(self, x: Array) -> HostArray:
        self.will_read(x)  # That work is not the copy's time.
        return self.time_copy(x.device, HOST, x.nbytes, super().to_host, x)

    def move(self, x: Array, device: Device) -> Array:
        return self.time_copy(x.device, device, x.nbytes, super().move, x, device)

    def time_copy(self, origin: Any, target: Any, nbytes: int, *work: Any) -> Any:
        """Call ``work[0]`` with the rest. The wait for earlier work is not the copy's time."""
        for end in (origin, target):
            if isinstance(end, Device):
                end.runtime.synchronize(end)
        return self.profile.time(
            Label("copy", "copy", link(origin, target), "", nbytes), None, *work
        )


def label_of(name: str, route: Route, source: str = "") -> Label:
    assert route.kernel is not None
    kind: Kind = "library" if route.kernel.library else "kernel"
    return Label(name, kind, str(route.call.device), route.kernel.name, route.call.nbytes, source)


@contextmanager
def profile() -> Iterator[Profile]:
    """Record each op, kernel, copy and fallback of this thread or task, with its device time.

    ``print(p)`` is a table, and ``p.save("trace.json")`` opens in Perfetto.

    >>> x = cw.ones(3)
    >>> with cw.profile() as p:
    ...     y = cw.exp(x)
    >>> [event.name for event in p.events]
    ['exp']
    """
    with Profiler().installed() as profiler:
        yield profiler.profile
