"""The names of the public modules, and SciPy's own function for a call that ours refuses.

An implementation may count on what `crosswire.numpy.exposing` says.
"""

import sys
from collections.abc import Callable, Collection
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

from crosswire.errors import UnsupportedError
from crosswire.numpy.arguments import Function, Lacking, first_array, has_kernels
from crosswire.numpy.exposing import Routine, device_of
from crosswire.numpy.fallback import on_the_host
from crosswire.plugin import Device
from crosswire.schedule.static.data import trust


def functions_of(
    module: str,
    table: dict[str, Function],
    impure: Collection[str] = (),
    kernels: Collection[str] = (),
) -> dict[str, Function]:
    """The public functions that stand for those of one of SciPy's modules.

    The ``impure`` ones warn, draw random numbers or call a function, so `jit` never skips them.
    Where the ``kernels`` cannot be compiled, SciPy runs them far sooner than Python would.
    """
    functions = {
        name: _exposed(f"scipy.{module}", name, ours, name in kernels)
        for name, ours in table.items()
    }
    trust(function for name, function in functions.items() if name not in impure)
    return functions


def _theirs(module: str, name: str) -> Function:
    """SciPy's function, which is imported when it is called. It takes our matrices too."""

    def theirs(*args: Any, **kwargs: Any) -> Any:
        if find_spec("scipy") is None:
            _raise_without_scipy(f"{module}.{name}")
        named = {key: _for_scipy(value) for key, value in kwargs.items()}
        return getattr(import_module(module), name)(*map(_for_scipy, args), **named)

    return theirs


def _for_scipy(value: Any) -> Any:
    return value.to_scipy() if hasattr(value, "to_scipy") else value


def in_scipy(module: str, name: str, why: str, device: Device, args: Any, kwargs: Any) -> Any:
    """The fallback for a call that is known to be lacking before it starts."""
    path = f"scipy.{module}"
    return on_the_host(_theirs(path, name), f"{path}.{name}", why, device, args, kwargs)


def _exposed(module: str, name: str, ours: Function, is_kernel: bool) -> Function:
    routine = Routine(f"{module}.{name}", ours, _theirs(module, name))

    def function(*args: Any, **kwargs: Any) -> Any:
        device = device_of(args, kwargs)
        if is_kernel and device.backend != "reference" and not has_kernels(device):
            why = "its backend compiles no kernels"
            return on_the_host(routine.theirs, routine.name, why, device, args, kwargs)
        return routine.run(device, args, kwargs)

    function.__module__ = f"crosswire.{module}"
    function.__name__ = function.__qualname__ = name
    function.__doc__ = ours.__doc__ or f"As ``{module}.{name}``, on the device of its arrays."
    function.__wrapped__ = ours  # type: ignore[attr-defined]
    return function


def _raise_without_scipy(name: str) -> NoReturn:
    """The refusal that is being handled has the last word."""
    refusal = sys.exception()
    if refusal is not None and not isinstance(refusal, Lacking):
        raise refusal
    lacking = refusal or "this form of the call"
    raise UnsupportedError(f"{name}: Crosswire lacks {lacking}. SciPy would run it on the host")


def missing_from(module: str, falls_back: bool = True) -> Callable[[str], Any]:
    """A module's ``__getattr__``. It gives SciPy's own function, or says where to look."""

    def missing(name: str) -> Any:
        if falls_back and not name.startswith("_") and find_spec("scipy"):
            theirs = import_module(f"scipy.{module}")
            found = getattr(theirs, name, None) if name in theirs.__all__ else None
            if callable(found) and not isinstance(found, type):
                return _only_in_scipy(module, name)
        raise AttributeError(
            f"crosswire.scipy.{module} has no {name!r}: if scipy.{module} has, call that on the "
            "host, with crosswire.to_numpy of the arrays"
        )

    return missing


@cache
def _only_in_scipy(module: str, name: str) -> Function:
    """A call is a fallback if it has any array or matrix of ours. A filter's design has none."""

    def function(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        x = next((x for x in given if hasattr(x, "to_scipy")), first_array(given))
        if x is None:
            return _theirs(f"scipy.{module}", name)(*args, **kwargs)
        result = in_scipy(module, name, "Crosswire has no such function", x.device, args, kwargs)
        if not hasattr(result, "tocsr"):
            return result
        kind = type(result).__name__.rpartition("_")[2]
        layout = result.format if result.format in ("csc", "coo") else "csr"
        sparse = import_module("crosswire.scipy.sparse")
        return getattr(sparse, f"{layout}_{kind}")(result, device=x.device)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"``scipy.{module}.{name}``, which runs on the host."
    return function
