"""A function under ``jit``: each call replays a trace, or runs its Python and is recorded."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

from crosswire.errors import OutOfMemoryError, TraceError
from crosswire.interop import pickling
from crosswire.plugin import Device
from crosswire.runtime import linalg_errors, selection
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, Dispatcher, active
from crosswire.runtime.pending import OPEN
from crosswire.runtime.selection import DeviceLike
from crosswire.schedule.deferring import calling
from crosswire.schedule.deferring.pieces import Pieces
from crosswire.schedule.deferring.record import RETURN, LiveRecord, Ran
from crosswire.schedule.deferring.sealing import Seal
from crosswire.schedule.plan import Plan
from crosswire.schedule.profile import Profiler
from crosswire.schedule.recording.record import local
from crosswire.schedule.recording.tracer import TooLong
from crosswire.schedule.static.call import MOST_PROVEN_LAUNCHES
from crosswire.schedule.static.data import Unprovable
from crosswire.schedule.static.proof import Inlined, Proof
from crosswire.schedule.static.traces import NO_KEYWORDS, Found, Key, Traces, key_of
from crosswire.schedule.static.trees import Leaves, flatten

P = ParamSpec("P")
R = TypeVar("R")

TRACE_COST = 256
"""Calls. Without ``static=True``, a function earns one attempt to skip its Python in this many."""
FIRST_TRACES = 8
"""The attempts that it starts with. One that fails ends them."""
MOST_DEBT = 64 * TRACE_COST
"""Each failure in a row delays the next attempt further, by at most this many calls."""
LONG_TRACES = 2
"""How many traces of a function may ever be longer than usual, as each takes much memory."""

_EVERY: weakref.WeakSet[Jitted[..., Any]] = weakref.WeakSet()
_INHERITED: list[object] = []
_in_use, _policy = selection.in_use, linalg_errors.current


class Jitted(Inlined, Generic[P, R]):
    """A function under `jit`."""

    def __init__(
        self, function: Callable[P, R], devices: Sequence[DeviceLike] | None, static: bool
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._wanted, self._static = function, devices, static
        self._transparent = not (devices or static)
        self._binds = _binds(function)
        self._start()
        _EVERY.add(self)

    def _start(self) -> None:
        self._devices: list[Device] = []  # Found at the first call.
        self._traces = Traces(self._function, self._devices)
        self._pieces, self._seal = Pieces(self._devices), Seal(self._function)
        self._idle: list[LiveRecord] = []
        self._has_direct = False
        self._credit, self._debt = FIRST_TRACES * TRACE_COST, 0
        self._why, self._long_traces = "", 0 if self._wanted else LONG_TRACES

    @property
    def traces(self) -> int:
        """How many plans the function has had. One that only runs op by op counts that as one."""
        return self._traces.made + self._pieces.made or int(bool(self._why))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        dispatcher = active()
        if dispatcher is not EAGER:
            if not isinstance(dispatcher, Profiler):
                return self._nested(dispatcher, args, kwargs)
        elif self._has_direct and not (kwargs or OPEN):
            # `key_of` and `find` for arrays alone, as calling those costs half a small kernel.
            specs: list[Any] = [_in_use(), _policy(), NO_KEYWORDS]
            for x in args:
                if type(x) is not Array or not (x._spec.ndim or x._base is None):
                    break
                specs.append(x._spec)
            else:
                for call in self._traces.by_key.get(tuple(specs), ()):
                    if call.direct and (not call.holds or call.holds(self._function, args, kwargs)):
                        return call.direct(args)  # type: ignore[return-value]
        self._credit += 1
        if (self._traces.by_key or self._credit >= TRACE_COST) and (
            traced := self._traced(args, kwargs, self._credit >= TRACE_COST)
        ):
            key, arrays, (call, numbers) = traced
            try:
                return call(arrays, numbers, dispatcher is not EAGER)
            except OutOfMemoryError:
                # The plan was made for the memory that was free then.
                self._traces.by_key.pop(key, None)
                raise
        return self._run(self._function, args, kwargs, dispatcher)

    def _nested(self, dispatcher: Dispatcher, args: Any, kwargs: Any) -> Any:
        """Inside another jitted function, its ops join that one's, unless it has options."""
        if self._transparent or not isinstance(dispatcher, calling.Deferring):
            return self._function(*args, **kwargs)
        dispatcher.finish()
        with getattr(local.record, "outer", EAGER).installed():
            return self(*args, **kwargs)

    def _traced(
        self, args: Any, kwargs: Any, may_trace: bool
    ) -> tuple[Key, list[Array], Found] | None:
        """The trace that stands for this call, if Python can be skipped."""
        traces = self._traces
        try:
            key, leaves = key_of(args, kwargs, self._static)
        except RecursionError:
            if self._static:
                raise
            self._credit, self._why = 0, "an argument holds itself"
            return None
        found = traces.find(key, leaves, args, kwargs)
        if found is None and may_trace:
            with traces.lock:
                found = traces.find(key, leaves, args, kwargs) or self._trace(
                    key, leaves, args, kwargs
                )
        if found is None:
            return None
        if (aliased := found[0].aliased) and aliased(leaves[0]):
            self._why = "memory that it writes is read-only, or has two names"
            return None
        return key, leaves[0], found

    def _trace(self, key: Key, leaves: Leaves, args: Any, kwargs: Any) -> Found | None:
        if self._wanted and not self._devices:
            self._devices += dict.fromkeys(map(selection.device, self._wanted))
        if self._static:
            found = self._traces.trace(key, leaves, None)
        else:
            try:
                proof = Proof(self._function, args, kwargs)
                self._seal.offer(proof)
                if proof.effect:
                    raise Unprovable(proof.effect)
                most_launches = MOST_PROVEN_LAUNCHES if self._long_traces else 0
                found = self._traces.trace(key, leaves, proof, most_launches)
                self._long_traces -= found[0].is_long
            except Exception as error:
                if type(error) is TooLong and error.limit == MOST_PROVEN_LAUNCHES:
                    self._long_traces = 0
                self._credit = -self._debt
                self._debt = min(4 * self._debt + TRACE_COST, MOST_DEBT)
                # A proven function has done nothing yet. Running it raises any error of its own.
                plain = isinstance(error, Unprovable | TraceError) and str(error).startswith("it ")
                self._why = str(error) if plain or type(error) is Unprovable else _failure(error)
                return None
            self._credit, self._debt = min(self._credit, FIRST_TRACES * TRACE_COST) - TRACE_COST, 0
        self._has_direct |= found[0].direct is not None
        return found

    def _run(
        self,
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
        outer: Dispatcher,
        log: list[Ran] | None = None,
    ) -> Any:
        """Call the function's Python, and record its ops."""
        idle, seal = self._idle, self._seal
        try:
            record = idle.pop()
        except IndexError:
            record = LiveRecord(self._pieces)
        record.begin(
            outer, seal.roots(args, kwargs) if seal.reached and not self._pieces.slight else (), log
        )
        if self._devices:
            leaves = Leaves([], [], [])
            flatten((args, kwargs), leaves, id)
            record.movable = {id(x._root) for x in leaves.arrays}
        result = calling.call(function, args, kwargs, record, bool(self._devices))
        if record.met_shared:
            seal.examine(args, kwargs)
        idle.append(record)
        return result

    def plan(self, /, *args: P.args, **kwargs: P.kwargs) -> Plan:
        """What a call with these arguments runs, where and why.

        Unless its Python is skipped, the function is called. Its ops run only if it reads a value
        or keeps an array.
        """
        with EAGER.installed():
            if traced := self._traced(args, kwargs, may_trace=True):
                why = "static=True" if self._static else "its code and data are unchanged and known"
                return Plan.of([(traced[2][0].compiled.replay, "", "")], True, why)
            log: list[Ran] = []
            self._run(calling.rehearsing(self._function), args, kwargs, EAGER, log)
            pieces = [(p.compiled.replay, "" if why is RETURN else why, at) for p, why, at in log]
            return Plan.of(pieces, False, self._why)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None or not self._binds else _Bound(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        if getattr(self._function, "__globals__", {}).get(name) is self:
            if self.__module__ != "__main__":
                return name
            # A Dask worker has another `__main__`, so cloudpickle must get the function itself, to
            # send its code. Plain pickle sends a name, and finds the function under this one.
            self._function.__qualname__ = f"{name}.__wrapped__"
        return pickling.of_jitted(self._function, self._wanted, static=self._static)


def _binds(function: Any) -> bool:
    """Whether a callable that is an attribute of a class takes the instance as first argument."""
    if isinstance(function, Jitted):
        return function._binds
    if isinstance(function, functools.partial):
        return sys.version_info >= (3, 14)
    unbound = isinstance(function, staticmethod | MethodType)
    return hasattr(type(function), "__get__") and not unbound


def _failure(error: Exception) -> str:
    if isinstance(error, TraceError):
        return "it reads an array's values"
    return f"it raises {type(error).__name__}"


class _Bound(functools.partial[Any]):
    """A jitted method of one object."""

    @property
    def __self__(self) -> Any:
        return self.args[0]

    def __eq__(self, other: object) -> bool:
        return type(other) is _Bound and self.func is other.func and self.args[0] is other.args[0]

    def __hash__(self) -> int:
        return hash((self.func, id(self.args[0])))

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        return self.func.plan(*self.args, *args, **kwargs)  # type: ignore[attr-defined]


def _after_fork() -> None:
    # Plans hold the parent's drivers. They are kept alive, so that no finaliser calls one.
    for jitted in _EVERY:
        _INHERITED.append((jitted._traces, jitted._pieces))
        jitted._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
