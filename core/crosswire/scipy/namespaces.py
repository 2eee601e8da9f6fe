"""The names of the public modules, and SciPy's own function for a call that ours refuses.

An implementation may count on what `crosswire.numpy.exposing` says.
"""

import sys
from collections.abc import Callable, Collection
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

from crosswire.errors import UnsupportedError
from crosswire.numpy.arguments import Function, Lacking, has_kernels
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
        given = [x.to_scipy() if hasattr(x, "to_scipy") else x for x in args]
        return getattr(import_module(module), name)(*given, **kwargs)

    return theirs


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


def missing_from(module: str) -> Callable[[str], Any]:
    """A module's ``__getattr__``, which says where to look for a name that we lack."""

    def missing(name: str) -> Any:
        raise AttributeError(
            f"crosswire.scipy.{module} has no {name!r}: if scipy.{module} has, call that on the "
            "host, with crosswire.to_numpy of the arrays"
        )

    return missing
