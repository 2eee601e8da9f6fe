"""What `Array` has in common with NumPy's arrays. `crosswire.numpy` implements all of it.

That package takes a while to import, so each member starts as a stand-in that imports it. The
import puts the real members in their places.
"""

from importlib import import_module
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from crosswire.runtime.array import Array

METHODS = (
    *("__array_function__", "__array_ufunc__", "__copy__", "__deepcopy__", "__round__"),
    *("sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"),
    *("cumsum", "cumprod", "round", "clip", "dot", "trace", "conj", "conjugate"),
    *("astype", "copy", "view", "fill", "setflags", "tobytes", "tofile"),
    *("reshape", "transpose", "squeeze", "swapaxes", "ravel", "flatten", "diagonal"),
    *("take", "put", "choose", "compress", "repeat", "nonzero"),
    *("sort", "argsort", "partition", "argpartition", "searchsorted"),
)
PROPERTIES = ("flat", "strides")


def _real(name: str) -> Any:
    return import_module("crosswire.numpy.methods").MEMBERS[name]


def _method(name: str) -> Any:
    def method(x: Array, /, *args: Any, **kwargs: Any) -> Any:
        return _real(name)(x, *args, **kwargs)

    method.__name__, method.__qualname__ = name, f"Array.{name}"
    method.__doc__ = f"As ``numpy.ndarray.{name}``."
    return method


def _property(name: str, getter: Any = None) -> property:
    return property(
        getter or (lambda x: _real(name).__get__(x)), lambda x, value: _real(name).__set__(x, value)
    )


def stand_ins() -> dict[str, Any]:
    """By name. Reading ``shape`` needs no import, and setting it does."""
    members = {name: _method(name) for name in METHODS}
    members |= {name: _property(name) for name in PROPERTIES}
    return members | {"shape": _property("shape", vars(Array)["shape"].fget)}


def _function(path: str) -> Any:
    def function(*args: Any, **kwargs: Any) -> Any:
        return attrgetter(path)(import_module("crosswire.numpy"))(*args, **kwargs)

    function.__name__ = function.__qualname__ = path.rpartition(".")[2]
    function.__doc__ = f"``crosswire.numpy.{path}``."
    return function


def for_xarray() -> dict[str, Any]:
    """NumPy's names that xarray looks for in an array's namespace, though the standard has none."""
    windows = SimpleNamespace(
        sliding_window_view=_function("lib.stride_tricks.sliding_window_view")
    )
    names = "cross", "gradient", "median", "quantile", "transpose"
    return {name: _function(name) for name in names} | {
        "lib": SimpleNamespace(stride_tricks=windows)
    }
