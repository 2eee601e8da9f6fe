"""Linear quantisation, and products of integers. Their sums are exact, in int32."""

import math
from typing import Any

import ml_dtypes
import onnx

import crosswire as cw
from crosswire_onnx.operators.casts import converted
from crosswire_onnx.operators.layers import by_channel
from crosswire_onnx.operators.table import Ints, axis_of, operator
from crosswire_onnx.operators.windows import conv
from crosswire_onnx.values import (
    CARRIERS,
    DType,
    Host,
    Weight,
    carried,
    cast,
    dtype_of,
    is_float,
    upload,
    widened,
)


def _spread(factor: Any, shape: Ints, axis: int, block_size: int = 0) -> cw.Array:
    """A scale or zero point for the whole tensor, an axis or blocks, so that it broadcasts."""
    factor = carried(factor)
    if factor.size == 1:
        return cw.reshape(factor, ())
    axis = axis_of(axis, len(shape))
    if not block_size:
        return cw.reshape(factor, (shape[axis], *[1] * (len(shape) - 1 - axis)))
    return cw.take(factor, cw.arange(shape[axis]) // block_size, axis=axis)


def _stored(x: cw.Array, zero: Any, dtype: DType, saturate: bool = True) -> Any:
    """Values in units of the scale, as a quantised type."""
    zero = 0 if zero is None else cast(zero, x.dtype)
    if is_float(CARRIERS.get(dtype, dtype)):
        return converted(x + zero, dtype, saturate)
    limits = ml_dtypes.iinfo(dtype)
    return converted(cw.clip(cw.round(x) + zero, int(limits.min), int(limits.max)), dtype)


@operator("QuantizeLinear", narrow="takes")
def quantize(
    x: cw.Array,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    output_dtype: int = 0,
    precision: int = 0,
) -> Any:
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else cw.uint8
    scale = _spread(scale, x.shape, axis, block_size)
    working = (
        dtype_of(precision) if precision else scale.dtype if is_float(scale.dtype) else cw.float32
    )
    zero = None if zero is None else _spread(zero, x.shape, axis, block_size)
    return _stored(widened(cast(x, working) / cast(scale, working)), zero, dtype, bool(saturate))


@operator("DequantizeLinear", narrow="takes")
def dequantize(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> cw.Array:
    values = cast(carried(x), cw.float32)
    if zero is not None:
        values = values - cast(_spread(zero, x.shape, axis, block_size), cw.float32)
    factor = _spread(scale, x.shape, axis, block_size)
    return cast(values * factor, dtype_of(output_dtype) if output_dtype else factor.dtype)


@operator("DequantizePacked", fetches="blocks")
def dequantize_blocks(blocks: Host, *, format: str, shape: Ints, output_dtype: int) -> cw.Array:
    """The onnx package decodes the formats that Crosswire has no kernels for, on the host."""
    name = format.removeprefix("gguf:").upper()
    if (
        format == f"gguf:{name.lower()}"
        and name in cw.quant.PACKED_FORMATS
        and shape
        and all(shape)
    ):
        matrix = cw.quant.from_gguf(blocks, name, (math.prod(shape[:-1]), shape[-1]))
        return cw.reshape(matrix.dequantize(dtype_of(output_dtype)), tuple(shape))
    from onnx.reference import ReferenceEvaluator  # Its import takes a tenth of a second.

    how: dict[str, Any] = {"format": format, "shape": shape, "output_dtype": output_dtype}
    node = onnx.helper.make_node("DequantizePacked", ["x"], ["y"], **how)
    return upload(ReferenceEvaluator(node).run(None, {"x": blocks})[0])  # type: ignore[index]


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: cw.Array) -> tuple[cw.Array, cw.Array, cw.Array]:
    """The schema's body divides by zero for a tensor of zeros."""
    low, high = (cw.minimum(cw.min(x), 0), cw.maximum(cw.max(x), 0)) if x.size else [cw.sum(x)] * 2
    scale = cw.where(high == low, 1, (high - low) / 255)
    zero = cw.round(cw.clip(-low / scale, 0, 255))
    return _in_bytes(x, scale, zero), scale, cast(zero, cw.uint8)


@cw.fuse
def _in_bytes(x: cw.Array, scale: cw.Array, zero: cw.Array) -> cw.Array:
    return _stored(x / scale, zero, cw.uint8)


def centred(x: Any, zero: Any = None, *, axis: int) -> cw.Array:
    """Quantised values less their zero point, which is one number or one for each of an axis."""
    dtype = cw.float32 if is_float(carried(x).dtype) else cw.int32
    values = cast(carried(x), dtype)
    return values if zero is None else values - cast(_per_line(zero, x.shape, axis), dtype)


def _per_line(factor: Any, shape: Ints, axis: int) -> cw.Array:
    return _spread(factor, shape, axis) if len(factor.shape) < 2 else carried(factor)


@operator("MatMulInteger")
def integer_matmul(a: cw.Array, b: cw.Array, a_zero: Any = None, b_zero: Any = None) -> cw.Array:
    return centred(a, a_zero, axis=-2) @ centred(b, b_zero, axis=-1)


@operator("ByteLinear", packs=lambda lines: lines)
def byte_linear(
    a: cw.Array, lines: Weight, totals: cw.Array, a_zero: Any = None, b_zero: Any = None
) -> cw.Array:
    """`MatMulInteger` with a weight that a rewrite has prepared, as a product of bytes.

    ``lines`` is its transpose as int8, and ``totals`` are its columns' sums less the zero point.
    """
    zero = 0 if a_zero is None else cast(_per_line(a_zero, a.shape, -2), cw.int32)
    if a.dtype == cw.int8:
        a, zero = cast(a, cw.uint8) ^ 0x80, zero + 0x80
    sums = cw.nn.linear(a, lines) - zero * totals
    if b_zero is None:
        return sums
    return sums - cw.sum(a, axis=-1, dtype=cw.int32, keepdims=True) * b_zero


@operator("QLinearMatMul", narrow="takes")
def quantized_matmul(
    a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any
) -> Any:
    sums = cast(integer_matmul(a, b, a_zero, b_zero), cw.float32)
    factor = widened(_per_line(a_scale, a.shape, -2)) * widened(_per_line(b_scale, b.shape, -1))
    factor = factor / widened(_per_line(scale, sums.shape, -2))
    return _stored(sums * factor, _per_line(zero, sums.shape, -2), zero.dtype)


@operator("ConvInteger")
def integer_conv(
    x: cw.Array, weight: cw.Array, x_zero: Any = None, weight_zero: Any = None, **window: Any
) -> cw.Array:
    return conv(centred(x, x_zero, axis=1), centred(weight, weight_zero, axis=0), **window)


@operator("QLinearConv")
def quantized_conv(
    x: cw.Array,
    x_scale: cw.Array,
    x_zero: cw.Array,
    weight: cw.Array,
    weight_scale: cw.Array,
    weight_zero: cw.Array,
    scale: cw.Array,
    zero: cw.Array,
    bias: cw.Array | None = None,
    **window: Any,
) -> cw.Array:
    sums = integer_conv(x, weight, x_zero, weight_zero, **window)
    sums = sums if bias is None else sums + by_channel(bias, x.ndim)
    factor = by_channel(x_scale * weight_scale / scale, x.ndim)
    return _stored(cast(sums, cw.float32) * factor, zero, zero.dtype)
