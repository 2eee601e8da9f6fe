"""Decompositions and solvers by NumPy's LAPACK. Only a bad batch pays for its NaN matrices."""

from functools import partial

import numpy as np

from crosswire.plugin import Answer, Call, dtypes
from crosswire.plugin.matrices import guarded
from crosswire_cpu.device.library import direct
from crosswire_cpu.linalg import eigh


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name in ("eigh", "eigvalsh"):
        return eigh.kernel(call)
    if call.inputs[0].dtype in dtypes.HALVES:
        return None
    function = partial(getattr(np.linalg, name), **call.params)
    return direct(call, guarded(np, call, function), f"numpy.linalg.{name}")
