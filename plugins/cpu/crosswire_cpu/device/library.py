"""Kernels that are one function of NumPy's arrays, with the least around that call."""

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.plugin import Call, Handle, Kernel, Spec
from crosswire.plugin.library import within_memory
from crosswire.plugin.numpy_backend import quiet
from crosswire_cpu.device.memory import POOLED_FROM

_IN_RANGE = contextvars.Context()
_IN_RANGE.run(np.seterr, all="ignore", over="raise", under="raise")

in_range = _IN_RANGE.copy
"""As `quiet`, but an overflow or an underflow raises `FloatingPointError`. The processor's flags
tell, so a call that stays in range pays nothing for a check."""


def direct(call: Call, function: Callable[..., Any], name: str) -> Kernel:
    """As `library_kernel`, for a function whose results are new, so that none is checked."""
    count, specs, function = len(call.inputs), call.outputs, within_memory(call, function)
    small = all(spec.nbytes < POOLED_FROM for spec in specs)
    spec, keep = specs[0], _as_is if small else call.device.runtime.adopt

    def run(*handles: Handle) -> None:
        results = quiet().run(function, *handles[:count])
        for out, value in zip(handles[count:], results if specs[1:] else [results], strict=True):
            quiet().run(np.copyto, out, value, "unsafe")

    def make_several(*inputs: Handle) -> Handle:
        return tuple(map(keep, quiet().run(function, *inputs), specs))

    def make(*inputs: Handle) -> Handle:
        return keep(quiet().run(function, *inputs), spec)

    return Kernel(run, name, make=make_several if specs[1:] else make, library=True)


def _as_is(value: Any, spec: Spec) -> Handle:
    return np.asarray(value, spec.dtype, "C")
