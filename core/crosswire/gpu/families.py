"""Finds the shared kernel for a call. Each family's package is imported at its first call."""

from functools import cache
from importlib import import_module
from typing import Any

from crosswire.errors import UnsupportedError
from crosswire.kernels import windows
from crosswire.plugin import Answer, Call, Unsupported
from crosswire.plugin.neighbours import product_of

_NAMESAKES = "fft fused index linalg matmul nn quant reduce scan sort sparse windows"
PACKAGES = {family: family for family in _NAMESAKES.split()} | {
    "factors": "linalg.factors",
    "kernel": "loops",
    "loops": "loop_programs",
}


def kernel(call: Call) -> Answer:
    """The answer of the call's family, or else that for its program."""
    if call.op.family == "product":
        return kernel(product_of(call)) if takes_neighbours(call) else None
    answer = _ask("windows" if call.op.name in windows.OPS else call.op.family, call)
    if call.program and call.op.family != "fused" and (not answer or type(answer) is Unsupported):
        return _ask("fused", call) or answer
    return answer


def takes_neighbours(call: Call) -> bool:
    return _module("products").takes(call)


def _ask(family: str, call: Call) -> Answer:
    try:
        return _module(PACKAGES[family]).kernel(call) if family in PACKAGES else None
    except UnsupportedError as error:  # The kernel exceeds a limit of the device.
        return Unsupported(str(error))


@cache
def _module(name: str) -> Any:
    return import_module(f"crosswire.gpu.{name}")
