"""Eigenvalues of Hermitian matrices, in ascending order, and their eigenvectors as columns.

Only the lower triangle is read. A NaN or an infinity there makes all of that matrix's results NaN.
"""

from collections.abc import Callable
from typing import Any

from crosswire.ops import checks
from crosswire.plugin import Call, Device, Op, Spec, dtypes


def _rule(op: Op, device: Device, x: Spec) -> Call:
    checks.require_kind(op, x.dtype, "fc")
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"{op} takes square matrices, not shape {x.shape}")
    values = Spec(device, dtypes.real_of(x.dtype), x.shape[:-1])
    outputs = (values, x.dense()) if op is EIGH else (values,)
    return Call(op, device, (x,), outputs, operations=9 * x.size * x.shape[-1])


def _library(xp: Any, call: Call) -> Callable[[Any], Any]:
    """Libraries raise, hang or give finite values for a NaN, so they get zeros in its place."""
    solve = getattr(xp.linalg, call.op.name)

    def guarded(x: Any) -> Any:
        lower = xp.tril(x)
        finite = xp.all(xp.isfinite(lower), axis=(-2, -1), keepdims=True)
        result = solve(xp.where(finite, lower, xp.zeros_like(lower)))
        parts = (result,) if call.op is EIGVALSH else result
        masked = [
            xp.where(mask, part, xp.full_like(part, float("nan")))
            for mask, part in zip((finite[..., 0], finite), parts, strict=False)
        ]
        return masked[0] if call.op is EIGVALSH else masked

    return guarded


EIGH = Op("eigh", "linalg", _rule, _library)
EIGVALSH = Op("eigvalsh", "linalg", _rule, _library)
