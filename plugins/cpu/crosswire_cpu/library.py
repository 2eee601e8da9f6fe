"""Kernels that are one function of NumPy's arrays, with the least around that call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.plugin import Call, Handle, Kernel
from crosswire.plugin.numpy_backend import quiet
from crosswire_cpu.memory import POOLED_FROM


def direct(call: Call, function: Callable[..., Any], name: str) -> Kernel:
    """As `library_kernel`, for a function whose results are new, so that none is checked."""
    count, specs = len(call.inputs), call.outputs
    spec, adopt = specs[0], call.device.runtime.adopt

    def run(*handles: Handle) -> None:
        results = quiet().run(function, *handles[:count])
        for out, value in zip(handles[count:], results if specs[1:] else [results], strict=True):
            quiet().run(np.copyto, out, value, "unsafe")

    def make_small(*inputs: Handle) -> Handle:
        return np.asarray(quiet().run(function, *inputs), spec.dtype, "C")

    def make(*inputs: Handle) -> Handle:
        results = quiet().run(function, *inputs)
        return tuple(map(adopt, results, specs)) if specs[1:] else adopt(results, spec)

    small = len(specs) == 1 and spec.nbytes < POOLED_FROM
    return Kernel(run, name, make=make_small if small else make, library=True)
