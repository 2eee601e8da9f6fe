"""Decompositions and solvers by NumPy's LAPACK. Only a bad batch pays for its NaN matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from crosswire.plugin import Answer, Call, dtypes
from crosswire.plugin.matrices import guarded
from crosswire_cpu.device.library import direct
from crosswire_cpu.linalg import eigh

_UFUNCS = {
    "cholesky": "cholesky_lo",
    "inv": "inv",
    "solve": "solve",
    "svdvals": "svd",
    "eig": "eig",
    "eigvals": "eigvals",
}


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name in ("eigh", "eigvalsh"):
        return eigh.kernel(call)
    if call.inputs[0].dtype in dtypes.HALVES:
        return None
    return direct(call, guarded(np, call, _function(call)), f"numpy.linalg.{name}")


def _function(call: Call) -> Callable[..., Any]:
    """The ufunc behind NumPy's function, which would copy float32 to float64 and raise for a batch.

    A determinant gains from those digits, and `qr` has no ufunc without them.
    """
    name = call.op.name
    if name == "svd":
        return _umath_linalg.svd_f if call.params["full_matrices"] else _umath_linalg.svd_s
    if name in _UFUNCS:
        return getattr(_umath_linalg, _UFUNCS[name])
    return partial(getattr(np.linalg, name), **call.params)
