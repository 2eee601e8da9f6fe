"""NumPy's own function on the host, for a call that Crosswire lacks or refuses.

It is a fallback like any other, and runs as far as the policy allows. Its arrays return to the
device, and so do its writes.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from crosswire.errors import CrosswireError, DeviceMismatchError, TraceError
from crosswire.functions.host import asarray, to_numpy
from crosswire.functions.views import permute_dims
from crosswire.numpy.arguments import Function, Lacking, axis_order
from crosswire.ops import checks
from crosswire.plugin import Device, HostArray, dtypes
from crosswire.runtime import policy, selection
from crosswire.runtime.array import Array, sealed
from crosswire.runtime.dispatch import require_writable

REFUSALS = Lacking, TypeError, ValueError, OverflowError
"""Not `IndexError`, which a wait may raise only once, for work that was begun earlier."""

_WRITE_THEIR_FIRST = frozenset(
    {"at", "copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
)
_METHODS_THAT_WRITE = np.ndarray.sort, np.ndarray.partition


def refused(
    refusal: Exception, function: Function, name: str, device: Device, args: Any, kwargs: Any
) -> Any:
    """NumPy has the last word on a call that ours refused: its error, or else its result."""
    # Where a copy was ruled out, NumPy's success with one would mean nothing.
    no_view = isinstance(refusal, ValueError) and kwargs.get("copy") is False
    if no_view or isinstance(refusal, CrosswireError):
        raise refusal
    why = f"Crosswire lacks {refusal}" if isinstance(refusal, Lacking) else str(refusal)
    if any(isinstance(target, np.ndarray) for target in _targets(function, args, kwargs)):
        return on_the_host(function, name, why, device, args, kwargs)  # It asks before it writes.
    try:
        call = _HostCall(function, name, device, args, kwargs)
    except TraceError:
        if isinstance(refusal, Lacking):
            raise _untraceable(name, why) from None
        refusal.add_note(f"Outside a trace, NumPy's own {name} would be tried on the host.")
        raise refusal from None
    try:
        result = call.run()
    except Exception as error:
        # Where the two agree, ours says more about what to do.
        raise (refusal if isinstance(refusal, type(error)) else error) from None
    policy.permit_host(name, device, why, each_site=True)
    return call.finish(result)


def on_the_host(
    function: Function, name: str, why: str, device: Device, args: Any, kwargs: Any
) -> Any:
    """The result of NumPy's function, called on copies of the arrays."""
    if policy.current() == "error":
        policy.permit_host(name, device, why)
    try:
        call = _HostCall(function, name, device, args, kwargs)
    except TraceError:
        raise _untraceable(name, why) from None
    policy.permit_host(name, device, why, each_site=True)
    return call.finish(call.run())


def by_nature(function: Function) -> Function:
    """NumPy's own function for files or text, whose copies are its purpose and no fallback."""

    def run(*args: Any, **kwargs: Any) -> Any:
        call = _HostCall(function, function.__name__, selection.device(), args, kwargs)
        return call.finish(call.run())

    return run


def _untraceable(name: str, why: str) -> TraceError:
    return TraceError(
        f"{name} runs on the host ({why}), and the values of a traced array are not known yet: "
        "call it outside the function, or leave out static=True"
    )


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """``change`` applied to each leaf of lists, tuples and dicts."""
    if type(value) is dict:
        return {key: _mapped(change, item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return change(value)
    return getattr(value, "_make", type(value))([_mapped(change, item) for item in value])


@lru_cache(maxsize=1024)
def _place_of_out(function: Function) -> int | None:
    with suppress(ValueError, TypeError):  # It has no `out`, or is built in and has no signature.
        parameters = inspect.signature(function).parameters
        place = list(parameters).index("out")
        if parameters["out"].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD:
            return place
    return None


def _targets(function: Function, args: Any, kwargs: Any) -> list[Any]:
    """The arguments that a call is known to write."""
    out = kwargs.get("out")
    targets = [*out] if type(out) is tuple else [out]
    if (place := _place_of_out(function)) is not None:
        targets += args[place : place + 1]
    if isinstance(function, np.ufunc):
        targets += args[function.nin :]
    if function.__name__ in _WRITE_THEIR_FIRST or function in _METHODS_THAT_WRITE:
        targets += args[:1]
    if function is np.nan_to_num and not kwargs.get("copy", args[1] if args[1:] else True):
        targets += args[:1]
    return targets


def _copy_of(x: Array) -> HostArray:
    """With its axes in the same order in memory, on which ``order="K"`` and views depend."""
    axes = list(range(x.ndim)) if x._spec.repeats else axis_order("K", x.ndim, x)
    return to_numpy(permute_dims(x, axes)).transpose(np.argsort(axes))


class _HostCall:
    """One call, with a copy on the host of each array among its arguments."""

    def __init__(
        self, function: Function, name: str, device: Device, args: Any, kwargs: Any
    ) -> None:
        self._function, self._name, self._device = function, name, device
        self._copies: dict[int, HostArray] = {}
        self._given: dict[int, Any] = {}  # What the caller passed, by the id of what NumPy gets.
        self._hosts: list[HostArray] = []
        self._written: list[Array] = []
        self._args, self._kwargs = _mapped(self._fetched, [args, kwargs])
        for target in _targets(function, args, kwargs):
            self._open(target)

    def _fetched(self, leaf: Any) -> Any:
        host = leaf
        if isinstance(leaf, Array):
            if leaf.device is not self._device:
                raise DeviceMismatchError(
                    f"{self._name} got arrays of {self._device} and of {leaf.device}: "
                    f"move one with .to_device('{self._device}')"
                )
            if id(leaf) not in self._copies:
                self._copies[id(leaf)] = _copy_of(leaf)
            host = self._copies[id(leaf)]
            # A write that is not known of must fail, as it would be lost.
            host.flags.writeable = False
        if isinstance(host, np.ndarray):
            self._given[id(host)] = leaf
            self._hosts.append(host)
        return host

    def _open(self, target: Any) -> None:
        if isinstance(target, Array):
            require_writable(target)
            self._copies[id(target)].flags.writeable = True
            self._written.append(target)

    def run(self) -> Any:
        return self._function(*self._args, **self._kwargs)

    def finish(self, result: Any) -> Any:
        """Store what the call wrote, and put its result on the device."""
        for target in self._written:
            target[...] = self._copies[id(target)]
        return _mapped(self._returned, result)

    def _returned(self, leaf: Any) -> Any:
        if id(leaf) in self._given:
            return self._given[id(leaf)]
        if type(leaf) is not np.ndarray or leaf.dtype not in dtypes.ALL:
            return leaf
        is_view = any(np.may_share_memory(leaf, host) for host in self._hosts)
        dtype = checks.held(self._device, dtypes.as_dtype(leaf.dtype))
        placed = asarray(leaf, dtype=dtype, device=self._device)
        return sealed(placed) if is_view else placed
