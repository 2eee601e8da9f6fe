"""Puts off a plugin's costly steps, imports and starting a device, until they are needed."""

import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TypeVar

from crosswire.plugin.call import Answer, Call
from crosswire.plugin.device import Device
from crosswire.plugin.hooks import hookimpl

State = TypeVar("State")

_imported = cache(import_module)


def hook_in(module: str) -> Callable[[Call], Answer]:
    """An op hook that is the function ``kernel`` of a module, which its first call imports."""

    @hookimpl
    def hook(call: Call) -> Answer:
        return _imported(module).kernel(call)

    return hook


class PerDevice(dict[Device, State]):
    """The state of each device in use. A first look-up makes it, once for all threads."""

    def __init__(self, start: Callable[[Device], State]) -> None:
        self._start, self._lock = start, threading.Lock()

    def __missing__(self, device: Device) -> State:
        with self._lock:
            if device not in self:
                self[device] = self._start(device)
        return self[device]
