"""Starts each backend once, and keeps its devices."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, cast

from crosswire import settings
from crosswire.errors import LibraryVersionError, PluginError, SettingError, UnsupportedError
from crosswire.plugin import Backend, Device, cache
from crosswire.runtime import discovery, limits
from crosswire.runtime.discovery import Plugin, describe
from crosswire.runtime.reference import REFERENCE

KINDS = ("gpu", "accelerator", "cpu", "emulator")
"""The kinds of device, in the order that they are listed."""

_STARTED: dict[str, tuple[Device, ...]] = {REFERENCE.backend: (REFERENCE,)}
_STARTING: list[str] = []


def names() -> list[str]:
    """Every backend that some plugin's metadata names."""
    named = {name for plugin in discovery.installed() for name in plugin.backends}
    return sorted(named - {discovery.EVERY_BACKEND})


def devices_of(name: str) -> tuple[Device, ...]:
    """All the devices of a backend, hidden ones too. The first call imports its plugins."""
    with discovery.LOCK:
        if name in _STARTING:
            raise PluginError(f"devices were asked for while the {name!r} backend was starting")
        if name not in _STARTED:
            _STARTING.append(name)
            try:
                _STARTED[name] = _start(name)
            finally:
                _STARTING.remove(name)
        return _STARTED[name]


def started() -> Iterator[Device]:
    """The devices of the backends that this process has started and can use."""
    for devices in list(_STARTED.values()):
        yield from (device for device in devices if not isinstance(device.runtime, _Forked))


def left_out(devices: Iterable[Device]) -> list[str]:
    """A sentence for each of these devices that cannot be used."""
    return [f"{d} ({d.info.name}) {d.info.unusable}" for d in devices if d.info.unusable]


def _start(name: str) -> tuple[Device, ...]:
    cache.bound()  # A bad setting raises here, where no plugin's hook is blamed for it.
    winner: Plugin | None = None
    devices: tuple[Device, ...] = ()
    # Unless the user has ordered them, the plugin that is named like the backend comes first.
    ordered = bool(settings.names("PLUGINS"))
    for plugin in sorted(discovery.serving(name), key=lambda p: ordered or p.name != name):
        for provide in plugin.implementations(name, "crosswire_backend"):
            if name not in set(plugin.backends) - {discovery.EVERY_BACKEND} or winner is plugin:
                continue
            if winner is not None:
                plugin.fail("shadowed", f"brings backend {name!r}, which {winner.name!r} has", name)
            elif devices := _list(plugin, provide, name):
                winner = plugin
    limits.impose(limits.parse(names()), name, devices)
    return devices


def _list(plugin: Plugin, provide: Any, name: str) -> tuple[Device, ...]:
    try:
        backend: Backend = provide()
        if backend.name != name:
            reason = f"has entry point {name!r} for a backend named {backend.name!r}"
            plugin.fail("broken", reason, name)
            return ()
        devices = tuple(Device(backend, i, info) for i, info in enumerate(backend.devices()))
        if odd := [d.info.kind for d in devices if d.info.kind not in KINDS]:
            raise PluginError(f"a device's kind is one of {', '.join(KINDS)}, not {odd[0]!r}")
    except SettingError:
        raise
    except LibraryVersionError as error:
        plugin.fail("incompatible", str(error), name)
        return ()
    except (Exception, SystemExit) as error:
        plugin.fail("unavailable", f"cannot list its devices: {describe(error)}", name)
        return ()
    if len(unusable := left_out(devices)) == len(devices):
        reason = f"found no device that it can use: {'; '.join(unusable)}"
        plugin.fail("unavailable", reason if unusable else "found no device", name)
        return ()
    return devices


class _Forked:
    """Takes a backend's place in a forked child, where touching its driver could hang."""

    def __init__(self, parent: Backend) -> None:
        self._parent = parent  # Kept, so that none of its finalisers runs here.

    def synchronize(self, device: Device) -> None:
        """The scheduler looks for this method on the class."""
        self.__getattr__("synchronize")

    def __getattr__(self, attribute: str) -> NoReturn:
        raise UnsupportedError(
            f"{self._parent.name} devices cannot be used after fork, as the parent process had "
            "started them: use cpu here, or multiprocessing's 'spawn' start method"
        )


def _after_fork() -> None:
    for device in list(started()):
        if not device.runtime.fork_safe:
            device.runtime = cast(Backend, _Forked(device.runtime))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
