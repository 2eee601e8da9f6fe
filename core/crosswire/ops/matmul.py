"""Batched matrix products.

Both inputs have one dtype and any strides; their batch axes broadcast. Either may be a vector, as
in the standard. The inner length is never 0. The output is of their dtype, or float32 for 16-bit
floats. `crosswire.plugin.gemm` reduces a call to loops around one product.

``byte_matmul`` is the same for uint8 times int8, with an int32 output. No hook is asked for it. A
backend that has instructions for it answers with its method ``kernel``.
"""

from collections.abc import Callable
from typing import Any

from crosswire.ops import checks
from crosswire.plugin import Call, Device, DType, Op, Spec, dtypes


def _rule(op: Op, device: Device, a: Spec, b: Spec, *, out_dtype: DType) -> Call:
    k, rows = a.shape[-1], b.shape[max(b.ndim - 2, 0)]
    if k != rows:
        raise ValueError(f"matmul needs equal inner lengths, not {k} and {rows}")
    batch = checks.broadcast(a.shape[:-2], b.shape[:-2])
    out = Spec(device, out_dtype, (*batch, *a.shape[-2:-1], *b.shape[1:][-1:]))
    return Call(
        op,
        device,
        (a, b),
        (out,),
        {"out_dtype": out_dtype},
        operations=2 * out.size * k,
        constant=None if k else 0,
    )


def _resized(call: Call, inputs: tuple[Spec, ...], out: Spec | None) -> Spec | None:
    (a, b), (typed,) = inputs, call.outputs
    if a.ndim > 2 or b.ndim > 2 or not a.shape[-1] == b.shape[0] > 0:
        return None
    return Spec(call.device, typed.dtype, a.shape[:-1] + b.shape[1:]) if typed.ndim else typed


def _library(xp: Any, call: Call) -> Callable[[Any, Any], Any]:
    working = dtypes.promote(call.inputs[0].dtype, call.outputs[0].dtype)
    dtype, matmul = call.device.runtime.library_dtype(working), xp.matmul
    return lambda a, b: matmul(xp.astype(a, dtype, copy=False), xp.astype(b, dtype, copy=False))


MATMUL = Op("matmul", "matmul", _rule, _library, resize=_resized)


def _widened_first(a: Any, b: Any, *, out_dtype: DType) -> Any:
    xp = a.__array_namespace__()
    return xp.matmul(xp.astype(a, out_dtype), xp.astype(b, out_dtype))


BYTE_MATMUL = Op("byte_matmul", "bytes", _rule, portable=_widened_first, exact=True)
