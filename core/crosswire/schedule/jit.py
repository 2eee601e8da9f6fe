"""``jit``: finds the trace that holds for a call's arguments, or makes one."""

from __future__ import annotations

import functools
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from crosswire.errors import OutOfMemoryError, RetraceWarning
from crosswire.plugin import Device
from crosswire.runtime import selection
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, active
from crosswire.runtime.selection import DeviceLike
from crosswire.schedule.profile import Profiler
from crosswire.schedule.tracing.trees import Form, Leaves, flatten

if TYPE_CHECKING:
    from crosswire.schedule.compiled import Compiled
    from crosswire.schedule.plan import Plan

P = ParamSpec("P")
R = TypeVar("R")

TRACES_KEPT = 64
MANY_TRACES = 16

_NO_KEYWORDS = (dict, ())
_EVERY: weakref.WeakSet[Jitted[..., Any]] = weakref.WeakSet()
_INHERITED: list[object] = []


class Jitted(Generic[P, R]):
    """A function under `jit`."""

    def __init__(self, function: Callable[P, R], devices: Sequence[DeviceLike] | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._devices = function, devices
        self._traces: dict[Hashable, list[Compiled]] = {}
        self._has_direct = False
        self._leaked: set[Hashable] = set()
        self._lock = threading.RLock()
        self.traces = 0
        """How often the function has been traced."""
        _EVERY.add(self)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        dispatcher = active()
        if self._has_direct and dispatcher is EAGER and not kwargs:
            # `_key` and `_find` for arrays alone, as calling those costs half a small kernel.
            specs: list[Any] = [selection.in_use(), _NO_KEYWORDS]
            for x in args:
                if type(x) is not Array:
                    break
                specs.append(x._spec)
            else:
                for compiled in self._traces.get(tuple(specs), ()):
                    if compiled.direct and compiled.holds():
                        return compiled.direct(args)
        if dispatcher is not EAGER and not isinstance(dispatcher, Profiler):
            return self._function(*args, **kwargs)
        key, leaves = _key(args, kwargs)
        arrays = leaves[0]
        compiled, numbers = self._find(key, leaves[1]) or self._trace(key, leaves)
        if compiled.aliased and compiled.aliased(arrays):
            if self._devices and arrays:
                # Eager code could not mix devices. Captured arrays are traced with their overlaps.
                return Jitted(lambda: self._function(*args, **kwargs), self._devices)()
            return self._function(*args, **kwargs)
        try:
            if compiled.direct and dispatcher is EAGER:
                return compiled.direct(arrays + numbers)
            return compiled(arrays, numbers, dispatcher is not EAGER)
        except OutOfMemoryError:
            # The plan was made for the memory that was free then.
            self._traces.pop(key, None)
            raise

    def plan(self, *args: P.args, **kwargs: P.kwargs) -> Plan:
        """What a call with these arguments would run, where and why. Nothing is written."""
        from crosswire.schedule.plan import Plan

        key, leaves = _key(args, kwargs)
        with EAGER.installed():
            compiled, _ = self._find(key, leaves.floats) or self._trace(key, leaves)
            return Plan.of(compiled.replay)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        if getattr(self._function, "__globals__", {}).get(name) is self:
            if self.__module__ != "__main__":
                return name
            # A Dask worker has another `__main__`, so cloudpickle must get the function itself, to
            # send its code. Plain pickle sends a name, and finds the function under this one.
            self._function.__qualname__ = f"{name}.__wrapped__"
        return Jitted, (self._function, self._devices)

    def _find(self, key: Hashable, floats: list[Any]) -> tuple[Compiled, list[Any]] | None:
        for compiled in self._traces.get(key, ()):
            if not compiled.holds():
                self._traces.pop(key, None)
                return None
            if (numbers := compiled.tape.run(floats)) is not None:
                return compiled, numbers
        return None

    def _trace(self, key: tuple[Any, ...], leaves: Leaves) -> tuple[Compiled, list[Any]]:
        from crosswire.schedule.compiled import Compiled

        with self._lock:
            if found := self._find(key, leaves.floats):
                return found
            devices = list(dict.fromkeys(map(selection.device, self._devices or ())))
            form: Form = (tuple, None, (tuple, None, *key[2:]), key[1])
            with EAGER.installed():
                compiled = Compiled(self._function, form, leaves, devices)
            # What kept a traced array may be state that the next call reads: tracing that one too
            # shows it.
            if compiled.leaked and key not in self._leaked:
                self._leaked.add(key)
            elif not compiled.advanced:
                self._keep(key, compiled, leaves.others)
            self.traces += 1
            if self.traces == MANY_TRACES:
                warnings.warn(
                    f"{getattr(self, '__qualname__', self._function)} has been traced "
                    f"{MANY_TRACES} times: shapes, integers and variables that it or its caller "
                    "rebinds each select a trace, so hold what changes in an array or pass a float",
                    RetraceWarning,
                    stacklevel=3,
                )
            return compiled, compiled.tape.values

    def _keep(self, key: Hashable, compiled: Compiled, others: list[Any]) -> None:
        """Keep a trace until an array that it captured, or an object that selects it, is gone."""
        owner = weakref.ref(self)

        def forget(_: object) -> None:
            if (jitted := owner()) is not None:
                jitted._traces.pop(key, None)

        watched = [*(ref() for ref in compiled.watched), *filter(_by_identity, others)]
        compiled.watched = [weakref.ref(x, forget) for x in watched if x is not None]
        self._has_direct |= compiled.direct is not None
        self._traces[key] = [compiled, *self._traces.pop(key, ())][:TRACES_KEPT]
        for old in list(self._traces)[:-TRACES_KEPT]:
            self._traces.pop(old, None)


class _Bound(functools.partial[Any]):
    """A jitted method of one object."""

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        return self.func.plan(*self.args, *args, **kwargs)  # type: ignore[attr-defined]


def _after_fork() -> None:
    # Traces hold the parent's drivers. They are kept alive, so that no finaliser calls one.
    for jitted in _EVERY:
        _INHERITED.append(jitted._traces)
        jitted._traces, jitted._lock = {}, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], Leaves]:
    """The default device, the form of the keywords, and that of each positional argument."""
    leaves = _new_tuple(Leaves, ([], [], []))
    key: list[Any] = [selection.in_use(), _NO_KEYWORDS]
    for x in args:
        if type(x) is Array:
            leaves[0].append(x)
            key.append(x._spec)
        else:
            key.append(flatten(x, leaves, _name))
    if kwargs:
        key[1] = flatten(kwargs, leaves, _name)
    return tuple(key), leaves


_new_tuple = tuple.__new__


def _by_identity(x: Any) -> bool:
    hasher: object = type(x).__hash__
    return type(x).__weakrefoffset__ != 0 and (hasher is object.__hash__ or not _hashable(x))


def _hashable(x: Any) -> bool:
    try:
        hash(x)
    except TypeError:
        return False
    return True


def _name(x: Any) -> Hashable:
    """What stands for an argument that selects the trace."""
    if _by_identity(x) and not isinstance(x, list | dict | set | np.ndarray):
        return id(x)
    if _hashable(x):
        return repr(x) if isinstance(x, complex) else x
    raise TypeError(
        f"an argument of a jitted function cannot be a {type(x).__name__}: pass Crosswire arrays "
        "(see asarray), numbers, hashable values, or tuples, lists and dicts of those"
    )


@overload
def jit(fn: Callable[P, R], *, devices: Sequence[DeviceLike] | None = None) -> Jitted[P, R]: ...
@overload
def jit(
    fn: None = None, *, devices: Sequence[DeviceLike] | None = None
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(fn: Any = None, *, devices: Sequence[DeviceLike] | None = None) -> Any:
    """Trace a function once for each form of its arguments; fuse, place, overlap and replay it.

    Without ``devices``, work stays where its data is. With them, each op goes to the one that has
    it, has room and is fastest, and arrays of several devices may meet in one op.

    >>> @cw.jit
    ... def centre(x, scale):
    ...     return (x - cw.mean(x)) * scale
    >>> print(centre(cw.asarray([1.0, 2.0, 6.0]), 0.5))
    [-1.  -0.5  1.5]
    """
    if isinstance(devices, str | Device):
        devices = [devices]
    if devices is not None and not (devices := list(devices)):
        raise ValueError(
            "jit needs at least one device, or devices=None to leave work with its data"
        )
    if fn is None:
        return functools.partial(jit, devices=devices)
    if not callable(fn):
        raise TypeError(f"jit takes a function, not {type(fn).__name__}: name devices as devices=")
    return Jitted(fn, devices)
