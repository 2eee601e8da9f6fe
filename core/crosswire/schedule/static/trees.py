"""Arguments and results: nested tuples, lists and dicts, taken apart and put together again."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from crosswire.plugin import Spec
from crosswire.runtime.array import Array
from crosswire.schedule.recording.numbers import TracedNumber

Form: TypeAlias = Any
"""What selects a trace: an array's spec, a float's type, or ``(type, static, *children)``."""

_PLAIN = frozenset({bool, int, str, bytes, type(None)})


class Leaves(NamedTuple):
    arrays: list[Any]
    floats: list[Any]
    others: list[Any]


def form_of(x: Array) -> Form:
    """``+=`` updates a zero-dimensional view in place, but rebinds a root, so the two differ."""
    return x._spec if x._base is None or x._spec.ndim else (Array, x._spec)


def types_of(x: Any) -> Hashable:
    """What tells apart values that compare equal, such as 2 and 2.0, also inside a dataclass."""
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return tuple([types_of(getattr(x, field.name)) for field in dataclasses.fields(x)])
    if isinstance(x, tuple):
        return tuple(map(types_of, x))
    return repr(x) if isinstance(x, float | complex | np.generic) else id(type(x))


def flatten(x: Any, leaves: Leaves, name: Callable[[Any], Hashable]) -> Form:
    """The form of a value, whose parts are added to ``leaves``. ``name`` stands for an object."""
    kind = type(x)
    if kind is Array:
        leaves.arrays.append(x)
        return x._spec if x._base is None or x._spec.ndim else form_of(x)
    if kind is float or kind is TracedNumber:
        leaves.floats.append(x)
        return float
    if kind is tuple or kind is list or (isinstance(x, tuple) and hasattr(x, "_fields")):
        return kind, None, *[flatten(item, leaves, name) for item in x]
    if kind is dict or kind is OrderedDict:
        keys = (*x, *map(type if _PLAIN.issuperset(map(type, x)) else types_of, x))
        return kind, keys, *[flatten(item, leaves, name) for item in x.values()]
    if kind not in _PLAIN:
        if hasattr(kind, "__crosswire_flatten__"):
            arrays, static = x.__crosswire_flatten__()
            return kind, static, *[flatten(item, leaves, name) for item in arrays]
        if isinstance(x, Array):
            leaves.arrays.append(x)
            return form_of(x)
        if isinstance(x, np.floating):
            leaves.floats.append(x)
            return kind
    leaves.others.append(x)
    return None, (kind, x if kind in _PLAIN else name(x))


def unflatten(
    form: Form, arrays: Iterator[Any], floats: Iterator[Any], others: Iterator[Any]
) -> Any:
    """A value of this form, with these leaves."""
    if type(form) is Spec or (type(form) is tuple and form[0] is Array):
        return next(arrays)
    if type(form) is not tuple:
        return next(floats)
    kind, static, *children = form
    if kind is None:
        return next(others)
    items = [unflatten(child, arrays, floats, others) for child in children]
    if kind is tuple or kind is list:
        return kind(items)
    if kind is dict or kind is OrderedDict:
        return kind(zip(static, items, strict=False))
    if hasattr(kind, "__crosswire_unflatten__"):
        return kind.__crosswire_unflatten__(items, static)
    return tuple.__new__(kind, items)  # Its own constructor may convert the fields again.
