"""The methods that NumPy's arrays have. Most are NumPy's function of the same name."""

from typing import Any

from crosswire.functions import elementwise, views
from crosswire.interop.numpy_functions import FUNCTIONS, Function
from crosswire.runtime.array import Array

_NUMPY = FUNCTIONS["numpy"]
_AS_FUNCTIONS = (
    *("sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"),
    *("cumsum", "cumprod", "astype", "clip", "round", "dot", "trace", "copy"),
    *("squeeze", "swapaxes", "ravel", "diagonal", "take", "repeat"),
    *("argsort", "searchsorted", "nonzero"),
)


def _gathered(given: tuple[Any, ...]) -> Any:
    """NumPy's methods take ``f(2, 3)`` for ``f((2, 3))``."""
    return given[0] if len(given) == 1 else given


def reshape(a: Array, *shape: Any, copy: bool | None = None) -> Array:
    return views.reshape(a, _gathered(shape), copy=copy)


def transpose(a: Array, *axes: Any) -> Array:
    return _NUMPY["transpose"](a, _gathered(axes) if axes else None)


def flatten(a: Array) -> Array:
    return views.reshape(a, -1, copy=True)


def fill(a: Array, value: Any) -> None:
    a[...] = value


def sort(a: Array, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = _NUMPY["sort"](a, axis)


def _rounded(a: Array, ndigits: int | None = None) -> Array | int:
    """Python's ``round``, which takes one value, and without digits gives an integer."""
    if a.ndim:
        raise TypeError(f"round() takes one value, not shape {a.shape}: use x.round()")
    return round(a.item()) if ndigits is None else a.round(ndigits)


METHODS: dict[str, Function] = {
    **{name: _NUMPY[name] for name in _AS_FUNCTIONS},
    **{method.__name__: method for method in (reshape, transpose, flatten, fill, sort)},
    "conj": elementwise.conj,
    "conjugate": elementwise.conj,
    "__round__": _rounded,
    "__copy__": _NUMPY["copy"],
    "__deepcopy__": lambda a, memo: a.copy(),
}
