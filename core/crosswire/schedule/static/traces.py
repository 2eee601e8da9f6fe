"""The traces of one function: finds the one that holds for a call, or makes it."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from operator import is_
from typing import Any

import numpy as np

from crosswire.errors import RetraceWarning, TraceError
from crosswire.plugin import Device
from crosswire.runtime import linalg_errors, selection
from crosswire.runtime.array import Array
from crosswire.schedule.static import data
from crosswire.schedule.static.call import StaticCall
from crosswire.schedule.static.proof import Proof
from crosswire.schedule.static.trees import Form, Leaves, flatten, form_of, types_of

TRACES_KEPT = 64
MANY_TRACES = 16
NO_KEYWORDS = (dict, ())

Key = tuple[Any, ...]
Found = tuple[StaticCall, list[Any]]
"""A trace, and the values of its tape."""


class Traces:
    """Shared by all threads that call the function."""

    def __init__(self, function: Callable[..., Any], devices: Sequence[Device]) -> None:
        self._function, self._devices = function, devices
        self.by_key: dict[Key, list[StaticCall]] = {}
        self.made = 0
        self.lock = threading.RLock()

    def find(
        self, key: Key, leaves: Leaves, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Found | None:
        for call in self.by_key.get(key, ()):
            if call.holds and not call.holds(self._function, args, kwargs):
                self.by_key.pop(key, None)
                return None
            if (numbers := call.tape.run(leaves.floats)) is not None:
                return call, numbers
        return None

    def trace(self, key: Key, leaves: Leaves, proof: Proof | None, most_launches: int = 0) -> Found:
        """Trace the function. With a proof, an error leaves no sign that it has run."""
        form: Form = (tuple, None, (tuple, None, *key[3:]), key[2])
        with _undoing(proof.captured if proof else []):
            call = StaticCall(self._function, form, leaves, self._devices, proof, most_launches)
        if not call.kept:
            self._keep(key, call, leaves.others)
        self.made += 1
        if self.made == MANY_TRACES and not proof:
            warnings.warn(
                f"{getattr(self._function, '__qualname__', self._function)} has been traced "
                f"{MANY_TRACES} times: with static=True, shapes and integers each select a trace, "
                "so hold what changes in an array, pass a float, or leave out static=True",
                RetraceWarning,
                stacklevel=4,
            )
        return call, list(call.tape.values)

    def _keep(self, key: Key, call: StaticCall, others: list[Any]) -> None:
        """Keep a trace until an array that it watches, or an object that selects it, is gone."""
        owner = weakref.ref(self)

        def forget(_: object) -> None:
            if (traces := owner()) is not None:
                traces.by_key.pop(key, None)

        watched = [*(ref() for ref in call.watched), *filter(_by_identity, others)]
        call.watched = [weakref.ref(x, forget) for x in watched if x is not None]
        self.by_key[key] = [call, *self.by_key.pop(key, ())][:TRACES_KEPT]
        for old in list(self.by_key)[:-TRACES_KEPT]:
            self.by_key.pop(old, None)


@contextmanager
def _undoing(captured: list[Any]) -> Iterator[None]:
    """Raise `TraceError` if a captured list or dict is changed, and put back what it held."""
    saved = [(x, x.copy()) for x in captured if type(x) in (list, dict)]
    try:
        yield
    finally:
        changed = [(x, before) for x, before in saved if not _same_items(x, before)]
        for x, before in changed:
            x.clear()
            x.update(before) if type(x) is dict else x.extend(before)
    if changed:
        raise TraceError("it changes a list or dict")


def _same_items(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(is_, data.items(a), data.items(b)))


def key_of(args: Sequence[Any], kwargs: dict[str, Any], static: bool) -> tuple[Key, Leaves]:
    """The device in use, the policy, the form of the keywords, and that of each argument."""
    leaves = _new_tuple(Leaves, ([], [], []))
    name = _name if static else _proven_name
    key: list[Any] = [selection.in_use(), linalg_errors.current(), NO_KEYWORDS]
    for x in args:
        if type(x) is Array:
            leaves[0].append(x)
            key.append(x._spec if x._base is None or x._spec.ndim else form_of(x))
        else:
            key.append(flatten(x, leaves, name))
    if kwargs:
        key[2] = flatten(kwargs, leaves, name)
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
    """What stands for an argument that selects the trace of a function with ``static=True``."""
    if _by_identity(x) and not isinstance(x, list | dict | set | np.ndarray):
        return id(x)
    if _hashable(x):
        return x, types_of(x)
    raise TypeError(
        f"with static=True, an argument cannot be a {type(x).__name__}: pass Crosswire arrays "
        "(see asarray), numbers, hashable values, or tuples, lists and dicts of those"
    )


def _proven_name(x: Any) -> Hashable:
    """The same where the trace has a proof, which checks all that it reads of an object."""
    if isinstance(x, complex | np.generic | np.dtype | range | slice):
        return repr(x)
    return id(x)
