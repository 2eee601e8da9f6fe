"""NumPy's ufuncs and functions, called on an `Array`. Their results stay on its device."""

import dis
import sys
from typing import Any

import numpy as np

from crosswire.numpy import ufuncs
from crosswire.numpy.arguments import NOT_GIVEN, Function
from crosswire.numpy.exposing import is_foreign
from crosswire.numpy.fallback import on_the_host
from crosswire.numpy.routines import ROUTINES
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array

_OPERATORS = frozenset({dis.opmap["BINARY_OP"], dis.opmap["COMPARE_OP"]})
_REFLECTED: dict[np.ufunc, Function] = {
    np.add: Array.__radd__,
    np.subtract: Array.__rsub__,
    np.multiply: Array.__rmul__,
    np.divide: Array.__rtruediv__,
}
_LACKING = "Crosswire has no such function"


def array_function(x: Array, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
    """``__array_function__``."""
    for kind in types:
        if kind is not Array and is_foreign(kind):
            return NotImplemented
    module, name = function.__module__, function.__name__
    if kwargs:
        # NumPy's own `device` can only be "cpu", and it passes None on with `like=`.
        kwargs = {
            key: value
            for key, value in kwargs.items()
            if value is not NOT_GIVEN and (key != "device" or value is not None)
        }
    while args and args[-1] is NOT_GIVEN:
        args = args[:-1]
    if module in ROUTINES and (routine := ROUTINES[module].get(name)):
        return routine.run(x.device, args, kwargs)
    return on_the_host(function, f"{module}.{name}", _LACKING, x.device, args, kwargs)


def array_ufunc(x: Array, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """``__array_ufunc__``."""
    if not kwargs and method == "__call__" and inputs[-1] is x:
        # NumPy turns `scalar * x` into this call, which must give what `x * scalar` does. Only
        # the caller's instruction tells it from `multiply(scalar, x)`, where the dtype counts.
        first, reflected = inputs[0], _REFLECTED.get(ufunc)
        if reflected and type(first) is np.float64 and x._spec.dtype is dtypes.float64:
            return reflected(x, float(first))
        if isinstance(first, np.floating) and _is_operator():
            inputs = float(first), x
        elif first is x and (ours := ufuncs.UFUNCS.get(ufunc)):
            return ours(*inputs)
    why, ours = _LACKING, ufuncs.counterpart(ufunc)
    if foreign := [v for v in (*inputs, *kwargs.get("out", ())) if ufuncs.has_its_own_way(v)]:
        # A table of pandas has no `__array_function__`, and takes no array that it does not know.
        if any(hasattr(v, "__array_function__") or v.__array_ufunc__ is None for v in foreign):
            return NotImplemented
        why, ours = f"an operand is a {type(foreign[0]).__name__}", None
    if ours is None:
        name, theirs = f"numpy.{ufunc.__name__}", getattr(ufunc, method)
        return on_the_host(theirs, name, why, x.device, inputs, kwargs)
    return (ours if method == "__call__" else getattr(ours, method))(*inputs, **kwargs)


def _is_operator() -> bool:
    """Whether `array_ufunc` has been called for an operator."""
    caller = sys._getframe(2)
    if caller.f_globals.get("__name__") == "crosswire.interop.numpy_hooks":
        caller = sys._getframe(3)
    return caller.f_code.co_code[caller.f_lasti] in _OPERATORS
