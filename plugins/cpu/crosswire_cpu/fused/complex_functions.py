"""Costly functions of many complex numbers, as loop programs. NumPy takes them one at a time."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from crosswire.plugin import Call, Kernel

_FUNCTIONS = (
    "sqrt exp log log2 log10 log1p pow sin cos tan sinh cosh asin acos atan asinh acosh atanh"
)
FEWEST = dict.fromkeys(_FUNCTIONS.split(), 1 << 16)
FEWEST |= dict.fromkeys(["divide", "reciprocal", "sign"], 1 << 19)
"""The elements for which NumPy takes as long as planning a new shape does, about 2 ms."""


def quicker(call: Call, by_numpy: Kernel) -> Kernel:
    """A kernel for one elementwise op. It may be the one that is given."""
    if math.prod(call.shape) < FEWEST.get(call.op.name, math.inf):
        return by_numpy
    # These bring in the compiler, which a small call must not wait for.
    from crosswire.fusion import schedules, steps
    from crosswire_cpu.device.target import PROCESSOR
    from crosswire_cpu.loops import programs

    call = steps.as_loops(call)
    if not schedules.quickest(*call.params["programs"], PROCESSOR).schedules:
        return by_numpy
    in_loops = programs.kernel(call)

    def run(*handles: Any) -> None:
        # A loop program may store an element twice, which would spoil an update in place.
        overlaps = any(np.may_share_memory(x, handles[-1]) for x in handles[:-1])
        (by_numpy if overlaps else in_loops).run(*handles)

    return replace(in_loops, run=run, capturable=False)
