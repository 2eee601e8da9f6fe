"""Finds the variables that a function reads, so that a trace is dropped when one is rebound.

The search starts at the function's globals and closure, and goes on through the functions, objects,
lists and dicts that those hold, by the names that the code mentions.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from inspect import getattr_static
from itertools import chain
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from crosswire.plugin import HostArray
from crosswire.runtime.array import Abstract
from crosswire.schedule.tracing.mentions import consulted, mentioned

LONG = 512
"""Items. The numbers and strings of a longer container are checked in one sweep, not one by one."""
MOST_FOUND = 16384
"""Variables. A function that reaches more is traced anew at each call."""
SMALL_TABLE = 1 << 16
"""Bytes of a NumPy array whose contents are checked even if the trace made no array from any."""

_HOLD_USERS_VALUES = {"argparse", "collections", "types"}
_LIBRARIES = {"crosswire", "numpy", "scipy", *sys.stdlib_module_names} - _HOLD_USERS_VALUES
# Not `==`: that of a dataclass mentions every field, so a change to any would retrace.
_OPERATORS = {name.strip("_") for name in operator.__all__} - {"eq", "ne"}
_PROTOCOLS = {"array", "bool", "enter", "float", "getattr", "int", "iter", "len", "missing", "next"}
_CALLED_BY_SYNTAX = [
    f"__{side}{name}__" for name in sorted(_OPERATORS | _PROTOCOLS) for side in ("", "r")
]
_PLAIN = {bool, bytes, complex, float, int, str, type(None)}
_MUTABLE = (list, deque, dict)
_CONTAINERS = (*_MUTABLE, MappingProxyType)


@dataclass(eq=False, slots=True)
class Binding:
    """An item or an attribute, with what it held."""

    holder: Any
    key: Any
    value: Any
    name: str | None
    """What code calls it, or for an item, what holds it."""
    is_item: bool = True

    @property
    def current(self) -> Any:
        with contextlib.suppress(LookupError, ValueError, AttributeError):
            return self.holder[self.key] if self.is_item else getattr(self.holder, self.key)
        return None

    def restore(self) -> None:
        if not self.is_item:
            setattr(self.holder, self.key, self.value)
        elif isinstance(self.holder, _MUTABLE):
            self.holder[self.key] = self.value


class Bindings:
    """What some functions and objects refer to, before they are traced."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.found: list[Binding] = []
        self._lengths: list[tuple[Any, int, str | None]] = []
        self._names: dict[str, None] = dict.fromkeys(_CALLED_BY_SYNTAX)
        self._codes: list[CodeType] = []
        self._sets: list[set[Any]] = []
        self._long: list[tuple[Any, tuple[Any, ...], str | None]] = []
        self._tables: list[tuple[HostArray, bytes | None, str | None]] = []
        self._objects: list[Any] = []
        self._seen: set[Any] = set()
        self._pending: deque[tuple[Any, str | None]] = deque((root, None) for root in roots)
        while self._pending:
            while self._pending:
                x, name = self._pending.popleft()
                if self._is_new(id(x)):
                    self._visit(x, name)
            # Code that was found later may name more of their attributes.
            for x in self._objects:
                self._attributes(x)

    def _is_new(self, mark: Any) -> bool:
        new = mark not in self._seen
        self._seen.add(mark)
        return new

    def _add(self, binding: Binding, follow: bool = True) -> None:
        place = id(binding.holder), binding.key, binding.is_item
        if len(self.found) <= MOST_FOUND and self._is_new(place):
            self.found.append(binding)
            if follow:
                self._pending.append((binding.value, binding.name))

    def _visit(self, x: Any, name: str | None) -> None:
        """Go on from a value, which code knows by this name."""
        self._pending.extend((value, name) for value in _wrapped(x))
        if isinstance(x, str) and x.isidentifier():
            self._names[x] = None  # It may be given to `getattr`.
        elif isinstance(x, set):
            self._sets.append(x)
        elif isinstance(x, np.ndarray):
            self._tables.append((x, x.tobytes() if x.nbytes <= SMALL_TABLE else None, name))
        elif isinstance(x, _CONTAINERS) and len(self.found) <= MOST_FOUND:
            self._lengths.append((x, len(x), name))
            items: Iterable[tuple[Any, Any]]
            items = enumerate(x) if isinstance(x, list | deque) else x.items()
            if len(x) > LONG:
                self._long.append((x, tuple(_contents(x)), name))
                items = [item for item in items if type(item[1]) not in _PLAIN]
            for key, value in items:
                self._add(Binding(x, key, value, name))
        if _is_library(x):
            return
        self._objects.append(x)
        if isinstance(x, FunctionType):
            self._function(x)
        elif isinstance(x, type) and isinstance(x.__init__, FunctionType):  # type: ignore[misc]
            self._pending.append((x.__init__, name))  # type: ignore[misc]

    def _function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        # A constructor sets every attribute of its objects, which says nothing of what is read.
        names = sorted(consulted(code)) if code.co_name == "__init__" else mentioned(code)
        self._codes.append(code)
        self._names.update(dict.fromkeys(names))
        # IPython's autoreload changes code in place. A local function must be left free to die.
        if "<" not in code.co_qualname:
            self._add(Binding(function, "__code__", code, None, is_item=False), follow=False)
        for name in names:
            if name in scope:
                self._add(Binding(scope, name, scope[name], name))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                self._add(Binding(cell, "cell_contents", cell.cell_contents, name, is_item=False))

    def _attributes(self, x: Any) -> None:
        kind = x if isinstance(x, type) else type(x)
        own = {} if x is kind else getattr(x, "__dict__", {})
        installed = isinstance(x, ModuleType) and "-packages" in (own.get("__file__") or "")
        for name in [name for name in own if name in self._names]:
            self._add(Binding(own, name, own[name], name), follow=not installed)
        for base in kind.__mro__:
            for name, value in vars(base).items() if not _is_library(base) else ():
                if name not in self._names or name in own:
                    continue
                slot = isinstance(value, MemberDescriptorType) and x is not kind
                # A class's plain value is read through the object, which may yet get its own.
                if (slot or not hasattr(value, "__get__")) and getattr_static(x, name) is value:
                    self._add(Binding(x, name, getattr(x, name, None), name, is_item=False))
                elif self._is_new((id(base), name)):
                    self._add(Binding(vars(base), name, value, name))

    def advanced(self) -> bool:
        """Whether the trace changed a Python value that it also reads, as no replay would.

        So it may have, where it reaches too many variables to tell.
        """
        if len(self.found) > MOST_FOUND:
            return True
        changed = [b.name for b in self.found if _differs(b.value, b.current)]
        changed += [name for x, length, name in self._lengths if len(x) != length]
        changed += [name for x, old, name in self._long if any(map(_differs, old, _contents(x)))]
        changed += [name for x, old, name in self._tables if old and x.tobytes() != old]
        return any(
            name is None or name in consulted(code) for name in set(changed) for code in self._codes
        )

    def check(self, uploads: bool) -> Callable[[], bool]:
        """What says whether all is as now. With ``uploads``, the trace made arrays of NumPy's."""
        # One expression: a loop over the facts takes four times as long, at every call.
        terms = ["True"]
        scope: dict[str, Any] = {}
        for template, *values in self._facts(uploads):
            names = [f"v{len(scope) + i}" for i in range(len(values))]
            scope.update(zip(names, values, strict=True))
            terms.append(template.format(*names))
        exec(_CHECK.format(" and ".join(terms)), scope)
        return scope.pop("check")

    def _facts(self, uploads: bool) -> Iterator[tuple[Any, ...]]:
        """Templates of expressions, with their values. What the trace changed is left out."""
        resized = {id(x) for x, length, _ in self._lengths if len(x) != length}
        for x, length, _ in self._lengths:
            if id(x) not in resized:
                yield "len({}) == {}", x, length
        for x, contents, _ in self._long:
            if id(x) not in resized and _holds(x, contents):
                yield "{}({}, {})", _holds, x, contents
        for b in self.found:
            if b.current is not b.value or id(b.holder) in resized:
                continue
            if b.is_item:
                yield "{}[{}] is {}", b.holder, b.key, b.value
            else:
                yield f"{{}}.{b.key} is {{}}", b.holder, b.value
        for table, *_ in self._tables:
            if table.nbytes <= SMALL_TABLE or (uploads and table.flags.writeable):
                yield "{}.tobytes() == {}", table, table.tobytes()
        for members in self._sets:
            yield "{} == {}", members, frozenset(members)
        for x in self._objects:
            # A new attribute may hide a method, or be one that `getattr` found no value for.
            if hasattr(x, "__dict__") and not isinstance(x, FunctionType | ModuleType):
                yield "len({}) == {}", x.__dict__, len(x.__dict__)


_CHECK = """
def check():
    try:
        return {}
    except (LookupError, ValueError, AttributeError):
        return False
"""


def _contents(container: Any) -> Iterable[Any]:
    """Its items, or its keys and then their values."""
    if isinstance(container, list | deque):
        return container
    return chain(container, container.values())


def _holds(container: Any, contents: tuple[Any, ...]) -> bool:
    return all(map(operator.is_, _contents(container), contents))


def _wrapped(x: Any) -> Iterable[Any]:
    """The values that one holds for good."""
    if isinstance(x, staticmethod | classmethod):
        return [x.__func__]
    if isinstance(x, MethodType):
        return x.__func__, x.__self__
    if isinstance(x, functools.partial):
        return x.func, *x.args, *x.keywords.values()
    if isinstance(x, property):
        return [x.fget]
    if isinstance(x, functools.cached_property):
        return [x.func]
    if isinstance(x, tuple):
        return x if len(x) <= LONG else [item for item in x if type(item) not in _PLAIN]
    inner = [x.__wrapped__] if "__wrapped__" in getattr(x, "__dict__", ()) else []
    if isinstance(x, FunctionType) and not _is_library(x):
        inner += [x.__defaults__, x.__kwdefaults__]
    return inner


def _differs(old: Any, new: Any) -> bool:
    """A traced array does not count: reading one in a later trace is an error of its own."""
    if old is new or isinstance(new, Abstract):
        return False
    if type(old) is type(new) is tuple and len(old) == len(new):
        return any(map(_differs, old, new))
    return not (type(old) is type(new) in (int, float, str) and old == new)


def _is_library(x: Any) -> bool:
    if isinstance(x, ModuleType):
        module = x.__name__
    elif isinstance(x, FunctionType):
        module = x.__globals__.get("__name__", "")
    else:
        module = (x if isinstance(x, type) else type(x)).__module__
    return module.partition(".")[0] in _LIBRARIES
