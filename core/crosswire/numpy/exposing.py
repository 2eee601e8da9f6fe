"""From an implementation to the function that users call.

An implementation takes NumPy's arguments in NumPy's order, and may count on two things. A
parameter that it annotates as `Array` is one, whatever the caller passed. And new arrays go to the
device of the call's first array. Whatever it refuses, `fallback` hands to NumPy.
"""

from typing import Any

import numpy as np

from crosswire.numpy.arguments import Function, array, first_array
from crosswire.numpy.fallback import REFUSALS, refused
from crosswire.plugin import Device
from crosswire.runtime import selection
from crosswire.runtime.array import Array
from crosswire.runtime.selection import start_using, stop_using

_NDARRAYS_WAY = np.ndarray.__array_function__


class Routine:
    """One of NumPy's functions, and ours."""

    __slots__ = ("_arrays", "name", "ours", "theirs")

    def __init__(self, name: str, ours: Function, theirs: Function) -> None:
        self.name, self.ours, self.theirs = name, ours, theirs
        code, notes = getattr(ours, "__code__", None), getattr(ours, "__annotations__", {})
        leading = code.co_varnames[: code.co_argcount] if code else ()
        self._arrays = [(i, key) for i, key in enumerate(leading) if notes.get(key) is Array]

    def run(self, device: Device, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a call on a device."""
        token = start_using(device)
        try:
            given, named = args, kwargs
            for place, key in self._arrays:
                if place >= len(args):
                    named = named | {key: array(named[key])} if key in named else named
                elif not isinstance(args[place], Array):
                    given = (*given[:place], array(args[place]), *given[place + 1 :])
            return self.ours(*given, **named)
        except REFUSALS as refusal:
            return refused(refusal, self.theirs, self.name, device, args, kwargs)
        finally:
            stop_using(token)


def is_foreign(kind: type) -> bool:
    """Whether another library's arrays have this type, and their own version of each function."""
    way = getattr(kind, "__array_function__", _NDARRAYS_WAY)
    return way is not _NDARRAYS_WAY and not issubclass(kind, Array)


def exposed(routine: Routine, module: str, name: str, makes_arrays: bool = False) -> Function:
    """The public function. One that ``makes_arrays`` takes ``device=`` and ``like=``."""
    run = routine.run

    def function(*args: Any, **kwargs: Any) -> Any:
        if makes_arrays and ("device" in kwargs or "like" in kwargs):
            return _placing(routine, args, **kwargs)
        if args and type(args[0]) is Array:
            return run(args[0]._spec.device, args, kwargs)
        if args and is_foreign(type(args[0])) and not makes_arrays:
            return routine.theirs(*args, **kwargs)
        return run(device_of(args, kwargs), args, kwargs)

    function.__module__, function.__name__, function.__qualname__ = module, name, name
    function.__doc__ = f"As ``{routine.name}``, on the device of its arrays."
    function.__wrapped__ = routine.theirs  # type: ignore[attr-defined]
    return function


def device_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Device:
    """That of the first array among the arguments, or else where new arrays go."""
    x = first_array((*args, *kwargs.values()) if kwargs else args)
    return selection.device() if x is None else x.device


def _placing(
    routine: Routine, args: tuple[Any, ...], /, device: Any = None, like: Any = None, **kwargs: Any
) -> Any:
    if like is not None and not isinstance(like, Array):
        return routine.theirs(*args, like=like, **kwargs)
    if device is None:
        return routine.run(device_of((like, *args), kwargs), args, kwargs)
    device = selection.device(device)

    def moved(value: Any) -> Any:
        if isinstance(value, Array) and value.device is not device and kwargs.get("copy") is False:
            raise ValueError(f"copy=False, but an array on {value.device} must go to {device}")
        return value.to_device(device) if isinstance(value, Array) else value

    return routine.run(device, tuple(map(moved, args)), {k: moved(v) for k, v in kwargs.items()})
