"""Matrix products."""

from typing import Any

from crosswire.functions.casting import astype
from crosswire.ops import checks
from crosswire.ops.matmul import MATMUL
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply


def matmul(x1: Array, x2: Array, /, *, out_dtype: Any = None) -> Array:
    """The matrix product ``x1 @ x2``, batched over leading axes.

    16-bit floats accumulate in float32, and ``out_dtype=float32`` gives those sums unrounded.

    >>> x = cw.full((1, 4096), 8, dtype=cw.float16)
    >>> print(cw.matmul(x, x.mT, out_dtype=cw.float32))
    [[262144.]]
    """
    for x in (x1, x2):
        if not isinstance(x, Array):
            raise TypeError(f"matmul needs Crosswire arrays, not {type(x).__name__}")
        if x.ndim == 0:
            raise ValueError("matmul needs at least one axis: use * to scale by a number")
    dtype = (
        x1.dtype if x1.dtype == x2.dtype else checks.common_dtype(x1.device, [x1._spec, x2._spec])
    )
    checks.require_kind(MATMUL, dtype, "iufc")
    wanted = dtype if out_dtype is None else dtypes.as_dtype(out_dtype)
    widens = dtype in dtypes.HALVES and wanted == dtypes.float32
    if wanted != dtype and not widens:
        dtype = dtypes.promote(dtype, wanted)
    a = astype(x1[None] if x1.ndim == 1 else x1, dtype, copy=False)
    b = astype(x2[:, None] if x2.ndim == 1 else x2, dtype, copy=False)
    result: Array = apply(MATMUL, a, b, out_dtype=wanted if widens else dtype)
    if x1.ndim == 1 or x2.ndim == 1:
        result = result[..., 0 if x1.ndim == 1 else slice(None), 0 if x2.ndim == 1 else slice(None)]
    return astype(result, wanted, copy=False)
