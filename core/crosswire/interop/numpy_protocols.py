"""NumPy's ufuncs and functions, called on an `Array`. Their results stay on its device."""

import dis
import sys
from functools import partial
from typing import Any

import numpy as np

from crosswire.interop import numpy_ufuncs
from crosswire.interop.numpy_fallback import REFUSALS, on_the_host, refused
from crosswire.interop.numpy_functions import FUNCTIONS
from crosswire.interop.numpy_functions.arguments import NOT_GIVEN, Function
from crosswire.runtime import selection
from crosswire.runtime.array import Array

_OPERATORS = frozenset({dis.opmap["BINARY_OP"], dis.opmap["COMPARE_OP"]})


def _run(
    ours: Function | None, theirs: Function, name: str, x: Array, args: Any, kwargs: Any
) -> Any:
    if ours is None:
        return on_the_host(theirs, name, "Crosswire has no such function", x.device, args, kwargs)
    try:
        return ours(*args, **kwargs)
    except REFUSALS as refusal:
        return refused(refusal, theirs, name, x.device, args, kwargs)


def array_function(x: Array, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
    """``__array_function__``."""
    known = array_function, np.ndarray.__array_function__
    if any(kind.__array_function__ not in known for kind in types):
        return NotImplemented
    module, name = function.__module__, function.__name__
    # NumPy's own `device` can only be "cpu", and it passes None on with `like=`.
    kwargs = {
        key: value
        for key, value in kwargs.items()
        if value is not NOT_GIVEN and (key != "device" or value is not None)
    }
    while args and args[-1] is NOT_GIVEN:
        args = args[:-1]
    ours = FUNCTIONS.get(module, {}).get(name)
    with selection.use(x.device):
        return _run(ours, function, f"{module}.{name}", x, args, kwargs)


def _has_its_own_way(value: Any) -> bool:
    """Whether this is another library's array, which gets its turn at a ufunc."""
    way = getattr(type(value), "__array_ufunc__", array_ufunc)
    return way not in (array_ufunc, np.ndarray.__array_ufunc__) and not isinstance(value, float)


def array_ufunc(x: Array, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """``__array_ufunc__``."""
    name, theirs = f"numpy.{ufunc.__name__}", getattr(ufunc, method)
    if foreign := [v for v in (*inputs, *kwargs.get("out", ())) if _has_its_own_way(v)]:
        # A table of pandas has no `__array_function__`, and takes no array that it does not know.
        if any(hasattr(v, "__array_function__") or v.__array_ufunc__ is None for v in foreign):
            return NotImplemented
        why = f"an operand is a {type(foreign[0]).__name__}"
        return on_the_host(theirs, name, why, x.device, inputs, kwargs)
    if method != "__call__":
        fold = numpy_ufuncs.FOLDS.get((ufunc, method))
        ours = None if fold is None else partial(numpy_ufuncs.fold, fold)
        with selection.use(x.device):
            return _run(ours, theirs, f"{name}.{method}", x, inputs, kwargs)
    if isinstance(inputs[0], np.floating) and inputs[-1] is x:
        # NumPy turns `scalar * x` into this call, which must give what `x * scalar` does. Only
        # the caller's instruction tells it from `multiply(scalar, x)`, where the dtype counts.
        caller = sys._getframe(1)
        if caller.f_code.co_code[caller.f_lasti] in _OPERATORS:
            inputs = float(inputs[0]), x
    function = numpy_ufuncs.counterpart(ufunc)
    ours = None if function is None else partial(numpy_ufuncs.call, ufunc, function, x.device)
    return _run(ours, ufunc, name, x, inputs, kwargs)
