"""A snapshot of a call: its arguments, and the globals and closures of each function it reaches.

The kernel is traced from the snapshot alone, so nothing that it reads can go stale. Arrays and
changing numbers become the call's operands, and the rest is its `Form`, which selects the code.
"""

from __future__ import annotations

import ast
import builtins
import dis
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from crosswire.errors import KernelError
from crosswire.lang import sources, tracing
from crosswire.lang.state import Unusable
from crosswire.lang.values import NUMBERS

Path: TypeAlias = tuple[Any, ...]
"""A name, and then the name of each attribute or a tuple with the key of each item."""
Origin: TypeAlias = tuple[Any, ...]
"""Where a number was found: among the arguments, or by a function's code and a path."""

LONGEST_INLINED = 16
"""A longer list or tuple of numbers outside the kernel is passed as a table."""
_GUARD = """
def unchanged():
    try:
        return {}
    except Exception:
        return False
"""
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
    kind: type
    forms: tuple[Form, ...]


@dataclass(frozen=True)
class Closure:
    """A function that is part of the kernel, with what each of its paths leads to."""

    code: CodeType
    file: str
    paths: tuple[tuple[Path, Form], ...]
    defaults: Form
    keywords: tuple[tuple[str, Form], ...]


Form: TypeAlias = Input | Fixed | Items | Closure


class Snapshot:
    """Takes one. ``passes(origin, number)`` says whether a number is to be an operand."""

    def __init__(self, kernel: FunctionType, passes: Callable[[Origin, Any], bool]) -> None:
        self._file = kernel.__code__.co_filename
        self.operands: list[Any] = []
        self.origins: list[Origin] = []
        self.functions: list[FunctionType] = []
        self.volatile = False
        """Whether something was read that can change and stay the same object."""
        self._passes, self._open = passes, list[FunctionType]()
        self._tests: list[str] = []
        self._scope: dict[str, Any] = {}

    def form(self, value: Any, origin: Origin) -> Form:
        value = getattr(value, "kernel_function", value) if callable(value) else value
        spec = getattr(value, "_spec", None)
        if isinstance(value, NUMBERS) or (spec is not None and spec.scalar):
            if self._passes(origin, value):
                return self._input(value, origin)
            value = value if isinstance(value, bool | np.generic) else _plain(value)
            return Fixed((type(value), repr(value)), value)
        if spec is not None:
            return self._input(value, origin)
        if isinstance(value, _Missing):
            return _refusal(f"{_text(value.path)} is not defined")
        self.volatile |= isinstance(value, list | np.ndarray)
        if isinstance(value, np.ndarray):
            return self._input(value, origin, copied=True)
        if isinstance(value, tuple | list):
            if len(value) > LONGEST_INLINED and all(type(x) in (int, float) for x in value):
                self.volatile = True
                table = np.array(value)
                table.flags.writeable = False
                return self._input(table, origin, weak=True, copied=True)
            forms = tuple([self.form(x, (*origin, k)) for k, x in enumerate(value)])
            return Items(type(value) if isinstance(value, tuple) else tuple, forms)
        if isinstance(value, FunctionType) and tracing.is_plain(value) and not self._is_ours(value):
            return self._closure(value)
        if isinstance(value, _IMMUTABLE) or _is_function_of_module(value):
            return Fixed(value, value)
        return _refusal(
            f"a kernel cannot use this {type(value).__name__} itself: pass it numbers, arrays, "
            "tuples and functions, or name an attribute or an item in full, as in config.rate"
        )

    def guard(self) -> Callable[[], bool]:
        """What tells whether each function still reaches the same objects."""
        exec(_GUARD.format(" and ".join(self._tests)), self._scope)
        return self._scope.pop("unchanged")

    def _is_ours(self, function: FunctionType) -> bool:
        """Whether it is a function of Crosswire's, other than one beside the kernel."""
        ours = (function.__module__ or "").startswith("crosswire.")
        return ours and function.__code__.co_filename != self._file

    def _input(self, value: Any, origin: Origin, **how: bool) -> Input:
        self.operands.append(value)
        self.origins.append(origin)
        return Input(len(self.operands) - 1, **how)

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
            if len(self._open) == 1:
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


def name_of(origin: Origin) -> str:
    """What the kernel calls something that it reads from outside."""
    return origin[1] if isinstance(origin[1], str) else _text(origin[1])


def _text(path: Path) -> str:
    return path[0] + "".join([f".{s}" if isinstance(s, str) else f"[{s[0]!r}]" for s in path[1:]])


def _refusal(reason: str) -> Fixed:
    return Fixed(reason, Unusable(reason))


def _plain(number: Any) -> Any:
    """The value of a subclass of Python's numbers, or of a number that ``jit`` is tracing."""
    kind = number._spec.dtype.kind if hasattr(number, "_spec") else type(number + 0).__name__[0]
    return {"b": bool, "f": float, "c": complex}.get(kind, int)(number)


def _is_function_of_module(value: Any) -> bool:
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | None)
    return callable(value) and getattr(value, "__module__", "").startswith("numpy")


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


class _Holder:
    """Stands for a module or another object, with the parts of it that a function names."""

    def __init__(self, name: str) -> None:
        vars(self)[" name"] = name

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, int | str):
            raise TypeError(f"a kernel can index {vars(self)[' name']} only by a literal")
        return getattr(self, f"[{key!r}]")

    def __getattr__(self, step: str) -> Any:
        name = vars(self)[" name"]
        path = name + step if step[0] == "[" else f"{name}.{step}"
        raise AttributeError(f"a kernel can read {path} only where it is written out in full")


def rebuilt(form: Form, operand: Callable[[Input], Any]) -> Any:
    """What a form stands for, with ``operand(input)`` in the place of each input."""
    if isinstance(form, Input):
        return operand(form)
    if isinstance(form, Fixed):
        return form.value
    if isinstance(form, Items):
        items = [rebuilt(item, operand) for item in form.forms]
        return getattr(form.kind, "_make", tuple)(items)
    names: dict[str, Any] = {"__name__": "kernel", "__builtins__": builtins}
    # The longest come first, so that an object that can be used itself replaces its stand-in.
    for path, leaf in sorted(form.paths, key=lambda pair: -len(pair[0])):
        place, keys = names, [step if isinstance(step, str) else f"[{step[0]!r}]" for step in path]
        for depth, key in enumerate(keys[:-1], 1):
            place = vars(place.setdefault(key, _Holder(_text(path[:depth]))))
        value = rebuilt(leaf, operand)
        if keys[-1] not in place or not isinstance(value, Unusable):
            place[keys[-1]] = value
    cells = [
        CellType(names.pop(name)) if name in names else CellType() for name in form.code.co_freevars
    ]
    defaults = rebuilt(form.defaults, operand)
    function = FunctionType(form.code, names, form.code.co_name, defaults, tuple(cells))
    function.__kwdefaults__ = {key: rebuilt(value, operand) for key, value in form.keywords}
    return function


def inputs(form: Form) -> Iterator[Input]:
    """The inputs in a form."""
    if isinstance(form, Input):
        yield form
    elif isinstance(form, Items):
        for item in form.forms:
            yield from inputs(item)
    elif isinstance(form, Closure):
        for _, item in (*form.paths, *form.keywords, (None, form.defaults)):
            yield from inputs(item)
