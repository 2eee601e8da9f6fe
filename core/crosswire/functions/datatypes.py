"""Questions about dtypes, and about what each device supports."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from crosswire.ops import checks
from crosswire.plugin import Device, DType, dtypes
from crosswire.plugin.promotion import with_number
from crosswire.runtime import selection
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.selection import DeviceLike
from crosswire.runtime.signature import default_dtype

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
MAX_DIMENSIONS = 64
"""NumPy's limit, which every array must meet to come home."""

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_NUMBER_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(given: Any) -> DType:
    if given is None or isinstance(given, (Array, np.ndarray, list)):
        return spec_of(given).dtype  # type: ignore[arg-type]
    return dtypes.as_dtype(given)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype or array; for complex numbers, of one component.

    >>> cw.finfo(cw.bfloat16).eps
    0.0078125
    """
    return _float_info(_dtype_of(type))


@cache
def _float_info(dtype: DType) -> FloatInfo:
    if dtypes.kind(dtype) not in "fc":
        raise ValueError(f"finfo takes a floating dtype, not {dtype}: use iinfo")
    real = dtypes.real_of(dtype)
    info = ml_dtypes.finfo(real)
    eps, most, least, normal = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, eps, most, least, normal, real)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype or array.

    >>> cw.iinfo(cw.int8).max
    127
    """
    return _integer_info(_dtype_of(type))


@cache
def _integer_info(dtype: DType) -> IntegerInfo:
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is another dtype, of a named kind, or one of a tuple of those.

    >>> cw.isdtype(cw.bfloat16, ("integral", "real floating"))
    True
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtypes.as_dtype(dtype) == dtypes.as_dtype(kind)
    if kind not in _KINDS:
        raise ValueError(f"no kind of dtype is called {kind!r}: use one of {', '.join(_KINDS)}")
    return dtypes.kind(dtypes.as_dtype(dtype)) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arithmetic on these arrays, dtypes and Python numbers gives.

    >>> cw.result_type(cw.int8, cw.uint8, 1)
    dtype('int16')
    """
    strong, weak, device = [], [], None
    for given in arrays_and_dtypes:
        if isinstance(given, Array):
            device = given.device
        # Not `type`, which would tell a traced float from a float.
        if kind := _NUMBER_KINDS.get(given.__class__):
            weak.append(kind)
        else:
            strong.append(_dtype_of(given))
    if not strong:
        raise ValueError("result_type needs at least one array or dtype")
    dtype = dtypes.promote(*strong)
    for kind in weak:
        number = default_dtype(device, kind) if device else _WIDEST[kind]
        dtype = with_number(dtype, number)
    return checks.held(device, dtype) if device else dtype


_WIDEST = {"b": dtypes.bool_, "i": dtypes.int64, "f": dtypes.float64, "c": dtypes.complex128}


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion can turn a dtype or an array into another dtype.

    >>> cw.can_cast(cw.int8, cw.int16), cw.can_cast(cw.int8, cw.uint8)
    (True, False)
    """
    target = dtypes.as_dtype(to)
    held = not isinstance(from_, Array) or from_.device.holds(target)
    return held and dtypes.promote(_dtype_of(from_), target) == target


class Info:
    """What `__array_namespace_info__` gives."""

    def capabilities(self) -> dict[str, Any]:
        """Which optional parts of the standard work. Under ``jit``, no shape can depend on data."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MAX_DIMENSIONS,
        }

    def default_device(self) -> Device:
        """Where new arrays go now."""
        return selection.device()

    def devices(self) -> tuple[Device, ...]:
        """The devices of this machine."""
        return tuple(selection.devices())

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        """The dtypes that Python's numbers get on a device."""
        kinds = {"real floating": "f", "complex floating": "c", "integral": "i", "indexing": "i"}
        return {name: default_dtype(selection.device(device), kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: DeviceLike | None = None, kind: Any = None) -> dict[str, DType]:
        """The dtypes of the standard that a device can hold. It has no 16-bit floats."""
        held = (d for d in selection.device(device).info.dtypes if d not in dtypes.HALVES)
        return {dtype.name: dtype for dtype in held if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """The standard's way to ask about devices, dtypes and optional features.

    >>> cw.__array_namespace_info__().default_dtypes()["indexing"]
    dtype('int64')
    """
    return Info()
