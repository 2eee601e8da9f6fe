"""NumPy's ufuncs as objects: their calls, their methods and their attributes."""

import sys
from functools import cache, partial
from typing import Any

import numpy as np

from crosswire import nn
from crosswire.functions import elementwise
from crosswire.numpy.arguments import Function, first_array
from crosswire.numpy.exposing import Routine, device_of, exposed
from crosswire.numpy.ufuncs import calls, folds
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply_into

_NDARRAYS_WAY = np.ndarray.__array_ufunc__
_NUMBERS = int, float, complex, np.generic
_SPECIAL: dict[str, Function] = {"erf": elementwise.erf, "expit": nn.sigmoid}
"""SciPy's ufuncs, by name, as the core does not import it."""


def has_its_own_way(value: Any) -> bool:
    """Whether this is another library's array, which gets its turn at a ufunc."""
    way = getattr(type(value), "__array_ufunc__", _NDARRAYS_WAY)
    return way is not _NDARRAYS_WAY and not isinstance(value, Array | float)


class ufunc:
    """One of NumPy's ufuncs, which runs on the device of its arrays.

    Of numbers alone it gives NumPy's scalar, so that ``int(np.sqrt(n))`` waits for no device.
    """

    reduce: Function
    accumulate: Function
    reduceat: Function
    outer: Function
    at: Function

    def __init__(self, theirs: np.ufunc, ours: Function) -> None:
        self.__name__ = name = theirs.__name__
        self.__doc__ = f"As ``numpy.{name}``, on the device of its arrays."
        self.nin, self.nout, self.nargs = theirs.nin, theirs.nout, theirs.nargs
        self.identity, self.signature = theirs.identity, theirs.signature
        self._theirs, self._ours, self._op = theirs, ours, calls.op_in_place(theirs)
        self._routine = Routine(f"numpy.{name}", partial(calls.call, theirs, ours), theirs)
        self._is_plain = cache(partial(calls.is_plain, theirs))
        for method, function in folds.METHODS.items():
            ours_too = partial(function, theirs, self._routine.ours)
            routine = Routine(f"numpy.{name}.{method}", ours_too, getattr(theirs, method))
            setattr(self, method, exposed(routine, "crosswire.numpy", f"{name}.{method}"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        count = self.nin
        if len(args) == count and not kwargs:
            out = None
        elif len(args) == count + 1 and not kwargs:
            out = args[count]
        elif len(args) == count and len(kwargs) == 1 and "out" in kwargs:
            out = kwargs["out"]
            out = out[0] if type(out) is tuple and len(out) == 1 else out
        else:
            return self._in_full(args, kwargs)
        # Most calls need no cast, and go straight to the op.
        a, b = args[0], args[count - 1]
        x = a if isinstance(a, Array) else b
        if isinstance(x, Array) and self._is_plain(
            x._spec.device,
            a._spec.dtype if a is x else a.__class__,
            b._spec.dtype if isinstance(b, Array) else b.__class__,
        ):
            try:
                if out is None and x._spec.size:
                    return self._ours(*args[:count])
                if self._op and isinstance(out, Array) and out.shape == x.shape and x.size:
                    apply_into(out, self._op, *args[:count])
                    return out
            except (TypeError, ValueError, OverflowError):
                pass  # It is raised again below, as NumPy would raise it.
        return self._in_full(args, kwargs)

    def _in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        out = kwargs.get("out")
        given = (*args, *out) if type(out) is tuple else (*args, out)
        numbers = all(value is None or isinstance(value, _NUMBERS) for value in given)
        if any(map(has_its_own_way, given)) or (
            numbers and first_array([*kwargs.values()]) is None
        ):
            return self._theirs(*args, **kwargs)
        if len(args) > self.nin and "out" not in kwargs:
            spare = (None,) * (self.nargs - len(args))
            args, kwargs = args[: self.nin], kwargs | {"out": (*args[self.nin :], *spare)}
        return self._routine.run(device_of(args, kwargs), args, kwargs)

    def __repr__(self) -> str:
        return f"<crosswire.numpy.ufunc {self.__name__!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return counterpart, (self._theirs,)


UFUNCS: dict[np.ufunc, ufunc] = {theirs: ufunc(theirs, f) for theirs, f in calls.UFUNCS.items()}


def counterpart(theirs: np.ufunc) -> ufunc | None:
    """Ours for one of NumPy's or SciPy's ufuncs, if there is one."""
    if theirs not in UFUNCS:
        name = theirs.__name__
        if name in _SPECIAL and getattr(sys.modules.get("scipy.special"), name, None) is theirs:
            UFUNCS[theirs] = ufunc(theirs, _SPECIAL[name])
    return UFUNCS.get(theirs)
