"""Finds plugins by their metadata, and imports each only when a backend that it names is wanted."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import pluggy

from crosswire import settings
from crosswire.errors import SettingError
from crosswire.log import log
from crosswire.plugin import Kernel, hooks, journal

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
    A failure on one of its backends leaves the others working.
    """

    def __init__(self, name: str, distribution: Any, entry_points: list[EntryPoint]) -> None:
        self._distribution = distribution
        self._entry_points = entry_points
        self._hooks: dict[str, dict[str, list[Callable[..., Any]]]] = {}
        self._failed: set[str] = set()
        self.name = name
        self.backends = tuple(dict.fromkeys(entry.name.lower() for entry in entry_points))
        self.status, self.reason = READY, ""

    @property
    def distribution(self) -> str:
        """The name that pip knows it by."""
        return str(self._distribution.name)

    @property
    def version(self) -> str:
        return str(self._distribution.version)

    def __repr__(self) -> str:
        return f"<plugin {self.name} {self.version}: {self.reason or self.status}>"

    def fail(self, status: str, reason: str, backend: str = EVERY_BACKEND) -> None:
        """Record why it is not used, and ask it no more for this backend."""
        self._failed.add(backend)
        self.status, self.reason = status, f"plugin {self.name!r} {reason}"
        log("info", "plugin not used", plugin=self.name, status=status, reason=reason)

    def implementations(self, backend: str, hook: str) -> list[Callable[..., Any]]:
        """Its functions for a hook, each to be called alone with the hook's arguments by name."""
        if backend not in self._hooks:
            with LOCK:
                if backend not in self._hooks and self._works(backend):
                    self._load(backend)
        if self._failed and not self._works(backend):
            return []
        return self._hooks[backend].get(hook, [])

    def _works(self, backend: str) -> bool:
        return backend not in self._failed and EVERY_BACKEND not in self._failed

    def _load(self, backend: str) -> None:
        try:
            if mismatch := self._version_mismatch():
                return self.fail("incompatible", mismatch)
            manager = pluggy.PluginManager("crosswire")
            manager.add_hookspecs(hooks)
            for entry in self._entry_points:
                wanted = entry.name.lower() in (backend, EVERY_BACKEND)
                if wanted and not manager.is_registered(module := entry.load()):
                    manager.register(module, entry.name)
            manager.check_pending()
        except SettingError:
            raise
        except (Exception, SystemExit) as error:
            return self.fail("broken", f"failed to load: {describe(error)}", backend)
        self._hooks[backend] = {
            name: [_caller(impl) for impl in hook.get_hookimpls()]
            for name, hook in vars(manager.hook).items()
        }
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
    """A hook has no argument but ``call``, which an implementation need not take."""
    takes_call = "call" in (*impl.argnames, *impl.kwargnames)

    def ask(**given: Any) -> Any:
        answer = impl.function(**given) if takes_call else impl.function()
        return journal.watched(given["call"], answer) if isinstance(answer, Kernel) else answer

    return ask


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
    found = _scan()
    chosen = [_short(name) for name in settings.names("PLUGINS")]
    if unknown := [name for name in chosen if name not in found]:
        raise SettingError(
            f"CROSSWIRE_PLUGINS names {unknown[0]!r}, but the installed plugins are "
            f"{', '.join(sorted(found)) or 'none'}"
        )
    plugins = [found[name] for name in dict.fromkeys([*chosen, *sorted(found)])]
    for plugin in plugins:
        if chosen and plugin.name not in chosen:
            plugin.fail("disabled", "is left out of CROSSWIRE_PLUGINS")
    return tuple(plugins)


def _scan() -> dict[str, Plugin]:
    """The plugins by name. Of two with one name, the first on the path counts, as for imports."""
    from importlib_metadata import distributions

    found: dict[str, Plugin] = {}
    for distribution in distributions():
        # One by one, as any package's malformed metadata would end a call of `entry_points()`.
        try:
            if entries := list(distribution.entry_points.select(group=GROUP)):
                name = _short(distribution.name)
                found.setdefault(name, Plugin(name, distribution, entries))
        except Exception as error:
            where = distribution.locate_file("")
            log("warning", "metadata not read", folder=where, reason=describe(error))
    return found


def _short(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower().removeprefix("crosswire-")


@lru_cache(maxsize=256)
def serving(backend: str) -> tuple[Plugin, ...]:
    """The plugins whose metadata names this backend."""
    return tuple(p for p in installed() if backend in p.backends or EVERY_BACKEND in p.backends)
