"""Decides who runs a call: a plugin's kernel, the library, the portable definition or the host."""

import os
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from crosswire.errors import OutOfMemoryError, PluginError, PluginWarning, UnsupportedError
from crosswire.log import log
from crosswire.ops.reduce import widens
from crosswire.plugin import (
    Call,
    Convert,
    Device,
    DType,
    Kernel,
    Spec,
    Unsupported,
    dtypes,
    library_kernel,
)
from crosswire.plugin.journal import watched
from crosswire.runtime import discovery
from crosswire.runtime.reference import REFERENCE

Refusals = list[tuple[str, str]]

_SIZE = attrgetter("size")

_RESULT_DTYPES: dict[str, tuple[str, Callable[[DType, DType], bool]]] = {
    "matmul": ("out_dtype", lambda given, result: result in (given, dtypes.widened(given))),
    "reduce": ("dtype", widens),
    "scan": ("dtype", widens),
}
"""By family: the parameter that names the result's dtype, and whether it suits an input's."""

_LOCKS: defaultdict[Device, threading.RLock] = defaultdict(threading.RLock)
asking = _LOCKS.__getitem__
"""The lock under which a device's hooks are asked, so that a kernel is compiled once."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)


class Route(NamedTuple):
    """How one signature runs, and who declined it on the way, with their reasons."""

    call: Call
    kind: Literal["kernel", "library", "convert", "portable", "constant", "host"]
    plugin: str = "core"
    kernel: Kernel | None = None
    converted: tuple[Spec, ...] = ()
    declined: tuple[tuple[str, str], ...] = ()

    @property
    def reasons(self) -> str:
        return "; ".join(f"{who}: {why}" for who, why in self.declined)


def resolve(call: Call) -> Route:
    """The first way that can run the call."""
    with asking(call.device):
        route = Route(call, "constant") if needs_no_kernel(call) else _first_way(call)
    log("debug", "routed", call=call, kind=route.kind, plugin=route.plugin)
    return route


def needs_no_kernel(call: Call) -> bool:
    """Whether the call writes no element, or the same number to each."""
    if call.op.family == "kernel":
        return not (call.op.writes or call.outputs)
    if call.op.updates:
        return not all(map(_SIZE, call.inputs[:2]))
    return call.constant is not None or not any(map(_SIZE, call.outputs))


def _first_way(call: Call) -> Route:
    op, backend = call.op, call.device.runtime
    # In a forked child this raises, before any hook is asked.
    working_dtype = backend.working_dtype
    declined: Refusals = []
    plugin, answer = _best_answer(call, declined)
    if isinstance(answer, Kernel):
        kind: Literal["library", "kernel"] = "library" if answer.library else "kernel"
        return Route(call, kind, plugin, answer, (), tuple(declined))
    if answer is not None:
        return _converting(call, plugin, answer.inputs, declined)

    working = tuple(
        spec if (dtype := working_dtype(spec.dtype)) == spec.dtype else spec.dense(dtype)
        for spec in call.inputs
    )
    if not op.exact and any(
        a is not b and not a.scalar for a, b in zip(working, call.inputs, strict=True)
    ):
        return _converting(call, "core", working, declined)
    if kernel := _from_library(call, declined):
        return Route(call, "library", backend.name, kernel, (), tuple(declined))
    # A single elementwise op has a program too, but nothing simpler to be written in.
    if op.portable or (call.program and op.family != "elementwise"):
        return Route(call, "portable", declined=tuple(declined))
    if op.family == "kernel" and not declined:
        declined.append((backend.name, "it has no compiler for kernels"))
    route = Route(call, "host", REFERENCE.backend, declined=tuple(declined))
    if call.device is REFERENCE:
        raise UnsupportedError(f"nothing can run {call} ({route.reasons})")
    return route


def _converting(call: Call, plugin: str, inputs: tuple[Spec, ...], declined: Refusals) -> Route:
    """The route that asks again with other inputs, and rounds the results to the call's outputs.

    Where a parameter names a result dtype that the op does not allow for those inputs, the second
    call asks for the inputs' own.
    """
    key, allows = _RESULT_DTYPES.get(call.op.family, ("", None))
    if allows and call.params.get(key) is not None:
        given = inputs[0].dtype
        if given != call.inputs[0].dtype and not allows(given, call.params[key]):
            call = replace(call, params={**call.params, key: given})
    return Route(call, "convert", plugin, None, inputs, tuple(declined))


def _best_answer(call: Call, declined: Refusals) -> tuple[str, Kernel | Convert | None]:
    """The first offer of the highest priority, if there is any, and its plugin's name."""
    winner, best = "", None
    for plugin in () if call.device is REFERENCE else discovery.serving(call.device.backend):
        if (offer := _first_offer(plugin, call, declined)) is None:
            continue
        if best is None:
            winner, best = plugin.name, offer
        elif offer.priority > best.priority:
            declined.append((winner, "outranked"))
            winner, best = plugin.name, offer
        else:
            declined.append((plugin.name, "outranked"))
    if best is None or best.priority < 0:
        # An error here is raised, as the host cannot stand in for a backend's copies.
        own = call.device.runtime.kernel(call)
        if isinstance(own, Unsupported):
            declined.append((call.device.backend, own.reason))
        elif own is not None:
            winner = call.device.backend
            best = watched(call, own) if isinstance(own, Kernel) else own
    return winner, best


def _first_offer(
    plugin: discovery.Plugin, call: Call, declined: Refusals
) -> Kernel | Convert | None:
    family = call.hook
    for name in (family, "fused") if call.program and family != "fused" else (family,):
        for hook in plugin.implementations(call.device.backend, f"crosswire_{name}"):
            answer = _ask(plugin.name, hook, call)
            if isinstance(answer, Unsupported):
                declined.append((plugin.name, answer.reason))
            elif answer is not None:
                return answer
    return None


def _ask(plugin: str, hook: Any, call: Call) -> Kernel | Convert | Unsupported | None:
    try:
        answer = hook(call=call)
        if answer is not None and not isinstance(answer, (Kernel, Convert, Unsupported)):
            raise PluginError(f"its answer is {answer!r}, not a Kernel, Unsupported or None")
        if isinstance(answer, Convert) and answer.inputs == call.inputs:
            raise PluginError("it asks to convert the inputs to what they are")
    except OutOfMemoryError:
        raise
    except (Exception, SystemExit) as error:
        reason = f"its hook failed: {discovery.describe(error)}"
        warnings.warn(f"plugin {plugin!r}, asked for {call}: {reason}", PluginWarning, stacklevel=1)
        return Unsupported(reason)
    return answer


def _from_library(call: Call, declined: Refusals) -> Kernel | None:
    backend, library = call.device.runtime, call.op.library
    if library is None or (xp := backend.namespace) is None:
        return None
    reason = backend.declines(call)
    if reason is None:
        try:
            function = (
                _by_name(xp, library, call) if isinstance(library, str) else library(xp, call)
            )
        except AttributeError as error:
            reason = str(error)
        else:
            return library_kernel(call, function, f"{xp.__name__}.{call.op.name}")
    declined.append((xp.__name__, reason))
    return None


def _by_name(xp: Any, name: str, call: Call) -> Any:
    function, params = attrgetter(name)(xp), call.params
    return lambda *arrays: function(*arrays, **params)
