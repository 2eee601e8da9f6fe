"""The names of the public modules, which follow from the tables of routines."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from crosswire.functions import shortcuts, views
from crosswire.numpy.arguments import Function
from crosswire.numpy.exposing import exposed
from crosswire.numpy.routines import ROUTINES, files
from crosswire.runtime.array import Array
from crosswire.schedule.static.data import trust

MAKE_ARRAYS = frozenset(
    {"empty", "zeros", "ones", "full", "empty_like", "zeros_like", "ones_like", "full_like"}
    | {"array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "require"}
    | {"arange", "linspace", "eye", "identity", "tri", "fromfunction", "fftfreq", "rfftfreq"}
    | {"frombuffer", "fromfile", "fromiter", "fromstring", "genfromtxt", "loadtxt"}
)
"""They take ``device=`` and ``like=``."""
_NOT_PURE = frozenset(
    {*files.FUNCTIONS, "from_dlpack", "shares_memory", "may_share_memory", "as_strided", "require"}
    | {"apply_along_axis", "apply_over_axes", "fromfunction", "mask_indices", "piecewise"}
    | {"isfortran", "polyfit"}
)
"""They reach files or addresses, warn, or call a function, so `jit` never skips a call of one."""
_VIEWS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["ascontiguousarray", "require", "atleast_1d"], (1,)),
    "atleast_2d": (2,),
    "atleast_3d": (3,),
    "flipud": (1, 0),
    "fliplr": (2, 1),
}
"""They do no work, so choosing a device would be most of their time. See `_for_one_array`."""


def functions_of(module: str) -> dict[str, Function]:
    """The public functions that stand for those of one of NumPy's modules."""
    functions = {
        name: exposed(routine, f"crosswire.{module}", name, name in MAKE_ARRAYS)
        for name, routine in ROUTINES[module].items()
    }
    if module == "numpy":
        functions["dot"] = _with_shortcut(functions["dot"])
        functions |= {name: _for_one_array(functions[name], *how) for name, how in _VIEWS.items()}
    trust(function for name, function in functions.items() if name not in _NOT_PURE)
    return functions


def _with_shortcut(general: Function) -> Function:
    """Loops over rows call ``dot`` for two vectors, which takes less time than its checks would."""

    @wraps(general)
    def dot(a: Any, b: Any, out: Any = None) -> Any:
        vectors = out is None and type(a) is Array is type(b)
        if vectors and (found := shortcuts.dot(a, b)) is not None:
            return found
        return general(a, b, out)

    return dot


def _for_one_array(general: Function, ndim: int, flipped: int | None = None) -> Function:
    """For a dense array of ``ndim`` axes or more, the result is that array or a flipped view."""

    @wraps(general)
    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and type(x := args[0]) is Array:
            spec = x._spec
            if spec.contiguous and spec.ndim >= ndim:
                return x if flipped is None else views.flip(x, axis=flipped)
        return general(*args, **kwargs)

    return function


def missing_from(module: str) -> Callable[[str], Any]:
    """A module's ``__getattr__``, which says where to find a name that only NumPy has."""

    def missing(name: str) -> Any:
        if name.startswith("_") or name not in dir(sys.modules[module]):
            raise AttributeError(f"module 'crosswire.{module}' has no attribute {name!r}")
        raise AttributeError(
            f"crosswire.{module} has no {name}: use {module}.{name}, which works on the host"
        )

    return missing
