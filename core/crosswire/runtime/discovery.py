"""Finds plugins by their metadata, and imports each only when a backend that it names is wanted."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import pluggy

from crosswire import settings
from crosswire.errors import PluginError
from crosswire.log import log
from crosswire.plugin import hooks

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint

GROUP = "crosswire.plugins"
EVERY_BACKEND = "any"
READY = "ready"

LOCK = threading.RLock()
"""Held while a plugin is imported or lists its devices."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


class Plugin:
    """One installed distribution. The names of its entry points are the backends it answers for.

    ``status`` is ``ready``, or ``disabled``, ``incompatible``, ``broken``, ``unavailable`` (no
    driver or device) or ``shadowed`` (another plugin has its backend's name), with a ``reason``.
    """

    def __init__(self, name: str, entry_points: list[EntryPoint]) -> None:
        assert entry_points[0].dist is not None
        self._distribution = entry_points[0].dist
        self._entry_points = entry_points
        self._hooks: dict[str, pluggy.HookRelay] = {}
        self.name = name
        self.backends = tuple(dict.fromkeys(entry.name.lower() for entry in entry_points))
        self.status, self.reason = READY, ""

    @property
    def version(self) -> str:
        return str(self._distribution.version)

    def __repr__(self) -> str:
        return f"<plugin {self.name} {self.version}: {self.reason or self.status}>"

    def fail(self, status: str, reason: str) -> None:
        self.status, self.reason = status, f"plugin {self.name!r} {reason}"
        log("info", "plugin not used", plugin=self.name, status=status, reason=reason)

    def implementations(self, backend: str, hook: str) -> list[Callable[..., Any]]:
        """Its functions for a hook, each to be called alone with the hook's arguments by name."""
        with LOCK:
            if self.status == READY and backend not in self._hooks:
                self._load(backend)
        if self.status != READY:
            return []
        return [_caller(impl) for impl in getattr(self._hooks[backend], hook).get_hookimpls()]

    def _load(self, backend: str) -> None:
        try:
            if mismatch := self._version_mismatch():
                return self.fail("incompatible", mismatch)
            manager = pluggy.PluginManager("crosswire")
            manager.add_hookspecs(hooks)
            for entry in self._entry_points:
                if entry.name.lower() in (backend, EVERY_BACKEND):
                    manager.register(entry.load(), entry.name)
            manager.check_pending()
        except (Exception, SystemExit) as error:
            return self.fail("broken", f"failed to load: {describe(error)}")
        self._hooks[backend] = manager.hook
        return log("info", "plugin loaded", plugin=self.name, backend=backend)

    def _version_mismatch(self) -> str:
        from packaging.requirements import Requirement

        for text in self._distribution.requires or ():
            needs = Requirement(text)
            applies = needs.name.lower() == "crosswire" and (
                not needs.marker or needs.marker.evaluate()
            )
            if applies and not needs.specifier.contains(core_version(), prereleases=True):
                return (
                    f"{self.version} needs crosswire{needs.specifier}, but this is crosswire "
                    f"{core_version()}: install versions that match"
                )
        return ""


def _caller(impl: pluggy.HookImpl) -> Callable[..., Any]:
    names = (*impl.argnames, *impl.kwargnames)
    return lambda **given: impl.function(**{name: given[name] for name in names if name in given})


def describe(error: BaseException) -> str:
    """An exception in one phrase."""
    return f"{type(error).__name__}: {error}"


@cache
def core_version() -> str:
    from importlib_metadata import version

    return version("crosswire")


def installed() -> tuple[Plugin, ...]:
    """Every plugin, none imported yet, in the order that settles ties."""
    with LOCK:
        return _discover()


@cache
def _discover() -> tuple[Plugin, ...]:
    from importlib_metadata import entry_points

    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=GROUP):
        assert entry.dist is not None
        found.setdefault(_short(entry.dist.name), []).append(entry)
    chosen = [_short(name) for name in settings.names("PLUGINS")]
    if unknown := [name for name in chosen if name not in found]:
        raise PluginError(
            f"CROSSWIRE_PLUGINS names {unknown[0]!r}, but the installed plugins are "
            f"{', '.join(sorted(found)) or 'none'}"
        )
    plugins = [Plugin(name, found[name]) for name in dict.fromkeys([*chosen, *sorted(found)])]
    for plugin in plugins:
        if chosen and plugin.name not in chosen:
            plugin.fail("disabled", "is left out of CROSSWIRE_PLUGINS")
    return tuple(plugins)


def _short(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower().removeprefix("crosswire-")


def serving(backend: str) -> list[Plugin]:
    """The plugins whose metadata names this backend."""
    return [p for p in installed() if backend in p.backends or EVERY_BACKEND in p.backends]
