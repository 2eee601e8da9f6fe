"""What Crosswire's own functions, and NumPy's that make arrays, mean in a loop-level kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.lang import tracing, trees
from crosswire.lang.builder import current
from crosswire.lang.conversions import cast, value_of
from crosswire.lang.elementwise import apply, where
from crosswire.lang.loops import arrays, parallel
from crosswire.lang.values import Type, Value, promoted, type_of, weak
from crosswire.plugin import dtypes, promotion


def _element(dtype: Any, default: Type) -> Type:
    if dtype is float or dtype is complex:
        return Type(weak(dtype.__name__[0]).dtype)
    return Type(default.dtype if dtype is None else dtypes.as_dtype(dtype))


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    element = _element(dtype, type_of(fill_value))
    return arrays.local_array(shape, element, cast(fill_value, element.dtype))


def _filled(value: float, shape: Any, dtype: Any = None) -> Any:
    return _full(shape, value, dtype)


def _like(value: float, x: Any, dtype: Any = None) -> Any:
    return _full(x.shape, value, x.dtype if dtype is None else dtype)


def _from_items(items: Any, dtype: Any = None) -> Any:
    if isinstance(items, arrays.View):
        raise TypeError("an array cannot be copied whole in a kernel: loop over its elements")
    element = _element(dtype, promoted(*map(type_of, trees.leaves(items))))
    if not isinstance(items, tuple | list):
        return cast(items, element.dtype)
    return arrays.from_items(trees.mapped(lambda x: cast(x, element.dtype), items), element)


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


def _printed(*args: Any, **named: Any) -> None:
    current().notes.setdefault("print", tracing.place())


def _is_instance(x: Any, kinds: Any) -> bool:
    """A number counts as one of Python's if it is weak, and else as NumPy's of its dtype."""
    if isinstance(x, arrays.View):
        names = [getattr(kind, "__name__", "") for kind in trees.leaves(kinds)]
        return not {"Array", "ndarray"}.isdisjoint(names)
    if isinstance(x, Value):
        x = x.dtype.type(0).item() if x.weak else x.dtype.type(0)
    return isinstance(x, kinds)


def _mapped(function: Any, *lists: Any) -> Any:
    builder: Any = current()
    return map(builder.callee(function), *lists)


_ARRAYS: dict[str, Callable[..., Any]] = {
    **{name: partial(_filled, float(name == "ones")) for name in ("zeros", "ones", "empty")},
    **{
        f"{name}_like": partial(_like, float(name == "ones")) for name in ("zeros", "ones", "empty")
    },
    "full": _full,
    "asarray": _from_items,
}
_OURS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in (*promotion.RULES, "erf")},
    **{f"atomic_{name}": partial(arrays.atomic, name) for name in ("add", "min", "max")},
    **_ARRAYS,
    "parallel": parallel.parallel,
    "where": where,
    "clip": _clip,
    "real": lambda z: value_of(z).real,
    "imag": lambda z: value_of(z).imag,
    "astype": lambda x, dtype: cast(x, dtypes.as_dtype(dtype)),
}
_OTHERS = {id(getattr(np, name)): function for name, function in _ARRAYS.items()}
_OTHERS |= {id(np.array): _from_items, id(isinstance): _is_instance, id(map): _mapped}
_OTHERS[id(print)] = _printed


def replacement(function: Any) -> Any:
    """What a kernel calls in the place of one of these functions, or None."""
    if function is breakpoint:  # It stops on the reference device, which runs the Python.
        return lambda: None
    if function is np.finfo or function is np.iinfo:
        return function
    module = getattr(function, "__module__", None) or ""
    if not module.startswith("crosswire.") or module.startswith("crosswire.lang."):
        return _OTHERS.get(id(function))
    if function.__name__ in ("finfo", "iinfo"):
        return function
    if function.__name__ not in _OURS:
        raise TypeError(
            f"a kernel can call Crosswire's elementwise functions, and {function.__name__} is "
            "none: write it as a loop"
        )
    return _OURS[function.__name__]
