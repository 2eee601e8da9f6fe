"""What a rewritten function calls in the place of Python's own control flow. See `rewrite`."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType, MethodType
from typing import Any

from crosswire.lang import control, ir, library, tracing
from crosswire.lang.builder import current
from crosswire.lang.control import Range, truth
from crosswire.lang.conversions import value_of
from crosswire.lang.state import Locals
from crosswire.lang.values import NUMBERS, Value, known

branch = choice = control.branch


def name(local: str, value: Any) -> Any:
    """Give the nodes of a value the name that it is assigned to, for the generated source."""
    if isinstance(value, Value) or hasattr(type(value), "nodes"):
        for node in value.nodes:
            node.name = node.name or local
    return value


def bind(local: str, value: Any) -> Any:
    return name(local, current().bind(local, value))


def returning(body: Callable[[], None]) -> Any:
    return control.block("return", body)


leave = partial(control.jump, "return")
stop = partial(control.jump, "break")
skip = partial(control.jump, "continue")


def each(items: Any, body: Callable[[Any], None], assigned: tuple[str, ...]) -> None:
    """A ``for`` loop. One over a range stays a loop, and any other is unrolled."""
    if trace := getattr(type(items), "trace_loop", None):
        trace(items, body, assigned)
    elif (numbers := library.as_range(items)) is not None:
        control.counting(numbers, body, assigned)
    else:
        control.unrolled(items, body)


def repeat(body: Callable[[], None], assigned: tuple[str, ...]) -> None:
    control.looping(ir.Loop(), body, Locals(body), assigned)


def negation(x: Any) -> Any:
    condition = truth(x)
    return not condition if isinstance(condition, bool) else ~condition


def both(first: Any, second: Callable[[], Any]) -> Any:
    if hasattr(type(first), "reduces"):
        return first & second()
    is_boolean = isinstance(first, Value) and first.kind == "b"
    return branch(first, second, lambda: False if is_boolean else first)


def either(first: Any, second: Callable[[], Any]) -> Any:
    if hasattr(type(first), "reduces"):
        return first | second()
    is_boolean = isinstance(first, Value) and first.kind == "b"
    return branch(first, lambda: True if is_boolean else first, second)


def contains(item: Any, items: Any) -> Any:
    if not isinstance(item, Value):
        return item in items
    if isinstance(items, range | Range):
        raise TypeError("'in' takes a tuple here: compare with the ends of the range")
    return reduce(operator.or_, [item == other for other in items], False)


def total(name: str, a: Any, b: Any) -> Any:
    """A division or a power that gives a result for any two numbers, as it does on a device."""
    if isinstance(a, NUMBERS) and isinstance(b, NUMBERS):
        result = getattr(operator, name)(value_of(a), b)
        return known(result) if result.weak and known(result) is not None else result
    return getattr(operator, name)(a, b)


class _Choices:
    """A tuple or a list, for an index that may be known only when the kernel runs."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Value) and known(index) is None:
            return current().pick(self._items, index)
        return self._items[index]


def indexable(container: Any) -> Any:
    return _Choices(container) if isinstance(container, tuple | list) else current().seen(container)


def callee(function: Any) -> Any:
    """What to call in the place of a function."""
    builder = current()
    if replacement := builder.replacement(function) or library.replacement(function):
        return replacement
    if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
        if not tracing.is_plain(function.__func__):
            return function
        return partial(callee(function.__func__), function.__self__)
    if isinstance(function, partial):
        return partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, FunctionType) and tracing.is_plain(function):
        return builder.inlined(function, tracing.converted(function, builder.checked))
    return builder.untraced(function)
