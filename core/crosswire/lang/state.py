"""The locals of a kernel at one point, and how those of several paths are joined.

What is the same on every path stays as it is, so a constant is still one afterwards. A number that
differs becomes a variable of the promoted type, also inside a tuple, a list, a dict or a pointer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import CellType, FunctionType
from typing import Any, NoReturn, TypeAlias

from crosswire.lang import ir
from crosswire.lang.conversions import typed
from crosswire.lang.values import Type, Value, is_number, known, part_dtypes, promoted, type_of

Snapshot: TypeAlias = list[Any]
"""A value for each cell, with a `_Parts` in the place of each list and dict."""

UNBOUND: Any = type("Unbound", (), {})()


class Unusable:
    """Stands for a local that cannot be joined. That is an error only if the kernel reads it."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def refuse(self, *args: object) -> NoReturn:
        raise TypeError(self.reason)

    __hash__ = object.__hash__
    __getattr__ = __bool__ = __iter__ = __call__ = __index__ = __len__ = refuse


BINARY: tuple[str, ...] = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
)
BINARY += ("lshift", "rshift")
OTHER_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert")
for _name in (*BINARY, *[f"r{name}" for name in BINARY], *OTHER_OPERATORS, "getitem", "setitem"):
    setattr(Unusable, f"__{_name}__", Unusable.refuse)


@dataclass(frozen=True, eq=False)
class _Parts:
    """A container, taken apart. It is put together in ``mutable`` if that is a list or a dict."""

    form: Any
    """What two containers must have in common to be joined."""
    items: tuple[Any, ...]
    build: Callable[[list[Any]], Any]
    mutable: Any = None


@dataclass(frozen=True, eq=False)
class _Varying:
    """A number that differs between paths. It has a ``value`` once its variables are declared."""

    type: Type
    value: Value | None = None


class Locals:
    """The cells that some inner functions can reach, and so change."""

    def __init__(self, *functions: Any) -> None:
        self.names: list[str] = []
        self.cells: list[CellType] = []
        seen, pending = set[int](), list(functions)
        while pending:
            if not isinstance(function := pending.pop(), FunctionType):
                continue
            cells = function.__closure__ or ()
            for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
                if id(cell) not in seen:
                    seen.add(id(cell))
                    self.add(name, cell)
                    pending.append(content(cell))

    def add(self, name: str, cell: CellType) -> None:
        self.names.append(name)
        self.cells.append(cell)

    def snapshot(self) -> Snapshot:
        return [_frozen(content(cell)) for cell in self.cells]

    def restore(self, snapshot: Snapshot) -> None:
        for cell, value in zip(self.cells, snapshot, strict=True):
            if value is UNBOUND:
                del cell.cell_contents
            else:
                cell.cell_contents = _thawed(value)

    def join(self, first: Snapshot, *others: Snapshot) -> Snapshot:
        """What stands for all these snapshots. An entry that needs no change is the same object."""
        for other in others:
            first = list(map(_joined, self.names, first, other))
        return first

    def declared(self, joined: Snapshot, body: ir.Body) -> Snapshot:
        """The same, with variables. Their declarations are added to ``body``."""
        return [
            _declared(name, value, body) for name, value in zip(self.names, joined, strict=True)
        ]


def content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def varying(value: Any) -> Any:
    """An entry of a snapshot, as if each of its numbers differed on some other path."""
    if is_number(value):
        return _Varying(type_of(value))
    if (parts := _opened(value)) is None:
        return value
    return replace(parts, items=tuple(map(varying, parts.items)), mutable=None)


def escaping(joined: Snapshot) -> Snapshot:
    """The same, with a variable for each number that was computed in a body that has ended."""
    return list(map(_outliving, joined))


def assignments(joined: Snapshot, path: Snapshot) -> list[tuple[ir.Variable, ir.Node]]:
    """What gives the variables of ``joined`` their values on one path. It may add casts."""
    pairs: list[Any] = []
    for variables, value in _leaves(joined, path):
        pairs += zip(variables.nodes, typed(value, type_of(variables)).nodes, strict=True)
    return [(variable, node) for variable, node in pairs if variable is not node]


def chosen(joined: Snapshot, a: Snapshot, b: Snapshot, choose: Callable[..., Any]) -> Snapshot:
    """``joined``, with ``choose`` of the two paths' numbers wherever they differ."""

    def entry(own: Any, x: Any, y: Any) -> Any:
        if isinstance(own, _Varying):
            x, y = y if x is UNBOUND else x, x if y is UNBOUND else y
            return choose(typed(x, own.type), typed(y, own.type))
        if isinstance(own, _Parts):
            return replace(own, items=tuple(map(entry, own.items, _items(own, x), _items(own, y))))
        return own

    return list(map(entry, joined, a, b))


def _leaves(joined: Iterable[Any], path: Iterable[Any]) -> Iterator[tuple[Value, Any]]:
    for own, value in zip(joined, path, strict=True):
        if isinstance(own, _Varying) and own.value is not None and value is not UNBOUND:
            yield own.value, value
        elif isinstance(own, _Parts):
            yield from _leaves(own.items, _items(own, value))


def _items(own: _Parts, value: Any) -> Sequence[Any]:
    parts = _opened(value)
    return parts.items if parts else [UNBOUND] * len(own.items)


def _frozen(value: Any) -> Any:
    if type(value) is list:
        return _Parts((list, len(value)), tuple(map(_frozen, value)), list, value)
    if type(value) is dict:
        keys, items = tuple(value), tuple(map(_frozen, value.values()))
        return _Parts((dict, keys), items, lambda new: dict(zip(keys, new, strict=True)), value)
    return value


def _opened(value: Any) -> _Parts | None:
    """Immutable containers are taken apart only when they differ."""
    if isinstance(value, _Parts):
        return value
    if isinstance(value, tuple):
        build = getattr(type(value), "_make", tuple)
        return _Parts((type(value), len(value)), tuple(map(_frozen, value)), build)
    if split := getattr(type(value), "taken_apart", None):
        return _Parts(*split(value))
    return None


def _thawed(value: Any) -> Any:
    if isinstance(value, _Varying):
        return value.value
    if not isinstance(value, _Parts):
        return value
    whole = value.build(list(map(_thawed, value.items)))
    if value.mutable is None:
        return whole
    value.mutable.clear()
    (value.mutable.extend if isinstance(whole, list) else value.mutable.update)(whole)
    return value.mutable


def _joined(name: str, a: Any, b: Any) -> Any:
    if a is b or type(a) is Unusable:
        return a
    if type(b) is Unusable:
        return b
    if a is UNBOUND or b is UNBOUND:
        return b if a is UNBOUND else a
    if isinstance(a, _Varying) and is_number(b):
        common = promoted(a.type, type_of(b))
        return a if common == a.type else _Varying(common)
    if is_number(a) and is_number(b):
        return a if _same(a, b) else _Varying(promoted(type_of(a), type_of(b)))
    x, y = _opened(a), _opened(b)
    if x and y and x.form == y.form:
        items = tuple([_joined(name, *pair) for pair in zip(x.items, y.items, strict=True)])
        mutable = x.mutable if x.mutable is y.mutable else None
        if mutable is x.mutable and all(map(lambda p, q: p is q, items, x.items)):
            return a
        return replace(x, items=items, mutable=mutable)
    if type(a) is type(b) is str and a == b:
        return a
    for each in a, b:
        if isinstance(each, Unusable):
            return Unusable(each.reason)
    subject = "this result" if name == "result" else repr(name)
    return Unusable(
        f"{subject} holds different things on different paths through the kernel, and only "
        "numbers may differ"
    )


def _outliving(value: Any) -> Any:
    if isinstance(value, Value):
        return value if all(node.visible for node in value.nodes) else _Varying(type_of(value))
    if parts := _opened(value):
        items = tuple(map(_outliving, parts.items))
        if any(map(lambda p, q: p is not q, items, parts.items)):
            return replace(parts, items=items)
    return value


def _same(a: Any, b: Any) -> bool:
    if type_of(a) != type_of(b):
        return False
    if known(a) is not None:
        return repr(known(a)) == repr(known(b))
    return isinstance(b, Value) and a.nodes == b.nodes


def _declared(name: str, value: Any, body: ir.Body) -> Any:
    if isinstance(value, _Varying) and value.value is None:
        variables = [ir.Variable(dtype, name=name) for dtype in part_dtypes(value.type.dtype)]
        body += variables
        return _Varying(value.type, Value(value.type.dtype, *variables, weak=value.type.weak))
    if isinstance(value, _Parts):
        return replace(value, items=tuple([_declared(name, item, body) for item in value.items]))
    return value
