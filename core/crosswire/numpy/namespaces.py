"""The names of the public modules, which follow from the tables of routines."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from crosswire.functions import shortcuts
from crosswire.numpy.arguments import Function
from crosswire.numpy.exposing import exposed
from crosswire.numpy.routines import ROUTINES, files, memory, ranges
from crosswire.plugin import Shape, Spec
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import SIGNATURES_KEPT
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
_VIEWS = frozenset(
    {"atleast_1d", "atleast_2d", "atleast_3d", "flip", "flipud", "fliplr", "rot90", "diagonal"}
    | {"transpose", "swapaxes", "moveaxis", "rollaxis", "squeeze", "expand_dims", "ravel"}
)
"""They mostly do no work, so finding the view would be all their time. See `_remembering`."""
_NO_ARGUMENT: Any = object()


def functions_of(module: str) -> dict[str, Function]:
    """The public functions that stand for those of one of NumPy's modules."""
    functions = {
        name: exposed(routine, f"crosswire.{module}", name, name in MAKE_ARRAYS)
        for name, routine in ROUTINES[module].items()
    }
    if module == "numpy":
        functions["dot"] = _with_shortcut(functions["dot"])
        functions |= {name: _remembering(functions[name]) for name in _VIEWS}
        functions |= {n: _passing_dense(functions[n]) for n in ("ascontiguousarray", "require")}
        functions["flipud"] = _flipping(functions["flipud"], np.s_[::-1])
        functions["fliplr"] = _flipping(functions["fliplr"], np.s_[:, ::-1])
        functions["diag_indices"] = _directly(functions["diag_indices"], ranges.diag_indices, int)
    if module == "numpy.lib.stride_tricks":
        usual = Array, tuple, tuple
        functions["as_strided"] = _directly(functions["as_strided"], memory.as_strided, *usual)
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


def _directly(general: Function, ours: Function, *usual: type) -> Function:
    """With arguments of the ``usual`` types, it needs no device chosen and nothing falls back."""

    @wraps(general)
    def function(*args: Any, **kwargs: Any) -> Any:
        if kwargs or (*map(type, args),) != usual:
            return general(*args, **kwargs)
        return ours(*args)

    return function


def _passing_dense(general: Function) -> Function:
    """A row-major array that has axes is its own result."""

    @wraps(general)
    def function(x: Any = _NO_ARGUMENT, /, *args: Any, **kwargs: Any) -> Any:
        if type(x) is Array and not (args or kwargs) and x._spec.contiguous and x._spec.shape:
            return x
        return general(**kwargs) if x is _NO_ARGUMENT else general(x, *args, **kwargs)

    return function


def _flipping(general: Function, key: Any) -> Function:
    """Where the handles are NumPy's arrays, indexing one takes half as long as making a view."""
    known: dict[Spec, Any] = {}

    @wraps(general)
    def function(m: Any) -> Any:
        if type(m) is not Array or not m._spec.form.in_numpy:
            return general(m)
        if (found := known.get(m._spec)) is None:
            return _noted(general(m), m, known, m._spec)
        root = m if m._base is None else m._base
        return Array(found[0], m._handle[key], root, m._offset + found[1])

    return function


def _noted(view: Any, x: Array, known: dict[Any, Any], key: Any) -> Any:
    """The result of a call. If it is a view, ``known`` gets its spec, start and byte strides."""
    if type(view) is Array and view._root is x._root and x.ndim and view.ndim and view.size:
        if len(known) >= SIGNATURES_KEPT:
            known.clear()
        strides = view._handle.strides if view._spec.form.in_numpy else None
        known[key] = None if view is x else view._spec, view._offset - x._offset, strides
    return view


def _remembering(general: Function) -> Function:
    """The view that an array and some integers give depends only on those and on its spec."""
    known: dict[Any, tuple[Spec | None, int, Shape | None]] = {}

    @wraps(general)
    def function(x: Any = _NO_ARGUMENT, /, *args: Any, **kwargs: Any) -> Any:
        if type(x) is not Array or kwargs:
            return general(**kwargs) if x is _NO_ARGUMENT else general(x, *args, **kwargs)
        for given in args:
            if type(given) is not int:
                return general(x, *args)
        if found := known.get(key := (x._spec, args) if args else x._spec):
            spec, skip, strides = found
            if spec is None:
                return x
            root, offset = x if x._base is None else x._base, x._offset + skip
            if strides:  # Half the time of the backend's `view`.
                start = offset * spec.itemsize
                handle = np.ndarray(spec.shape, spec.dtype, root._handle, start, strides)
            else:
                handle = spec.device.runtime.view(root._handle, spec, offset)
            return Array(spec, handle, root, offset)
        return _noted(general(x, *args), x, known, key)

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
