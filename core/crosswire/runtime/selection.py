"""Listing devices, naming one, and choosing where new arrays go."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import TypeAlias

from crosswire import settings
from crosswire.errors import DeviceNotFoundError, PluginWarning
from crosswire.plugin import Device
from crosswire.runtime import backends, discovery
from crosswire.runtime.backends import KINDS
from crosswire.runtime.discovery import Plugin
from crosswire.runtime.reference import REFERENCE

DeviceLike: TypeAlias = Device | str

_IN_USE: ContextVar[Device | None] = ContextVar("crosswire_device", default=None)
in_use, start_using, stop_using = _IN_USE.get, _IN_USE.set, _IN_USE.reset
"""The device of the innermost `use`, or None."""
LOAD_ON: ContextVar[Device | None] = ContextVar("crosswire_load_on", default=None)
"""The device of the innermost `load_on`."""


def devices(kind: str | None = None, backend: str | None = None) -> list[Device]:
    """The devices of this machine: GPUs first, then ``cpu:0``, then other CPU devices.

    Integrated GPUs, and devices whose plugin has no kernels for them, come last.
    With ``backend``, no other backend is started, and a card is listed even if another driver has
    it too.

    >>> cw.devices(backend="reference")
    [reference:0]
    """
    if kind is not None and kind.lower() not in KINDS:
        raise ValueError(f"no kind of device is called {kind!r}: use one of {', '.join(KINDS)}")
    found = _listed() if backend is None else _of_backend(backend.strip().lower())
    return [d for d in found if kind is None or d.info.kind == kind.lower()]


def device(spec: DeviceLike | None = None) -> Device:
    """The device called ``"cuda:1"``, ``"sycl"`` or ``"gpu"``; with None, where new arrays go.

    >>> cw.device("reference")
    reference:0
    """
    if spec is None:
        return _IN_USE.get() or _default()
    if isinstance(spec, Device):
        return spec
    if not isinstance(spec, str):
        raise TypeError(f"a device is a Device or a name such as 'cpu:0', not {spec!r}")
    try:
        return _named(spec)
    except DeviceNotFoundError:
        # A pickle of format 1 gets a device by calling this function with its full name.
        if ":" in spec and (stand_in := LOAD_ON.get()):
            return stand_in
        raise


@contextmanager
def use(spec: DeviceLike) -> Iterator[Device]:
    """Put new arrays on this device, in this thread or task.

    >>> with cw.use("reference"):
    ...     cw.zeros(3).device
    reference:0
    """
    chosen = device(spec)
    token = _IN_USE.set(chosen)
    try:
        yield chosen
    finally:
        _IN_USE.reset(token)


def plugins() -> list[Plugin]:
    """Every installed plugin, after trying it, with its ``status`` and the ``reason`` for that.

    >>> all(plugin.status == "ready" or plugin.reason for plugin in cw.plugins())
    True
    """
    for name in (*backends.names(), discovery.EVERY_BACKEND):
        backends.devices_of(name)
    return list(discovery.installed())


def reread() -> None:
    """Read ``CROSSWIRE_DEVICES`` again: a spawned worker gets its own after its imports."""
    for remembered in (_default, _listed, _chosen, _named):
        remembered.cache_clear()


@cache
def _default() -> Device:
    """The first device. A plugin that failed to load might have had a better one."""
    first = _listed()[0]
    for plugin in discovery.installed():
        if plugin.status in ("broken", "incompatible"):
            message = f"new arrays go to {first}, and {plugin.reason} (see 'crosswire doctor')"
            warnings.warn(message, PluginWarning, stacklevel=1)
    return first


@cache
def _listed() -> tuple[Device, ...]:
    return _chosen() or _everything()


@cache
def _everything() -> tuple[Device, ...]:
    found = _visible(d for name in backends.names() for d in backends.devices_of(name))
    return tuple(sorted(found, key=_rank)) or (REFERENCE,)


def _rank(device: Device) -> tuple[int, ...]:
    info = device.info
    return info.after_cpu, KINDS.index(info.kind), device.backend != "cpu", -info.preference


def _visible(found: Iterable[Device]) -> list[Device]:
    """The usable ones but emulators, with each card once, under the driver that it prefers."""
    real = [d for d in found if d.info.kind != "emulator" and not d.info.unusable]
    best: dict[str, Device] = {}
    for d in sorted(real, key=lambda d: -d.info.preference):
        best.setdefault(d.info.uuid, d)
    return [d for d in real if not d.info.uuid or best[d.info.uuid] is d]


@cache
def _chosen() -> tuple[Device, ...]:
    """What ``CROSSWIRE_DEVICES`` names. Only those backends are started."""
    found: list[Device] = []
    for name in settings.names("DEVICES"):
        matches = _matches(name, None)
        if not matches:
            raise _not_found(name, f"{name!r} in CROSSWIRE_DEVICES")
        found += matches
    return tuple(dict.fromkeys(found))


def _of_backend(name: str) -> list[Device]:
    if _chosen() and name != REFERENCE.backend:
        return [d for d in _chosen() if d.backend == name]
    return _visible(backends.devices_of(name))


def _matches(name: str, among: tuple[Device, ...] | None) -> list[Device]:
    """The devices that ``backend``, ``backend:index``, ``gpu`` or ``gpu:index`` stands for."""
    backend, colon, index = name.partition(":")
    if backend == "gpu":
        gpus = [d for d in among or _everything() if d.info.kind == "gpu"]
        return [d for i, d in enumerate(gpus) if not colon or index == str(i)]
    if among is None or backend == REFERENCE.backend:
        own = [d for d in backends.devices_of(backend) if not d.info.unusable]
        return [d for d in own if index == str(d.index)] if colon else _visible(own)
    return [d for d in among if d.backend == backend and (not colon or index == str(d.index))]


@lru_cache(maxsize=256)
def _named(spec: str) -> Device:
    name = "".join(spec.lower().split())
    if matches := _matches(name, _chosen() or None):
        return matches[0]
    if _chosen():
        allowed = ", ".join(map(str, _chosen()))
        raise DeviceNotFoundError(f"no device {spec!r}: CROSSWIRE_DEVICES allows only {allowed}")
    raise _not_found(name, repr(spec))


def _not_found(name: str, asked: str) -> DeviceNotFoundError:
    backend = name.partition(":")[0]
    reasons = [p.reason for p in discovery.installed() if backend in p.backends and p.reason]
    reasons += backends.left_out(backends.devices_of(backend))
    if hidden := [d for d in backends.devices_of(backend) if d.info.kind == "emulator"]:
        reasons.append(f"software devices are named by index: {', '.join(map(str, hidden))}")
    if not (reasons or backend == "gpu" or backends.devices_of(backend)):
        reasons.append(f"no installed plugin brings a backend {backend!r}")
    reasons.append(f"this machine has {', '.join(map(str, _everything()))}")
    return DeviceNotFoundError(f"no device {asked}: {'; '.join(reasons)} (see 'crosswire doctor')")
