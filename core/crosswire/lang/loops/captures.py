"""A snapshot of a call: its arguments, and the globals and closures of each function it reaches.

The kernel is traced from the snapshot alone, so nothing that it reads can go stale. Arrays and
changing numbers become the call's operands, and the rest is its `Form`, which selects the code.
"""

from __future__ import annotations

import ast
import builtins
import dis
import enum
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from os.path import dirname
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, TypeAlias

import numpy as np

from crosswire.errors import KernelError
from crosswire.lang import sources, tracing
from crosswire.lang.loops import stand_ins
from crosswire.lang.state import Unusable
from crosswire.lang.values import NUMBERS

Path: TypeAlias = tuple[Any, ...]
"""A name, and then the name of each attribute or a tuple with the key of each item."""
Origin: TypeAlias = tuple[Any, ...]
"""Where a value was found: among the arguments, or by a function's code, or a class, and a path."""

LONGEST_INLINED = 16
"""A longer list or tuple of numbers outside the kernel is passed as a table."""
_GUARD = """
def unchanged():
    try:
        return {}
    except Exception:
        return False
"""
_REBUILT = " rebuilt"
_IMMUTABLE = (str, type(None), np.dtype, np.ufunc, type, FunctionType, enum.Enum, range)


@dataclass(frozen=True)
class Input:
    """An operand. The elements of a ``weak`` one promote like Python's numbers."""

    number: int
    weak: bool = False
    copied: bool = False
    """It stands for NumPy data or a list, which a write would not reach."""


@dataclass(frozen=True)
class Fixed:
    """A value that is compiled in. Numbers are compared by type and text."""

    key: Any
    value: Any = field(compare=False)


@dataclass(frozen=True)
class Items:
    """A tuple, or the parts of a dict, a partial function or a bound method."""

    kind: Any
    forms: tuple[Form, ...]


@dataclass(frozen=True)
class Record:
    """An object, with the attributes that traces so far have read. Some are its own methods."""

    kind: str
    origin: Origin
    fields: tuple[tuple[str, bool, Form], ...]


@dataclass(frozen=True)
class Class:
    """A NamedTuple that has methods or constants. Only its first form in a snapshot lists them."""

    kind: type
    members: tuple[tuple[str, Any, Form], ...] = ()
    """The name of each, what turns a function into such a member, and its form."""


@dataclass(frozen=True)
class Closure:
    """A function that is part of the kernel, with what each of its paths leads to."""

    code: CodeType
    file: str
    paths: tuple[tuple[Path, Form], ...]
    defaults: Form
    keywords: tuple[tuple[str, Form], ...]


Form: TypeAlias = Input | Fixed | Items | Record | Class | Closure


class Snapshot:
    """Takes one. ``passes(origin, number)`` says whether a number is to be an operand.

    ``attributes`` has those to take of the object at each origin.
    """

    def __init__(
        self,
        kernel: FunctionType,
        passes: Callable[[Origin, Any], bool],
        attributes: Mapping[Origin, tuple[str, ...]],
    ) -> None:
        self._kernel, self._attributes = kernel, attributes
        self._global_arrays: dict[int, Input] = {}
        self._classes: dict[type, Any] = {}
        self.operands: list[Any] = []
        self.origins: list[Origin] = []
        self.functions: list[FunctionType] = []
        self.volatile = False
        """Whether something was read that can change and stay the same object."""
        self._passes, self._open = passes, list[FunctionType]()
        self._tests: list[str] = []
        self._scope: dict[str, Any] = {}

    def form(self, value: Any, origin: Origin) -> Form:
        if isinstance(value, MethodType) and not _is_function_of_module(value):
            self.volatile = True
            return Items(MethodType, self._forms((value.__func__, value.__self__), origin))
        value = getattr(value, "kernel_function", value) if callable(value) else value
        spec = None if isinstance(value, type) else getattr(value, "_spec", None)
        if isinstance(value, NUMBERS) or (spec is not None and spec.scalar):
            if self._passes(origin, value):
                return self._input(value, origin)
            value = value if isinstance(value, bool | np.generic) else _plain(value)
            return Fixed((type(value), repr(value)), value)
        if spec is not None:
            return self._array(value, origin)
        if isinstance(value, _Missing):
            return _refusal(f"{_text(value.path)} is not defined")
        self.volatile |= isinstance(value, list | np.ndarray)
        if isinstance(value, np.ndarray):
            return self._array(value, origin, copied=True)
        if isinstance(value, tuple | list):
            if len(value) > LONGEST_INLINED and all(type(x) in (int, float) for x in value):
                self.volatile = True
                return self._table(value, origin)
            kind = self._class(type(value)) if hasattr(value, "_fields") else tuple
            return Items(kind, self._forms(value, origin))
        if isinstance(value, FunctionType) and tracing.is_plain(value) and not self._is_ours(value):
            return self._closure(value)
        if isinstance(value, type) and issubclass(value, tuple):
            return found if isinstance(found := self._class(value), Class) else Fixed(value, value)
        if isinstance(value, _IMMUTABLE) and not _is_users_class(value):
            return Fixed(value, value)
        if isinstance(value, BuiltinFunctionType) or _is_function_of_module(value):
            return Fixed(value, value)
        return self._object(value, origin)

    def _forms(self, items: Iterable[Any], origin: Origin) -> tuple[Form, ...]:
        return tuple([self.form(x, (*origin, k)) for k, x in enumerate(items)])

    def _table(self, numbers: Sequence[Any], origin: Origin) -> Form:
        whole = float not in map(type, numbers)
        unsigned = whole and max(numbers) >= 2**63
        try:
            table = np.array(numbers, np.uint64 if unsigned else np.int64 if whole else np.float64)
        except OverflowError:
            return _refusal("the integers of a table must all fit int64, or all fit uint64")
        table.flags.writeable = False
        return self._input(table, origin, weak=not unsigned, copied=True)

    def _object(self, value: Any, origin: Origin) -> Form:
        kind = (value if isinstance(value, type) else type(value)).__name__
        if hasattr(value, "__dlpack__") or hasattr(value, "__array__"):
            return _refusal(f"a kernel needs Crosswire arrays: convert this {kind} with asarray()")
        keyed = isinstance(value, dict)
        if isinstance(value, ModuleType | set) or (keyed and {*map(type, value)} - {str}):
            return _refusal(
                f"a kernel cannot use this {kind} itself: pass it an array or a tuple, or name an "
                "attribute or an item in full, as in config.rate"
            )
        self.volatile = True
        if keyed:
            pairs = [(Fixed(key, key), self.form(x, (*origin, key))) for key, x in value.items()]
            return Items(dict, tuple([Items(tuple, pair) for pair in pairs]))
        if isinstance(value, partial):
            return Items(partial, self._forms((value.func, value.args, value.keywords), origin))
        fields = []
        for name in self._attributes.get(origin, ()):
            part: Any = getattr(value, name, _Missing((kind, name)))
            bound = isinstance(part, MethodType) and part.__self__ is value
            fields.append(
                (name, bound, self.form(part.__func__ if bound else part, (*origin, name)))
            )
        return Record(kind, origin, tuple(fields))

    def _class(self, kind: Any) -> Any:
        """The form of a subclass of tuple, or the class itself if it has only its fields."""
        if kind not in self._classes:
            members = list(_members(kind))
            self._classes[kind] = Class(kind) if members else kind
            if members:
                outer, self._open, forms = self._open, [], []
                for name, member, wrap, value in members:
                    self._require(
                        f"{self._name(inspect.getattr_static)}({self._name(kind)}, {name!r})",
                        member,
                    )
                    forms.append((name, wrap, self.form(value, (kind, name))))
                self._open = outer
                return Class(kind, tuple(forms))
        return self._classes[kind]

    def guard(self) -> Callable[[], bool]:
        """What tells whether each function still reaches the same objects."""
        exec(_GUARD.format(" and ".join(self._tests)), self._scope)
        return self._scope.pop("unchanged")

    def _is_ours(self, function: FunctionType) -> bool:
        """Whether it is a function of Crosswire's, other than a helper in the kernel's package."""
        ours = (function.__module__ or "").startswith("crosswire.")
        folders = {dirname(each.__code__.co_filename) for each in (function, self._kernel)}
        return ours and len(folders) > 1

    def _input(self, value: Any, origin: Origin, **how: bool) -> Input:
        self.operands.append(value)
        self.origins.append(origin)
        return Input(len(self.operands) - 1, **how)

    def _array(self, value: Any, origin: Origin, **how: bool) -> Input:
        """A global that several functions read is one operand, or it would overlap itself."""
        if is_argument(origin):
            return self._input(value, origin, **how)
        if id(value) not in self._global_arrays:
            self._global_arrays[id(value)] = self._input(value, origin, **how)
        return self._global_arrays[id(value)]

    def _name(self, value: Any) -> str:
        self._scope[name := f"v{len(self._scope)}"] = value
        return name

    def _require(self, text: str, value: Any) -> None:
        self._tests.append(f"{text} is {self._name(value)}")

    def _closure(self, function: FunctionType) -> Form:
        if function in self._open:
            return _refusal(f"{function.__name__} calls itself, which a kernel cannot: use a loop")
        self._open.append(function)
        self.functions.append(function)
        code, own = function.__code__, self._name(function)
        self._require(f"{own}.__code__", code)
        self._require(f"{own}.__defaults__", function.__defaults__)
        try:
            paths = _paths(sources.definition(function), code)
        except KernelError as error:
            if function is self._kernel:
                raise
            self._open.pop()
            return _refusal(str(error))
        found = dict(self._follow(function, path) for path in paths)
        forms = [(path, self.form(value, (code, path))) for path, value in found.items()]
        defaults = self.form(function.__defaults__, (code, "defaults"))
        keywords = function.__kwdefaults__ or {}
        for key, value in keywords.items():
            self._require(f"{own}.__kwdefaults__[{key!r}]", value)
        named = tuple([(key, self.form(value, (code, key))) for key, value in keywords.items()])
        self._open.pop()
        return Closure(code, code.co_filename, tuple(forms), defaults, named)

    def _follow(self, function: FunctionType, path: Path) -> tuple[Path, Any]:
        """As much of a path as leads through objects that only hold other things, and its value."""
        name, code, length = path[0], function.__code__, 1
        try:
            if name in code.co_freevars:
                cell = (function.__closure__ or ())[code.co_freevars.index(name)]
                text, value = f"{self._name(cell)}.cell_contents", cell.cell_contents
            elif name in function.__globals__:
                text, value = (
                    f"{self._name(function.__globals__)}[{name!r}]",
                    function.__globals__[name],
                )
            else:
                self._tests.append(f"{name!r} not in {self._name(function.__globals__)}")
                return path[:1], vars(builtins)[name]
            for step in path[1:]:
                if not _only_holds(value):
                    break
                length += 1
                text = _text((text, step))
                value = getattr(value, step) if isinstance(step, str) else value[step[0]]
        except (AttributeError, LookupError, TypeError, ValueError):
            self.volatile = True
            return path[:length], _Missing(path[:length])
        self._require(text, value)
        return path[:length], value


@dataclass(frozen=True)
class _Missing:
    path: Path


def is_argument(origin: Origin) -> bool:
    return isinstance(origin[0], str)


def name_of(origin: Origin) -> str:
    """What the kernel calls something that it reads from outside."""
    return origin[1] if isinstance(origin[1], str) else _text(origin[1])


def _members(kind: Any) -> Iterator[tuple[str, Any, Any, Any]]:
    """What a NamedTuple's author has added: the name, the member, its wrapper, and its content."""
    members = {name: x for base in kind.__mro__[:-2][::-1] for name, x in vars(base).items()}
    for name, member in members.items():
        function = (
            member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        )
        if isinstance(function, FunctionType):
            if tracing.is_plain(function) and name != "__new__":
                yield name, member, _unwrapped if member is function else type(member), function
        elif not name.startswith("_") and name not in getattr(kind, "_fields", ()):
            yield name, member, None, member


def _unwrapped(function: Any) -> Any:
    return function


def _is_users_class(value: Any) -> bool:
    """Whether it is a class whose attributes may change, as one that holds settings."""
    if not isinstance(value, type) or issubclass(value, BaseException | enum.Enum | np.generic):
        return False
    return value.__module__.partition(".")[0] not in {
        "crosswire",
        "numpy",
        *sys.stdlib_module_names,
    }


def _text(path: Path) -> str:
    return path[0] + "".join([f".{s}" if isinstance(s, str) else f"[{s[0]!r}]" for s in path[1:]])


def _refusal(reason: str) -> Fixed:
    return Fixed(reason, Unusable(reason))


def _plain(number: Any) -> Any:
    """The value of a subclass of Python's numbers, or of a number that ``jit`` is tracing."""
    kind = number._spec.dtype.kind if hasattr(number, "_spec") else type(number + 0).__name__[0]
    return {"b": bool, "f": float, "c": complex}.get(kind, int)(number)


def _is_function_of_module(value: Any) -> bool:
    return callable(value) and (getattr(value, "__module__", None) or "").startswith("numpy")


def _only_holds(value: Any) -> bool:
    if isinstance(value, type):
        return not issubclass(value, tuple | np.generic)
    return not (
        isinstance(value, (*NUMBERS, *_IMMUTABLE, tuple, list, np.ndarray))
        or hasattr(value, "_spec")
    )


@cache
def _paths(tree: sources.Definition, code: CodeType) -> tuple[Path, ...]:
    """Each longest chain of attributes and constant items that starts outside the function."""
    outside, found = {*code.co_freevars, *_globals(code)}, dict[Path, None]()

    def visit(node: ast.AST, steps: Path = ()) -> None:
        reads = isinstance(getattr(node, "ctx", None), ast.Load)
        if isinstance(node, ast.Name):
            if reads and node.id in outside:
                found[node.id, *steps] = None
        elif reads and isinstance(node, ast.Attribute):
            visit(node.value, (node.attr, *steps))
        elif reads and isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            visit(node.value, ((node.slice.value,), *steps))
        else:
            for child in ast.iter_child_nodes(node):
                visit(child)

    for part in tree.body if isinstance(tree.body, list) else [tree.body]:
        visit(part)
    return tuple(found)


def _globals(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in sources.nested(code):
        yield from _globals(inner)


def rebuilt(form: Form, operand: Callable[[Input], Any]) -> Any:
    """What a form stands for, with ``operand(input)`` in the place of each input."""
    return _Rebuilder(operand).value(form)


def is_rebuilt(function: FunctionType) -> bool:
    return _REBUILT in function.__globals__


class _Rebuilder:
    def __init__(self, operand: Callable[[Input], Any]) -> None:
        self._operand, self._class_for = operand, cache(stand_ins.for_class)

    def value(self, form: Form) -> Any:
        if isinstance(form, Input):
            return self._operand(form)
        if isinstance(form, Fixed):
            return form.value
        if isinstance(form, Items):
            kind = self.value(form.kind) if isinstance(form.kind, Class) else form.kind
            items = [*map(self.value, form.forms)]
            return (
                _MAKERS[kind](*items) if kind in _MAKERS else getattr(kind, "_make", tuple)(items)
            )
        if isinstance(form, Record):
            new = stand_ins.for_object(form.kind, form.origin)
            for name, bound, part in form.fields:
                vars(new)[name] = partial(self.value(part), new) if bound else self.value(part)
            return new
        return self._class(form) if isinstance(form, Class) else self._function(form)

    def _class(self, form: Class) -> type:
        new = self._class_for(form.kind)
        for name, wrap, part in form.members:
            value = self.value(part)
            setattr(new, name, wrap(stand_ins.for_method(value)) if wrap else value)
        return new

    def _function(self, form: Closure) -> FunctionType:
        names: dict[str, Any] = {"__name__": "kernel", "__builtins__": builtins, _REBUILT: True}
        # The longest come first, so that an object that can be used itself replaces its stand-in.
        for path, leaf in sorted(form.paths, key=lambda pair: -len(pair[0])):
            place, keys = names, [s if isinstance(s, str) else f"[{s[0]!r}]" for s in path]
            for depth, key in enumerate(keys[:-1], 1):
                place = vars(place.setdefault(key, stand_ins.Holder(_text(path[:depth]))))
            value = self.value(leaf)
            if keys[-1] not in place or not isinstance(value, Unusable):
                place[keys[-1]] = value
        code = form.code
        cells = [CellType(names.pop(n)) if n in names else CellType() for n in code.co_freevars]
        function = FunctionType(code, names, code.co_name, self.value(form.defaults), tuple(cells))
        function.__kwdefaults__ = {key: self.value(value) for key, value in form.keywords}
        return function


_MAKERS: dict[Any, Callable[..., Any]] = {
    dict: lambda *pairs: MappingProxyType(dict(pairs)),
    partial: lambda function, args, named: partial(function, *args, **named),
    MethodType: MethodType,
}


def inputs(form: Form) -> Iterator[Input]:
    """The inputs in a form."""
    if isinstance(form, Input):
        yield form
    elif isinstance(form, Items):
        for item in (*form.forms, *[form.kind] * isinstance(form.kind, Class)):
            yield from inputs(item)
    elif isinstance(form, Record | Class):
        for _, _, item in form.fields if isinstance(form, Record) else form.members:
            yield from inputs(item)
    elif isinstance(form, Closure):
        for _, item in (*form.paths, *form.keywords, (None, form.defaults)):
            yield from inputs(item)
