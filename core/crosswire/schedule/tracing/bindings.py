"""Finds the variables that a function reads, so that a trace is dropped when one is rebound.

The search starts at the function's globals and closure, and goes on through the functions, objects,
lists and dicts that those hold, by the names that the code mentions.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import getattr_static
from itertools import islice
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

from crosswire.runtime.array import Abstract, Array
from crosswire.schedule.tracing.mentions import consulted, mentioned

MOST_ITEMS = 512
"""Of one list, tuple or dict."""
MOST_FOUND = 16384
NEAR = 64
"""Beyond this many, the attributes and items that only lead to arrays are not checked at each
call. Rebinding one of those shows when the old array is gone."""
SMALL_TABLE = 1 << 16
"""Bytes of a NumPy array whose contents are checked even if the trace made no array from any."""

_LIBRARIES = {"crosswire", "numpy", "scipy", *sys.stdlib_module_names} - {"argparse", "types"}
_CALLED_BY_SYNTAX = [
    f"__{side}{name}__"
    for name in "call getitem setitem getattr iter len enter add sub mul truediv matmul".split()  # noqa: SIM905
    for side in ("", "r")
]
_CONTAINERS = (list, deque, dict)


@dataclass(eq=False, slots=True)
class Binding:
    """An item or an attribute, with what it held, and the binding that leads to its holder."""

    holder: Any
    key: Any
    value: Any
    parent: Binding | None
    checked: bool = False
    name: str | None = None
    """What code calls it, or for an item, what holds it."""

    @property
    def is_item(self) -> bool:
        return isinstance(self.holder, (*_CONTAINERS, MappingProxyType))

    @property
    def current(self) -> Any:
        with contextlib.suppress(LookupError, ValueError, AttributeError):
            return self.holder[self.key] if self.is_item else getattr(self.holder, self.key)
        return None

    def restore(self) -> None:
        if isinstance(self.holder, _CONTAINERS):
            self.holder[self.key] = self.value
        elif not self.is_item:
            setattr(self.holder, self.key, self.value)


class Bindings:
    """What some functions and objects refer to, before they are traced."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.found: list[Binding] = []
        self._lengths: list[tuple[Any, int, Binding | None]] = []
        self._names: dict[str, None] = dict.fromkeys(_CALLED_BY_SYNTAX)
        self._codes: list[CodeType] = []
        self._sets: list[set[Any]] = []
        self._seen: set[Any] = set()
        self._pending: deque[tuple[Any, Binding | None]] = deque((root, None) for root in roots)
        objects = []
        while self._pending:
            while self._pending:
                x, parent = self._pending.popleft()
                if self._is_new(id(x)) and self._visit(x, parent):
                    objects.append((x, parent))
            # Code that was found later may name more of their attributes.
            for x, parent in objects:
                self._attributes(x, parent)
        self._tables = [
            (b, b.value.tobytes())
            for b in self.found
            if type(b.value) is np.ndarray and b.value.nbytes <= SMALL_TABLE
        ]

    def _is_new(self, mark: Any) -> bool:
        new = mark not in self._seen
        self._seen.add(mark)
        return new

    def _add(self, binding: Binding, follow: bool = True) -> None:
        if len(self.found) >= MOST_FOUND or not self._is_new((id(binding.holder), binding.key)):
            return
        self.found.append(binding)
        if follow:
            self._pending.append((binding.value, binding))
        if binding.checked or len(self.found) <= NEAR or _is_setting(binding.value):
            link: Binding | None = binding
            while link is not None:
                link.checked, link = True, link.parent

    def _visit(self, x: Any, parent: Binding | None) -> bool:
        """Go on from a value. True for an object, whose attributes are yet to be searched."""
        inner: Iterable[Any] = ()
        if isinstance(x, FunctionType):
            self._function(x, parent)
            defaults = () if _is_library(x) else (x.__defaults__, x.__kwdefaults__)
            inner = [getattr(x, "__wrapped__", None), *defaults]
        elif isinstance(x, staticmethod | classmethod):
            inner = [x.__func__]
        elif isinstance(x, MethodType):
            inner = x.__func__, x.__self__
        elif isinstance(x, functools.partial):
            inner = x.func, *x.args, *x.keywords.values()
        elif isinstance(x, property):
            inner = [x.fget]
        elif isinstance(x, tuple):
            inner = x[:MOST_ITEMS]
        elif isinstance(x, set):
            self._sets.append(x)
        elif isinstance(x, _CONTAINERS):
            self._lengths.append((x, len(x), parent))
            for key, value in islice(
                x.items() if isinstance(x, dict) else enumerate(x), MOST_ITEMS
            ):
                self._add(Binding(x, key, value, parent, name=parent.name if parent else None))
        elif "__wrapped__" in getattr(x, "__dict__", ()):
            inner = [x.__wrapped__]
        else:
            return not _is_library(x)
        self._pending.extend((value, parent) for value in inner)
        return False

    def _function(self, function: FunctionType, parent: Binding | None) -> None:
        if _is_library(function):
            return
        code = function.__code__
        names, scope = mentioned(code), function.__globals__
        self._codes.append(code)
        self._names.update(dict.fromkeys(names))
        for name in names:
            if name in scope:
                self._add(Binding(scope, name, scope[name], parent, True, name))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                self._add(Binding(cell, "cell_contents", cell.cell_contents, parent, True, name))

    def _attributes(self, x: Any, parent: Binding | None) -> None:
        kind = x if isinstance(x, type) else type(x)
        own = {} if x is kind else getattr(x, "__dict__", {})
        installed = isinstance(x, ModuleType) and "-packages" in (own.get("__file__") or "")
        for name in [name for name in own if name in self._names]:
            self._add(Binding(own, name, own[name], parent, name=name), follow=not installed)
        for base in kind.__mro__:
            for name, value in vars(base).items() if not _is_library(base) else ():
                if name not in self._names or name in own:
                    continue
                slot = isinstance(value, MemberDescriptorType) and x is not kind
                # A class's plain value is read through the object, which may yet get its own.
                if (slot or not hasattr(value, "__get__")) and getattr_static(x, name) is value:
                    self._add(Binding(x, name, getattr(x, name, None), parent, name=name))
                elif self._is_new((id(base), name)):
                    self._add(Binding(vars(base), name, value, parent, name=name))

    def advanced(self) -> bool:
        """Whether the trace changed a Python value that it also reads, as no replay would."""
        changed = [b.name for b in self.found if _differs(b.value, b.current)]
        changed += [b.name if b else None for x, length, b in self._lengths if len(x) != length]
        changed += [b.name for b, contents in self._tables if b.value.tobytes() != contents]
        return any(
            name is None or name in consulted(code) for name in set(changed) for code in self._codes
        )

    def check(self, uploads: bool) -> Callable[[], bool]:
        """What says whether all is still as now. What the trace itself changed is left out."""
        resized = {id(x) for x, length, _ in self._lengths if len(x) != length}
        kept = [
            b
            for b in self.found
            if b.checked and b.current is b.value and id(b.holder) not in resized
        ]
        facts: list[tuple[Any, ...]] = [
            ("{}[{}] is {}", b.holder, b.key, b.value)
            if b.is_item
            else (f"{{}}.{b.key} is {{}}", b.holder, b.value)
            for b in kept
        ]
        facts += [
            ("len({}) == {}", x, length)
            for x, length, parent in self._lengths
            if id(x) not in resized and (parent is None or parent.checked)
        ]
        facts += [("{} == {}", x, frozenset(x)) for x in self._sets]
        hosts = {id(b.value): b.value for b in kept if type(b.value) is np.ndarray}
        facts += [
            ("{}.tobytes() == {}", host, host.tobytes())
            for host in hosts.values()
            if host.flags.writeable and (uploads or host.nbytes <= SMALL_TABLE)
        ]
        # One expression: a loop over the facts takes four times as long, at every call.
        terms = ["True"]
        scope: dict[str, Any] = {}
        for template, *values in facts:
            names = [f"v{len(scope) + i}" for i in range(len(values))]
            scope.update(zip(names, values, strict=True))
            terms.append(template.format(*names))
        exec(_CHECK.format(" and ".join(terms)), scope)
        return scope.pop("check")


_CHECK = """
def check():
    try:
        return {}
    except (LookupError, ValueError, AttributeError):
        return False
"""


def _is_setting(x: Any) -> bool:
    """Whether a value is one that a trace may have used, and neither an array nor a way to one."""
    if isinstance(x, (Array, tuple, *_CONTAINERS)) or hasattr(type(x), "__crosswire_flatten__"):
        return False
    return isinstance(x, FunctionType) or _is_library(x)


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
