"""What a rewritten function calls in the place of Python's own control flow. See `rewrite`."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import count
from types import FunctionType, MethodType
from typing import Any

from crosswire.lang import control, ir, library, tracing, trees
from crosswire.lang.builder import current
from crosswire.lang.control import Range, truth
from crosswire.lang.conversions import value_of
from crosswire.lang.state import Locals
from crosswire.lang.values import NUMBERS, Value, is_number, known, type_of

MOST_EXACT_POWER = 1024

branch = choice = control.branch


def name(local: str, value: Any) -> Any:
    """Give the nodes of a value the name that it is assigned to, for the generated source."""
    if isinstance(value, Value) or hasattr(type(value), "nodes"):
        for node in value.nodes:
            node.name = node.name or local
    return value


def bind(local: str, value: Any) -> Any:
    loops: Any = current()
    return name(local, loops.bind(local, value))


def unified(key: str, value: Any) -> Any:
    loops: Any = current()
    return loops.unified(key, value)


def throw(error: Any) -> None:
    loops: Any = current()
    loops.throw(error)


def returning(body: Callable[[], None]) -> Any:
    return control.block("return", body)


leave = partial(control.jump, "return")
stop = partial(control.jump, "break")
skip = partial(control.jump, "continue")


def each(items: Any, body: Callable[[Any], None], assigned: tuple[str, ...]) -> None:
    """A ``for`` loop. One over a range stays a loop, and any other is unrolled."""
    if trace := getattr(type(items), "trace_loop", None):
        trace(items, body, assigned)
    elif (numbers := library.as_range(items)) is None:
        control.unrolled(items, body)
    elif current().evaluates:
        control.unrolled(numbers.items(), body)
    else:
        control.counting(numbers, body, assigned)


def repeat(body: Callable[[], None], assigned: tuple[str, ...]) -> None:
    if current().evaluates:
        return control.unrolled(count(), lambda _: body())
    return control.looping(ir.Loop(), body, Locals(body), assigned)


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


def compared(op: str, a: Any, b: Any) -> Any:
    """A comparison. Python's own, of two tuples, would need the truth of each item's."""
    if op in ("is_", "is_not") and is_number(a) and is_number(b):  # As in `flag is True`.
        alike = (type_of(a).dtype.kind == "b") == (type_of(b).dtype.kind == "b")
        return (a == b) & alike if op == "is_" else (a != b) | (not alike)
    if not all(
        getattr(type(x), f"__{op}__", None) is getattr(tuple, f"__{op}__", 0) for x in (a, b)
    ):
        return getattr(operator, op)(a, b)
    if op == "ne":
        return negation(compared("eq", a, b))
    result = getattr(operator, op)(len(a), len(b))
    for x, y in reversed([*zip(a, b, strict=False)]):
        result = compared("eq", x, y) & result
        result = result if op == "eq" else compared(f"{op[0]}t", x, y) | result
    return result


def contains(item: Any, items: Any) -> Any:
    if isinstance(items, Range) or (isinstance(items, range) and isinstance(item, Value)):
        if known(items.step) != 1 or getattr(items, "item", Range.item) is not Range.item:
            raise TypeError("'in' takes a tuple, or a range whose step is 1")
        return (items.start <= item) & (item < items.stop) & (item % 1 == 0)
    if not any(isinstance(x, Value) for x in trees.leaves([item, items])):
        return item in items
    return reduce(operator.or_, [compared("eq", item, other) for other in items], False)


def total(name: str, a: Any, b: Any) -> Any:
    """A division or a power that gives a result for any two numbers, as it does on a device."""
    if type(a) is type(b) is int and (0 <= b <= MOST_EXACT_POWER if name == "pow" else b):
        return getattr(operator, name)(a, b)  # A constant such as 2**64 must not wrap.
    if isinstance(a, NUMBERS) and isinstance(b, NUMBERS):
        a = float(a) if type(a) is int and type_of(b).dtype.kind in "fc" else a
        result = getattr(operator, name)(value_of(a), b)
        return known(result) if result.weak and known(result) is not None else result
    return getattr(operator, name)(a, b)


class _Choices:
    """A tuple or a list, for an index that may be known only when the kernel runs."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Value) and (known(index) is None or current().evaluates):
            return current().pick(self._items, index)
        return self._items[index]


def indexable(container: Any) -> Any:
    return _Choices(container) if isinstance(container, tuple | list) else container


def callee(function: Any, checked: bool = False, convert: Any = tracing.converted) -> Any:
    """What to call in the place of a function. ``checked`` says that a user's kernel calls it."""
    loops: Any = current() if checked else None
    if replacement := (checked and loops.replacement(function)) or library.replacement(function):
        return replacement
    if isinstance(function, partial):
        return partial(callee(function.func, checked, convert), *function.args, **function.keywords)
    plain = function.__func__ if isinstance(function, MethodType) else function
    if not isinstance(plain, FunctionType) or not tracing.is_plain(plain):
        return loops.untraced(function) if checked else function
    traced = convert(plain, checked)
    traced = loops.inlined(plain, traced) if checked else traced
    return traced if plain is function else partial(traced, function.__self__)


checked_callee = partial(callee, checked=True)
