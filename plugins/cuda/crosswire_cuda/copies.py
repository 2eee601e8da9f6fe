"""Copies between NumPy's memory and a card."""

from collections.abc import Callable
from functools import partial

from cupy.cuda import runtime

from crosswire.plugin import HostArray
from crosswire_cuda.card import Card

_PORTABLE = 1


def upload(card: Card, host: HostArray, address: int) -> None:
    runtime.memcpy(address, host.ctypes.data, host.nbytes, runtime.memcpyHostToDevice)


def download(card: Card, address: int, host: HostArray) -> None:
    card.wait()
    runtime.memcpy(host.ctypes.data, address, host.nbytes, runtime.memcpyDeviceToHost)


def pin(address: int, nbytes: int) -> Callable[[], None]:
    runtime.hostRegister(address, nbytes, _PORTABLE)
    return partial(runtime.hostUnregister, address)
