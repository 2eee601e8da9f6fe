"""Thresholds that ``crosswire tune`` may refine for a device. Nothing else changes them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache

from crosswire.plugin import cache as disk
from crosswire.plugin.device import Device


@dataclass(frozen=True)
class Threshold:
    """A number by which a hook chooses among kernels or launch shapes, all of which are right.

    Read it with `on` each time the hook is asked, outside any cache of choices.
    """

    name: str
    default: int
    others: tuple[int, ...]
    """The values that are tried besides."""

    def on(self, device: Device) -> int:
        trial = _TRIAL.get()
        if trial is not None:
            trial.consulted.add(self)
        value = (stored(device) if trial is None else trial.values).get(self.name)
        return value if value in self.others else self.default


@dataclass
class Trial:
    """Values to use in place of the stored ones, and the thresholds that hooks then read."""

    values: dict[str, int]
    consulted: set[Threshold] = field(default_factory=set)

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _TRIAL.set(self)
        try:
            yield
        finally:
            _TRIAL.reset(token)


_TRIAL: ContextVar[Trial | None] = ContextVar("crosswire_trial", default=None)


@cache
def stored(device: Device) -> dict[str, int]:
    """What the last tuning of this model of device chose, as this process first read it."""
    return json.loads(disk.load(_key(device)) or b"{}")


def store(device: Device, values: dict[str, int]) -> bool:
    """Keep values for later processes, and say whether the cache took them."""
    data = json.dumps(values).encode()
    disk.store(_key(device), data)
    return disk.load(_key(device)) == data


def _key(device: Device) -> tuple[object, ...]:
    return "tuning", device.backend, device.info.name, device.info.compute_units
