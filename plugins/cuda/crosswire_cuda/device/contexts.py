"""How a thread comes to work on one of several cards, without making a context on any other.

CUDA's runtime makes a context, of hundreds of MiB, on each card that a thread selects. To select a
card and then go back to card 0 would make one there. So a card's context is pushed on the driver's
stack, which the runtime follows, and popped again.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import ParamSpec, TypeVar

import cupy
from cupy.cuda import runtime

from crosswire import settings
from crosswire.plugin import Device

Args = ParamSpec("Args")
Result = TypeVar("Result")

_POINTER_DEVICE_ORDINAL = 9


@cache
def driver() -> ctypes.CDLL:
    """The driver's library, for the few calls that CuPy lacks or makes with the GIL held."""
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def check(status: int) -> None:
    """Raise the error that a call of `driver` returned."""
    cupy.cuda.driver.check_status(status)


def current() -> int:
    """The calling thread's context, or 0."""
    return cupy.cuda.driver.ctxGetCurrent()


def on(device: Device, function: Callable[Args, Result]) -> Callable[Args, Result]:
    """``function``, run with the device as the thread's current one, which is then put back."""
    alone = device.runtime.count == 1  # type: ignore[attr-defined]
    return function if alone else on_card(device.index, function)


def on_card(index: int, function: Callable[Args, Result]) -> Callable[Args, Result]:
    """`on`, by CUDA's number of the card."""

    def selected(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        own, previous = _context(index), current()
        if previous == own:
            return function(*args, **kwargs)
        # A process that is given one card, as a Dask worker is, stays on it. Finalisers and other
        # libraries then use that card too, where they would start card 0.
        if not previous and settings.names("DEVICES") == [f"cuda:{index}"]:
            runtime.setDevice(index)
            return function(*args, **kwargs)
        check(driver().cuCtxPushCurrent_v2(ctypes.c_void_p(own)))
        try:
            return function(*args, **kwargs)
        finally:
            check(driver().cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())))

    return selected


def card_of(address: int) -> int:
    """CUDA's number of the card that has this memory."""
    index, pointer = ctypes.c_int(), ctypes.c_uint64(address)
    check(driver().cuPointerGetAttribute(ctypes.byref(index), _POINTER_DEVICE_ORDINAL, pointer))
    return index.value


@cache
def _context(index: int) -> int | None:
    """The context that the runtime, and so every library, uses on a card. It is never released."""
    context = ctypes.c_void_p()
    check(driver().cuDevicePrimaryCtxRetain(ctypes.byref(context), index))
    return context.value
