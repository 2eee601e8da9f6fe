"""The cast of floats to integers by a library's functions.

A float beyond the integer's range gives the nearer end of it, and NaN gives 0. Libraries leave
those to the processor, so they are only ever given floats that fit.
"""

from typing import Any

import numpy as np

from crosswire.plugin import Backend, DType, dtypes
from crosswire.plugin.dtypes import largest_within


def saturates(source: DType, target: DType) -> bool:
    """Whether a cast is from floats to integers."""
    return dtypes.kind(source) == "f" and target.kind in "iu"


def saturated(backend: Backend, x: Any, source: DType, target: DType) -> Any:
    """Integers of a signed type, which a plain cast then makes the ``target``.

    They are signed because some libraries have no arithmetic on wide unsigned integers.
    """
    xp, wide = backend.namespace, dtypes.widened(source)
    x = xp.astype(x, backend.library_dtype(wide), copy=False)
    if target != dtypes.uint64:
        return _clipped(backend, x, wide, target, np.iinfo(target).min)
    # The upper half of the range has the bits of the negative numbers.
    upper = x >= 2.0**63
    lower = _clipped(backend, xp.where(upper, x - 2.0**63, x), wide, dtypes.int64, 0)
    return xp.where(upper, lower + np.iinfo(dtypes.int64).min, lower)


def _clipped(backend: Backend, x: Any, source: DType, target: DType, low: int) -> Any:
    xp, top, high = backend.namespace, largest_within(source, target), np.iinfo(target).max
    inside = xp.where(xp.isnan(x), xp.zeros_like(x), xp.clip(x, float(low), float(top)))
    whole = xp.astype(inside, backend.library_dtype(dtypes.promote(target, dtypes.int8)))
    return whole if top == high else xp.where(x > float(top), xp.full_like(whole, high), whole)
