"""Proves that a function reaches nothing but data, Crosswire, `math` and functions of its own kind.

Each name that its code reads is followed along its constant path, such as ``self.norm.weight``. The
path may lead through modules and plain objects, but must end at data or at a function that is
covered in turn. No other object is ever a value in the function, so no unknown code can run.

That gives two results. The function is *sealed*: no other library touches memory while it runs. If
it also has no effect but on arrays, it is *pure*, and need not run again while its paths lead to
the same values.
"""

import inspect
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import (
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from crosswire.runtime.array import Array
from crosswire.schedule.static import data
from crosswire.schedule.static.bytecode import Step, Use, summary
from crosswire.schedule.static.data import Unprovable

MOST_PATHS = 4096

Check = Callable[[Any, Sequence[Any], dict[str, Any]], Any]
"""Takes the function, its positional arguments and its keywords."""

_CHECK = """
def check(function, args, kwargs):
    try:
        {body}
    except (AttributeError, LookupError, ValueError):
        return None
"""
_MISSING = object()
_IMMUTABLE = 1 << 8
"""The flag of a class whose members cannot be changed."""
_PLAIN_ACCESS = (object, SimpleNamespace, ModuleType, type)
_HARMLESS = {"__reduce__", "__call__", "__init__", "__new__", "__post_init__", "__repr__"}
_HARMLESS |= {"__get__"}  # It runs only where an attribute is read, which is checked there.
"""The special methods that a callable object may have if the function uses it as a value."""


class _Path(NamedTuple):
    """A variable of the generated check, and the value that it has now."""

    variable: str
    value: Any


class Inlined:
    """A wrapper that a proof may look through, as calling it only calls ``_function``."""

    _function: Callable[..., Any]
    _transparent: bool


class Proof:
    """Raises `Unprovable` unless the call is sealed. It holds the values, so do not keep it."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.effect = ""
        """Why the function is not pure, or nothing."""
        self._lines: list[str] = []
        self._asserted: set[str] = set()
        self._fields: set[str] = set()
        self._constants: dict[str, Any] = {}
        self._paths: dict[str, _Path] = {}
        self._data: dict[str, _Path] = {}
        self._given: dict[str, _Path] = {}
        self._attributes: set[str] = set()
        self._callables: dict[str, Any] = {}
        """Those that become values in the function, which may then do more than call them."""
        self._covered: dict[tuple[int, ...], list[_Path]] = {}
        self._shape = f"len(args) == {len(args)} and list(kwargs) == {list(kwargs)!r}"
        positional = [self._argument(f"args[{i}]", x) for i, x in enumerate(args)]
        named = {key: self._argument(f"kwargs[{key!r}]", x) for key, x in kwargs.items()}
        self._callable(_Path("function", function), positional, named)
        self.captured = data.contents([path.value for path in self._data.values()])
        """The data that its paths lead to, with all that it holds."""
        self.given = data.contents([path.value for path in self._given.values()])
        """The same for its arguments."""
        tuples = [x for x in (*self.captured, *self.given) if isinstance(x, tuple)]
        fields = {name for x in tuples for name in getattr(x, "_fields", ())}
        if odd := self._attributes - data.safe_attributes() - fields - self._fields:
            raise Unprovable(f"it reads the attribute {min(odd)} of a value that it computes")
        for value in self._callables.values():
            if name := _other_use(value, self._attributes):
                raise Unprovable(f"it may use {name} of {data.described(value)}")

    def unchanged(self) -> Check:
        """The check that a call with arguments of the same form reaches the same values."""
        constants, tests = dict(self._constants), ["True"]
        for variable, value in self._data.values():
            constants[f"was_{variable}"] = before = data.frozen(value)
            if type(before) is data.FrozenArray:
                constants[f"was_{variable}"], constants[f"base_{variable}"] = before[:2]
                constants[f"spec_{variable}"] = before.spec
                tests.append(f"{variable} is was_{variable}() is not None")
                tests.append(f"type({variable}._base) is base_{variable}")
                tests.append(f"{variable}._spec is spec_{variable}")
            elif type(before) is weakref.ref:
                tests.append(f"{variable} is was_{variable}() is not None")
            else:
                slow = f"is_unchanged({variable}, was_{variable})"
                tests.append(f"({variable} is was_{variable} or {slow})")
        constants["is_unchanged"] = data.is_unchanged
        return _compiled([*self._lines, f"return {' and '.join(tests)}"], constants)

    def reached(self) -> Check:
        """What gives the data of any call, or None where its paths lead to other code."""
        variables = "".join(f"{variable}, " for variable in (*self._data, *self._given))
        lines = [f"if not ({self._shape}): return None", *self._lines, f"return [{variables}]"]
        return _compiled(lines, dict(self._constants))

    def _argument(self, expression: str, value: Any) -> _Path:
        if data.is_data(value):
            self._given[expression] = _Path(expression, value)
            return self._given[expression]
        return self._path(expression, value)

    def _path(self, expression: str, value: Any) -> _Path:
        if expression not in self._paths:
            if len(self._paths) >= MOST_PATHS:
                raise Unprovable(f"it reads more than {MOST_PATHS:,} names")
            self._paths[expression] = _Path(f"v{len(self._paths)}", value)
            self._lines.append(f"{self._paths[expression].variable} = {expression}")
        return self._paths[expression]

    def _require(self, expression: str, constant: Any) -> None:
        name = f"c{id(constant):x}"
        self._constants[name] = constant
        self._assert(f"{expression} is {name}")

    def _assert(self, condition: str) -> None:
        if (line := f"if not {condition}: return None") not in self._asserted:
            self._asserted.add(line)
            self._lines.append(line)

    def _value(self, path: _Path, only_called: bool = False) -> None:
        """Cover a value that the function computes with, or calls."""
        if path.variable in self._given:
            return
        if data.is_data(path.value):
            self._data[path.variable] = path
        else:
            self._callable(path, [], {})
            if not only_called and id(path.value) not in data.trusted():
                self._callables[path.variable] = path.value

    def _callable(self, path: _Path, positional: list[_Path], named: dict[str, _Path]) -> None:
        """Cover a callable, some of whose arguments are known."""
        variable, value = path
        kind = type(value)
        effects = data.has_effects(value)
        fields = value._fields if kind is type and data.is_named_tuple(value) else ()
        if id(value) in data.trusted() or effects or fields:
            if effects:
                self.effect = f"it calls {value.__name__}"
            self._require(variable, value)
            self._fields.update(fields)
            for argument in (*positional, *named.values()):
                self._value(argument)
            return
        self._require(f"type({variable})", kind)
        if kind is FunctionType:
            self._function(path, positional, named)
        elif kind is MethodType:
            bound = [self._part(path, "__self__"), *positional]
            self._callable(self._part(path, "__func__"), bound, named)
        elif isinstance(value, Inlined) and value._transparent:
            self._require(f"{variable}._transparent", True)
            self._callable(self._part(path, "_function"), positional, named)
        elif kind.__module__ == "crosswire.functions.kernel_function" and (
            unchanged := value.guard()
        ):
            self._require(variable, value)
            self._constants[name := f"unchanged{id(unchanged):x}"] = unchanged
            self._assert(f"{name}()")
            for argument in (*positional, *named.values()):
                self._value(argument)
        elif isinstance(value, partial) and kind.__call__ is partial.__call__:
            count, keys = len(value.args), list(value.keywords)
            self._assert(f"(len({variable}.args), list({variable}.keywords)) == {count, keys!r}")
            bound = [self._path(f"{variable}.args[{i}]", x) for i, x in enumerate(value.args)]
            keywords = {
                key: self._path(f"{variable}.keywords[{key!r}]", x)
                for key, x in value.keywords.items()
            }
            self._callable(self._part(path, "func"), bound + positional, keywords | named)
        elif method := _call_method(value):
            call = self._path(f"type({variable}).__call__", method)
            self._callable(call, [path, *positional], named)
        else:
            raise Unprovable(f"it uses {data.described(value)}")

    def _part(self, path: _Path, name: str) -> _Path:
        return self._path(f"{path.variable}.{name}", getattr(path.value, name))

    def _function(self, path: _Path, positional: list[_Path], named: dict[str, _Path]) -> None:
        function: FunctionType = path.value
        code = function.__code__
        if data.is_untrusted(function):
            raise Unprovable(f"it uses {function.__name__}")
        facts = summary(code)
        resumable = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
        if facts.unknown or code.co_flags & resumable:
            raise Unprovable(facts.unknown or f"{function.__qualname__} is a generator")
        known = dict(zip(code.co_varnames[: code.co_argcount], positional, strict=False))
        keywords = code.co_varnames[
            code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount
        ]
        known |= {name: named[name] for name in keywords if name in named}
        objects = {
            name: argument
            for name, argument in known.items()
            if not data.is_data(argument.value) and name not in facts.assigned
        }
        for argument in (*positional, *named.values()):
            if not any(argument is other for other in objects.values()):
                self._value(argument)
        # A function that is reached again, as by recursion, need only be the same one.
        paths = [path, *objects.values()]
        key = (*[id(p.value) for p in paths], hash(tuple(objects)))
        if key in self._covered:
            for first, again in zip(self._covered[key], paths, strict=True):
                self._assert(f"{again.variable} is {first.variable}")
            return
        self._covered[key] = paths
        self._require(f"{path.variable}.__code__", code)
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults):
                self._value(self._part(path, defaults))
        self._attributes |= facts.attributes
        rebound = facts.assigned.intersection(code.co_freevars)
        self.effect = facts.effect or (rebound and f"it assigns {min(rebound)}") or self.effect
        for use in facts.uses:
            if use.is_global:
                self._follow(self._global(path, use.name), use)
            elif use.name in code.co_freevars:
                self._follow(self._cell(path, code.co_freevars.index(use.name)), use)
            elif use.name in objects:
                self._follow(objects[use.name], use)
            else:
                self._on_data(use.steps, use)

    def _global(self, function: _Path, name: str) -> _Path:
        scope = self._part(function, "__globals__")
        if type(scope.value) is not dict:
            raise Unprovable("its globals are no plain dict")
        if name not in scope.value:
            self._assert(f"{name!r} not in {scope.variable}")
            scope = self._part(function, "__builtins__")
        if name not in scope.value:
            raise Unprovable(f"{name} is not defined yet")
        return self._path(f"{scope.variable}[{name!r}]", scope.value[name])

    def _cell(self, function: _Path, index: int) -> _Path:
        try:
            value = function.value.__closure__[index].cell_contents
        except ValueError:
            raise Unprovable("a variable of its closure is not defined yet") from None
        return self._path(f"{function.variable}.__closure__[{index}].cell_contents", value)

    def _on_data(self, steps: Sequence[Step], use: Use) -> None:
        self._attributes.update(step.key for step in steps if step.attribute)
        if use.how == "assign":
            self.effect = f"it assigns {use.steps[-1].key}"

    def _follow(self, path: _Path, use: Use) -> None:
        for number, step in enumerate(use.steps):
            variable, value = path
            kind, last = type(value), number == len(use.steps) - 1
            if not step.attribute and kind in (tuple, list, dict) and _has(value, step.key):
                self._require(f"type({variable})", kind)
                path = self._path(f"{variable}[{step.key!r}]", value[step.key])
            elif kind is list and last and step == (True, "append"):
                # A log is never read, so what it already holds does not matter.
                self._require(f"type({variable})", list)
                self.effect = f"it appends to {use.name}"
                return
            elif data.is_data(value) or (not step.attribute and id(value) in data.trusted()):
                self._value(path)
                return self._on_data(use.steps[number:], use)
            elif not step.attribute:
                raise Unprovable(f"it indexes {data.described(value)}")
            else:
                written = last and use.how in ("assign", "update")
                path = self._attribute(path, step.key, written)
                if written and not _updates_in_place(path.value, use):
                    self.effect = f"it assigns {step.key}"
                    if use.how == "assign":
                        return
        self._value(path, only_called=use.how == "call")

    def _attribute(self, path: _Path, name: str, written: bool) -> _Path:
        """An attribute of a module, a class or a plain object, whose look-up runs no code."""
        variable, holder = path
        kind = type(holder)
        if kind is ModuleType and name in vars(holder) and not hasattr(ModuleType, name):
            # Most paths are such as `cw.exp`, where the general rule below takes ten times as long.
            self._require(f"type({variable})", kind)
            return self._path(f"{variable}.{name}", vars(holder)[name])
        found = inspect.getattr_static(holder, name, _MISSING)
        on_class = inspect.getattr_static(kind, name, None)
        methods = ("__getattribute__", "__setattr__") if written else ("__getattribute__",)
        plain = all(
            any(getattr(kind, method) is getattr(usual, method) for usual in _PLAIN_ACCESS)
            for method in methods
        )
        passive = (MemberDescriptorType, FunctionType, staticmethod, Inlined)
        descriptors = [on_class, found if isinstance(holder, type) else None]
        if (
            not plain
            or isinstance(holder, np.ndarray | np.generic)
            or any(hasattr(type(x), "__get__") and not isinstance(x, passive) for x in descriptors)
            or (found is _MISSING and (hasattr(holder, "__getattr__") or kind is ModuleType))
        ):
            raise Unprovable(f"reading {name} of {data.described(holder)} may run any code")
        self._require(f"type({variable})", kind)
        # A class that gains a property must fail the check before the look-up runs it.
        for owner in (holder if isinstance(holder, type) else kind).__mro__:
            if owner.__flags__ & _IMMUTABLE:
                continue
            members = f"members{id(owner):x}"
            self._constants[members] = vars(owner)
            if name in vars(owner):
                self._require(f"type({members}[{name!r}])", type(vars(owner)[name]))
                break
            self._assert(f"{name!r} not in {members}")
        if isinstance(holder, type):
            self._require(variable, holder)
        if found is not _MISSING and hasattr(holder, name):
            return self._path(f"{variable}.{name}", getattr(holder, name))
        self.effect = f"{name} is not defined yet"
        return self._path(f"getattr({variable}, {name!r}, None)", None)


def _call_method(x: Any) -> Any:
    """What calling an instance runs, if that is written in Python."""
    method = inspect.getattr_static(type(x), "__call__", None)
    instance = not isinstance(x, Inlined | type)
    return method if instance and isinstance(method, FunctionType | Inlined) else None


def _other_use(x: Any, attributes: set[str]) -> str:
    """A member of a callable that an operator or a read of these attributes would reach."""
    special = [
        name
        for owner in (type(x).__mro__[:-1] if _call_method(x) else ())
        for name, member in vars(owner).items()
        if name.startswith("__") and name.endswith("__") and callable(member)
    ]
    members = object.__dir__(x.__func__ if type(x) is MethodType else x)
    return min(attributes.intersection(members) | (set(special) - _HARMLESS), default="")


def _has(container: Any, key: Any) -> bool:
    if type(container) is dict:
        return key in container
    return type(key) is int and -len(container) <= key < len(container)


def _updates_in_place(value: Any, use: Use) -> bool:
    """Whether an augmented assignment stores the very object that it read."""
    array = use.how == "update" and isinstance(value, Array)
    return array and bool(value.ndim or value._base is not None)


def _compiled(lines: list[str], constants: dict[str, Any]) -> Check:
    exec(_code("\n        ".join(lines)), constants)
    return constants.pop("check")


@lru_cache(maxsize=256)
def _code(body: str) -> CodeType:
    """A function has the same check at each new shape, and compiling it takes most of a proof."""
    return compile(_CHECK.format(body=body), "<check>", "exec")
