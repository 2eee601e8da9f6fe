"""The values that a proven function may work on: nothing that is done to one runs unknown code."""

import builtins
import math
import sys
import weakref
from collections import namedtuple
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from crosswire.functions.host import synchronize
from crosswire.plugin import Device, Spec
from crosswire.quant import QuantizedArray
from crosswire.random import Generator
from crosswire.runtime.array import Array
from crosswire.runtime.policy import fallback
from crosswire.sparse import csr_array

MOST_VALUES = 1 << 14
"""In the containers that one function reaches. It also ends the walk through a cycle."""

HOLDERS = (Array, csr_array, QuantizedArray, Generator)
"""Our own types with state. They are known by identity."""
_CONSTANTS = frozenset(
    {bool, int, float, complex, str, bytes, range, type(None), type(...), Device}
    | {kind for kind in np.sctypeDict.values() if issubclass(kind, np.number | np.bool_)}
)

_BUILTINS = (
    "abs all any bool complex dict divmod enumerate filter float int isinstance len list map max "
    "min pow range reversed round slice sorted sum tuple zip"
)
# These read the machine's state, hand out memory, or call a function that they are given.
_UNTRUSTED = (
    "apply csr_array default_rng device devices explain fallback from_dlpack from_gguf jit kernel "
    "load_on plugins profile random_blocks shard synchronize to_numpy unpickle"
)
_ATTRIBUTES = (
    "backend bits eps kind max min name smallest_normal start step stop type "
    "U S Vh Q R counts eigenvalues eigenvectors indices inverse_indices logabsdet sign values"
)


@cache
def trusted() -> dict[int, Any]:
    """By `id`, the functions and types whose results depend on their arguments alone."""
    core = sys.modules["crosswire"]
    ours = [
        getattr(module, name)
        for module in (core, core.fft, core.linalg, core.nn, core.quant)
        for name in set(module.__all__) - set(_UNTRUSTED.split())
    ]
    errors = [
        x for x in vars(builtins).values() if isinstance(x, type) and issubclass(x, Exception)
    ]
    known = [*ours, *errors, *vars(math).values(), *map(vars(builtins).get, _BUILTINS.split())]
    known += [Any, Callable, Sequence]  # The annotations of an inner function read these.
    return {id(x): x for x in (*known, *_CONSTANTS) if callable(x) and x not in (str, bytes)}


def trust(functions: Iterable[Any]) -> None:
    """Add to `trusted` the functions of a part of Crosswire that is imported later."""
    trusted().update({id(x): x for x in functions})


def is_untrusted(function: FunctionType) -> bool:
    """Whether it is one of Crosswire's own that no proof covers."""
    ours = function.__globals__.get("__name__", "").startswith("crosswire.")
    return ours and function.__name__ in _UNTRUSTED.split()


def has_effects(function: Any) -> bool:
    """Whether it is one of the functions that reach only their arguments, but must really run."""
    if type(function) is np.ufunc:  # It may warn or raise, as `numpy.errstate` says.
        return getattr(np, function.__name__, None) is function
    return any(function is known for known in (print, synchronize, fallback))


@cache
def safe_attributes() -> frozenset[str]:
    """The attributes that lead from these values to nothing but such values."""
    kinds = (*HOLDERS, list, dict, tuple, float, complex)
    names = {name for kind in kinds for name in dir(kind) if not name.startswith("_")}
    unsafe = {"flags", "flat", "format", "setflags", "to_scipy", "tofile"}
    return frozenset({*names, *_ATTRIBUTES.split(), "parts"} - unsafe)


def is_named_tuple(kind: type) -> bool:
    """Whether a class is a named tuple without methods or public attributes of its own."""
    return (
        kind.__bases__ == (tuple,)
        and hasattr(kind, "_fields")
        and not any(
            (hasattr(member, "__get__") or not name.startswith("_"))
            and name not in kind._fields
            and name not in _GENERATED
            for name, member in vars(kind).items()
        )
    )


_GENERATED = frozenset({*vars(namedtuple("Empty", "")), "__annotate_func__"})


def is_data(x: Any) -> bool:
    """Whether it is an array, a constant, or a container with any contents."""
    kind = type(x)
    return (
        kind in _CONSTANTS
        or kind in (tuple, list, dict, slice)
        or kind in HOLDERS  # A user's subclass may run any code.
        or isinstance(x, Array | np.dtype)
        or is_named_tuple(kind)
    )


def items(x: Any) -> Any:
    """What a container holds, with the keys of a dict."""
    kind = type(x)
    if kind is dict:
        return [*x, *x.values()]
    if kind is slice:
        return x.start, x.stop, x.step
    return x if isinstance(x, tuple | list) else ()


class Unprovable(Exception):
    """Says what a function reaches or does that the proof does not cover."""


def contents(values: list[Any], most: int = MOST_VALUES) -> list[Any]:
    """These values and all that they hold, or `Unprovable` if some is no data."""
    found = list(values)
    for x in found:
        kind = type(x)
        if kind is Array or kind in _CONSTANTS or id(x) in trusted():
            continue
        if not is_data(x):
            raise Unprovable(f"it reaches {described(x)}")
        if len(found) + len(held := items(x)) > most:
            raise Unprovable(f"it reaches more than {most:,} values")
        found += held
    return found


def described(x: Any) -> str:
    if isinstance(x, FunctionType | type) or type(x) is type(len):
        return str(getattr(x, "__qualname__", x))
    return f"an object of type {type(x).__name__}"


class _Container(NamedTuple):
    kind: type
    items: list[Any]


class FrozenArray(NamedTuple):
    ref: weakref.ref[Array]
    base: type
    """The type of its base, which changes when the array is made read-only."""
    spec: Spec
    """It changes when the array's ``shape`` is set."""


def frozen(x: Any) -> Any:
    """What `is_unchanged` compares a value with. It keeps no array alive."""
    if isinstance(x, Array):
        return FrozenArray(weakref.ref(x), type(x._base), x._spec)
    if isinstance(x, HOLDERS):
        return weakref.ref(x)
    if isinstance(x, tuple | list | dict | slice):
        return _Container(type(x), list(map(frozen, items(x))))
    return x


def is_unchanged(x: Any, before: Any) -> bool:
    kind = type(before)
    if kind is FrozenArray:
        same = x is before.ref() and x is not None
        return same and type(x._base) is before.base and x._spec is before.spec
    if kind is weakref.ref:
        return x is before() and x is not None
    if kind is _Container:
        held = items(x)
        alike = type(x) is before.kind and len(held) == len(before.items)
        return alike and all(map(is_unchanged, held, before.items))
    # `repr` tells 0.0 from -0.0.
    return x is before or (
        type(x) is kind and kind in _CONSTANTS - {Device} and repr(x) == repr(before)
    )
