"""The methods that NumPy's arrays have. Most are NumPy's function of the same name."""

from typing import Any

import numpy as np

from crosswire.functions import elementwise, views
from crosswire.interop.numpy_fallback import REFUSALS, refused
from crosswire.interop.numpy_functions import FUNCTIONS, arithmetic, creation
from crosswire.interop.numpy_functions.arguments import Function
from crosswire.runtime.array import Array

_NUMPY = FUNCTIONS["numpy"]
_AS_FUNCTIONS = (
    *("sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"),
    *("cumsum", "cumprod", "round", "dot", "trace"),
    *("squeeze", "swapaxes", "ravel", "diagonal", "take", "repeat"),
    *("argsort", "searchsorted", "nonzero"),
)


def _gathered(given: tuple[Any, ...]) -> Any:
    """NumPy's methods take ``f(2, 3)`` for ``f((2, 3))``."""
    return given[0] if len(given) == 1 else given


def _reshape(a: Array, first: Any, *more: Any, order: Any = "C", copy: bool | None = None) -> Any:
    shape = (first, *more) if more else first
    if order == "C":
        return views.reshape(a, shape, copy=copy)
    return _NUMPY["reshape"](a, shape, order, copy=copy)


def _transpose(a: Array, *axes: Any) -> Any:
    return _NUMPY["transpose"](a, _gathered(axes) if axes else None)


def _flatten(a: Array, order: Any = "C") -> Array:
    return views.reshape(a if order == "C" else _NUMPY["ravel"](a, order), -1, copy=True)


def _fill(a: Array, value: Any) -> None:
    if np.ndim(value):
        raise ValueError(f"fill takes one value, not shape {np.shape(value)}")
    a[...] = value


def _sort(a: Array, axis: int = -1, *args: Any, **options: Any) -> None:
    if axis is None:
        raise TypeError("a sort in place needs an axis")
    a[...] = _NUMPY["sort"](a, axis, *args, **options)


def _conjugate(a: Array) -> Array:
    return elementwise.conj(a) if a.dtype.kind == "c" else a


def _setflags(a: Array, write: bool | None = None) -> None:
    """As ``numpy.ndarray.setflags``, for the one flag that can be set."""
    if write is not None:
        a.flags.writeable = write


def _rounded(a: Array, ndigits: int | None = None) -> Array | int:
    """Python's ``round``, which takes one value, and without digits gives an integer."""
    if a.ndim:
        raise TypeError(f"round() takes one value, not shape {a.shape}: use x.round()")
    return round(a.item()) if ndigits is None else a.round(ndigits)


OF_NDARRAY: dict[str, Function] = {
    **{name: _NUMPY[name] for name in _AS_FUNCTIONS},
    "astype": creation.astype,
    "copy": lambda a, order="C": creation.copied(a, order),
    "clip": arithmetic.clipped,
    "reshape": _reshape,
    "transpose": _transpose,
    "flatten": _flatten,
    "fill": _fill,
    "sort": _sort,
    "conj": _conjugate,
    "conjugate": _conjugate,
}


def _method(name: str, ours: Function) -> Function:
    theirs = getattr(np.ndarray, name)

    def method(a: Array, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return ours(a, *args, **kwargs)
        except REFUSALS as refusal:
            return refused(refusal, theirs, f"Array.{name}", a.device, (a, *args), kwargs)

    method.__name__, method.__qualname__ = name, f"Array.{name}"
    method.__doc__ = f"As ``numpy.ndarray.{name}``."
    return method


METHODS: dict[str, Function] = {
    **{name: _method(name, ours) for name, ours in OF_NDARRAY.items()},
    "setflags": _setflags,
    "__round__": _rounded,
    "__copy__": creation.copied,
    "__deepcopy__": lambda a, memo: creation.copied(a),
}
