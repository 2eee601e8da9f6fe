"""What flows along a graph's edges, and how it gets to a device and back.

A tensor is a Crosswire array, or a NumPy array while the host knows it: a constant, a result of
shape arithmetic, or strings. A sequence is a list, and an optional without a value is None.
"""

from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import onnx

import crosswire as cw
from crosswire_onnx.errors import ModelError

Value: TypeAlias = Any
Tensor: TypeAlias = Any
"""A Crosswire array, or a NumPy array."""
Weight: TypeAlias = cw.Array | cw.nn.PackedWeights
Host: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]

MOST_FOLDED = 1024
"""The most elements of an operand that the host computes with during a run. Shapes, paddings and
positions have fewer, and NumPy takes about as long for this many as a launch does."""

_NARROW_FLOATS = (
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)
CARRIERS: dict[DType, DType] = {
    np.dtype(getattr(ml_dtypes, name)): np.dtype(carrier)
    for carrier, names in [("i1", ("int2", "int4", "uint2", "uint4")), ("f4", _NARROW_FLOATS)]
    for name in names
}
"""For each of ONNX's types that no device has, a dtype that holds all its values."""


class Narrow(NamedTuple):
    """A tensor of one of those types on a device."""

    values: cw.Array
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def dtype_of(code: int) -> DType:
    """The dtype for one of ONNX's numbers for element types."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"ONNX has no element type {code}") from None


def namespace(*tensors: Tensor) -> Any:
    """Crosswire if any of the tensors is on a device, and otherwise NumPy."""
    for x in tensors:
        if isinstance(x, cw.Array):
            return cw
    return np


def is_text(value: Value) -> bool:
    return type(value) is np.ndarray and value.dtype.kind == "O"


def is_foldable(value: Value) -> bool:
    """Whether this is a tensor that the host knows, and may compute with."""
    return type(value) is np.ndarray and value.size <= MOST_FOLDED and value.dtype not in CARRIERS


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == cw.bfloat16


def widened(x: Tensor) -> Tensor:
    """16-bit floats as float32, so that an operator of several steps rounds only once."""
    return cast(x, cw.float32) if x.dtype in (cw.float16, cw.bfloat16) else x


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else namespace(x).astype(x, dtype)


def carried(x: Tensor | Narrow) -> Tensor:
    return x.values if isinstance(x, Narrow) else x


def upload(value: Value, device: cw.Device | None = None, copy: bool | None = None) -> Value:
    """The value on a device, by default the one in use. Strings stay on the host."""
    if isinstance(value, cw.Array):
        return value if device is None or value.device == device else value.to_device(device)
    if isinstance(value, Narrow):
        return Narrow(upload(value.values, device), value.dtype)
    if isinstance(value, list):
        return [upload(each, device, copy) for each in value]
    if value is None or is_text(value):
        return value
    if value.dtype in CARRIERS:
        return Narrow(upload(value.astype(CARRIERS[value.dtype]), device), value.dtype)
    if value.size > 1 and 0 in value.strides:
        distinct = value[tuple(slice(None if step else 1) for step in value.strides)]
        if distinct.size < value.size:
            return cw.broadcast_to(upload(distinct, device, copy), value.shape)
    return cw.asarray(np.asarray(value, order="C"), device=device, copy=copy)


def download(value: Value, copy: bool = False) -> Value:
    """The value on the host. With ``copy``, it shares no memory with the model or a feed."""
    if isinstance(value, cw.Array):
        return cw.to_numpy(value)
    if isinstance(value, Narrow):
        with np.errstate(all="ignore"):
            return cw.to_numpy(value.values).astype(value.dtype)
    if isinstance(value, list):
        return [download(each, copy) for each in value]
    return np.array(value, order="C") if copy and value is not None else value
