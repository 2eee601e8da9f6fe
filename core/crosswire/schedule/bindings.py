"""Finds the variables that a function reads, so that a trace is dropped when one is rebound.

The search starts at the function's globals and closure, and goes on through the functions, objects,
lists and dicts that those hold, by the names that the code mentions.
"""

import contextlib
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

MOST_INDIRECT = 96
"""Attributes and items that each call checks, the nearest first. Variables are always checked."""
SMALL_TABLE = 1 << 16
"""Bytes of a NumPy array whose contents are checked even if the trace made no array from any."""

_LIBRARIES = frozenset({"crosswire", "numpy", "scipy", *sys.stdlib_module_names})


class Binding(NamedTuple):
    """A cell, or a key of a dict or list, with what it held."""

    holder: Any
    key: Any
    value: Any

    @property
    def current(self) -> Any:
        with contextlib.suppress(LookupError, ValueError):
            return self.holder.cell_contents if self.key is CellType else self.holder[self.key]
        return None

    def restore(self) -> None:
        if self.key is CellType:
            self.holder.cell_contents = self.value
        else:
            self.holder[self.key] = self.value


class Bindings:
    """What some functions and objects refer to, before they are traced."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.found: list[Binding] = []
        self._lengths: list[tuple[Any, int]] = []
        self._names: dict[str, None] = {"__call__": None}
        self._room = MOST_INDIRECT
        self._seen: set[Any] = set()
        self._pending = deque(roots)
        objects: list[Any] = []
        while self._pending:
            known = len(self._names)
            while self._pending:
                x = self._pending.popleft()
                if self._is_new(id(x)) and self._visit(x):
                    objects.append(x)
            if len(self._names) > known:
                for x in objects:
                    self._attributes(x)
        hosts = {id(b.value): b.value for b in self.found if type(b.value) is np.ndarray}
        self._hosts = [host for host in hosts.values() if host.flags.writeable]

    def _is_new(self, mark: Any) -> bool:
        new = mark not in self._seen
        self._seen.add(mark)
        return new

    def _add(self, holder: Any, key: Any, value: Any, direct: bool = False) -> None:
        if (direct or self._room > 0) and self._is_new((id(holder), key)):
            self._room -= not direct
            self.found.append(Binding(holder, key, value))
            self._pending.append(value)

    def _visit(self, x: Any) -> bool:
        """Go on from a value. True for an object, where later code may name more attributes."""
        if isinstance(x, FunctionType):
            self._function(x)
        elif isinstance(x, MethodType):
            self._pending += x.__func__, x.__self__
        elif isinstance(x, functools.partial):
            self._pending += x.func, *x.args, *x.keywords.values()
        elif isinstance(x, property):
            self._pending.append(x.fget)
        elif isinstance(x, tuple):
            self._pending += x[: max(self._room, 0)]
        elif isinstance(x, list | dict):
            self._lengths.append((x, len(x)))
            for key, value in islice(
                x.items() if isinstance(x, dict) else enumerate(x), MOST_INDIRECT
            ):
                self._add(x, key, value)
        elif "__wrapped__" in getattr(x, "__dict__", ()):
            self._pending.append(x.__wrapped__)
        elif hasattr(x, "__dict__") and not _is_library(x):
            self._attributes(x)
            return True
        return False

    def _function(self, function: FunctionType) -> None:
        if _is_library(function):
            return
        names = list(_names_in(function.__code__))
        self._names.update(dict.fromkeys(names))
        for name in names:
            if name in function.__globals__:
                self._add(function.__globals__, name, function.__globals__[name], direct=True)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                self._add(cell, CellType, cell.cell_contents, direct=True)

    def _attributes(self, x: Any) -> None:
        own = {} if isinstance(x, type) else vars(x)
        classes = (
            [] if isinstance(x, ModuleType) else (x if isinstance(x, type) else type(x)).__mro__
        )
        for name in self._names:
            if name in own:
                self._add(own, name, own[name], direct=isinstance(x, ModuleType))
            elif found := [vars(c) for c in classes if name in vars(c) and not _is_library(c)]:
                self._add(found[0], name, found[0][name])

    def check(self, uploads: bool) -> Callable[[], bool]:
        """What says whether all is still as now. What the trace itself changed is left out."""
        terms, scope = ["True"], {"same": _same_contents}
        facts: list[tuple[str, Sequence[Any]]] = [
            ("{0}.cell_contents is {2}" if b.key is CellType else "{0}[{1}] is {2}", b)
            for b in self.found
            if b.current is b.value
        ]
        facts += [("len({0}) == {1}", fact) for fact in self._lengths if len(fact[0]) == fact[1]]
        hosts = [host for host in self._hosts if uploads or host.nbytes <= SMALL_TABLE]
        facts += [("same({0}, {1})", (host, host.tobytes())) for host in hosts]
        # One expression: a loop over the facts takes four times as long, at every call.
        for template, values in facts:
            names = [f"v{len(scope) + i}" for i in range(len(values))]
            scope.update(zip(names, values, strict=True))
            terms.append(template.format(*names))
        exec(_CHECK.format(" and ".join(terms)), scope)
        return scope.pop("check")  # type: ignore[return-value]


_CHECK = """
def check():
    try:
        return {}
    except (LookupError, ValueError):
        return False
"""


def _same_contents(host: Any, contents: bytes) -> bool:
    return host.tobytes() == contents


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_library(x: Any) -> bool:
    if isinstance(x, ModuleType):
        module = x.__name__
    elif isinstance(x, FunctionType):
        module = x.__globals__.get("__name__", "")
    else:
        module = (x if isinstance(x, type) else type(x)).__module__
    return module != "types" and module.partition(".")[0] in _LIBRARIES - {"argparse"}
