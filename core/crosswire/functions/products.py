"""Matrix products."""

from typing import Any

from crosswire.functions.casting import astype
from crosswire.functions.shortcuts import dot
from crosswire.ops import checks
from crosswire.ops.matmul import BYTE_MATMUL, MATMUL
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active, apply


def matmul(x1: Array, x2: Array, /, *, out_dtype: Any = None) -> Array:
    """The matrix product ``x1 @ x2``, batched over leading axes.

    16-bit floats accumulate in float32, and ``out_dtype=float32`` gives those sums unrounded. With
    ``out_dtype=int32``, uint8 times int8 uses a processor's instructions for bytes.

    >>> x = cw.full((1, 4096), 8, dtype=cw.float16)
    >>> print(cw.matmul(x, x.mT, out_dtype=cw.float32))
    [[262144.]]
    """
    if type(x1) is Array is type(x2) and x1._spec.ndim == 1 and (found := dot(x1, x2)) is not None:
        return found
    # The key holds the arguments as given, so a call that needs no cast is checked only once.
    key = MATMUL, getattr(x1, "_spec", None), getattr(x2, "_spec", None), out_dtype
    if runner := active().runners.get(key) or active().resized(key):
        return runner(x1, x2)
    for x in (x1, x2):
        if not isinstance(x, Array):
            raise TypeError(f"matmul needs Crosswire arrays, not {type(x).__name__}")
        if x.ndim == 0:
            raise ValueError("matmul needs at least one axis: use * to scale by a number")
    dtype = checks.common_dtype(x1.device, [x1._spec, x2._spec])
    checks.require_kind(MATMUL, dtype, "iufc")
    wanted = dtype if out_dtype is None else dtypes.as_dtype(out_dtype)
    if (x1.dtype, x2.dtype, wanted) == (dtypes.uint8, dtypes.int8, dtypes.int32):
        return apply(BYTE_MATMUL, x1, x2, out_dtype=wanted)
    if x1.dtype == x2.dtype and wanted in (dtype, dtypes.widened(dtype)):
        return active().learn(key, MATMUL, (x1, x2), {"out_dtype": wanted})(x1, x2)
    working = dtype if wanted == dtypes.widened(dtype) else dtypes.promote(dtype, wanted)
    a, b = astype(x1, working, copy=False), astype(x2, working, copy=False)
    summed = wanted if wanted == dtypes.widened(working) else None
    return astype(matmul(a, b, out_dtype=summed), wanted, copy=False)
