"""Conversions between element types, those of fewer than eight bits and strings included."""

from typing import Any

import ml_dtypes
import numpy as np

import crosswire as cw
from crosswire_onnx.errors import UnsupportedModelError
from crosswire_onnx.operators.table import choice, operator
from crosswire_onnx.values import (
    CARRIERS,
    DType,
    Narrow,
    Tensor,
    carried,
    cast,
    download,
    dtype_of,
    is_float,
    is_text,
    upload,
)

_EXPONENT_ONLY = np.dtype(ml_dtypes.float8_e8m0fnu)


@operator("Cast", since=6, runs="anywhere", narrow="takes")
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    return converted(x, dtype_of(to), bool(saturate), round_mode)


@operator("CastLike", runs="anywhere", inspects="like", narrow="takes")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return converted(x, like.dtype, bool(saturate), round_mode)


@operator("BitCast")
def bit_cast(x: cw.Array, *, to: int) -> cw.Array:
    dtype = dtype_of(to)
    if dtype in CARRIERS:
        raise UnsupportedModelError(f"it does not give {dtype}")
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    return cast(x, dtype) if cw.bool in (x.dtype, dtype) else x.view(dtype)


def converted(x: Any, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Any:
    if x.dtype == dtype:
        return x
    if dtype.kind == "O":
        return download(carried(x)).astype(str).astype(object)
    if is_text(x):
        numbers = [_parsed(text) for text in x.flat]
        x = np.array(numbers, np.float64 if float in map(type, numbers) else None).reshape(x.shape)
    if dtype not in CARRIERS:
        saturates = isinstance(x, np.ndarray) and is_float(x.dtype) and dtype.kind in "iu"
        return _saturated(x, dtype) if saturates else cast(carried(x), dtype)
    values = carried(upload(x))
    if CARRIERS[dtype].kind == "i":
        limits = ml_dtypes.iinfo(dtype)
        wrapped = ((cast(values, cw.int32) - limits.min) & (2**limits.bits - 1)) + limits.min
        return Narrow(cast(wrapped, CARRIERS[dtype]), dtype)
    values = values if values.dtype == cw.float64 else cast(values, cw.float32)
    if dtype == _EXPONENT_ONLY:
        return Narrow(_power_of_two(cast(values, cw.float32), saturate, round_mode), dtype)
    return Narrow(cast(_rounded(values, dtype, saturate), CARRIERS[dtype]), dtype)


def _parsed(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def _saturated(x: Any, dtype: DType) -> Any:
    """Floats as integers on the host, with the values that every device gives."""
    limits, x = np.iinfo(dtype), np.nan_to_num(x.astype(np.float64))
    return np.where(x >= limits.max, limits.max, np.maximum(x, limits.min).astype(dtype))


def _rounded(x: cw.Array, dtype: DType, saturate: bool) -> cw.Array:
    """The nearest values of a narrow float type, with ties to even."""
    limits, own = ml_dtypes.finfo(dtype), np.finfo(x.dtype)
    most = float(limits.max)
    with np.errstate(all="ignore"):
        overflow, zero = np.array([np.inf, -0.0]).astype(dtype).astype(float).tolist()
    # Twice the limit still overflows, and is finite.
    bound = most if saturate or overflow == most else 2 * most
    x = cw.clip(x, -bound, bound)
    exponent = x.view(f"i{x.dtype.itemsize}") & ((2**own.nexp - 1) << own.nmant)
    step = cw.maximum(exponent.view(x.dtype), float(limits.smallest_normal)) * float(limits.eps)
    nearest = cw.round(x / step) * step
    nearest = cw.where(cw.abs(nearest) > most, nearest * overflow, nearest)
    return nearest if np.signbit(zero) else cw.where(nearest == 0, 0.0, nearest)


def _power_of_two(x: cw.Array, saturate: bool, round_mode: str) -> cw.Array:
    """The values of the type that has only an exponent, from 2 ** -127 to 2 ** 127."""
    carries = {"up": (1 << 23) - 1, "nearest": 1 << 22, "down": 0}
    bits = cw.abs(x).view(cw.uint32)
    exponent = (bits + choice(carries, round_mode, "round_mode")) >> 23
    if round_mode == "up":
        exponent = cw.where(bits <= 1 << 22, 0, exponent)
    powers = cw.maximum(cw.minimum(exponent, 254) << 23, 1 << 22).view(cw.float32)
    outside = (exponent > 254) | (bits == 0)
    return cw.where(cw.isnan(x) | (outside & (not saturate)), cw.nan, powers)
