"""The dtypes that an array can have, which are NumPy's, and how they combine."""

from functools import cache, reduce
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

bool_ = np.dtype("bool")
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
complex64, complex128 = np.dtype("complex64"), np.dtype("complex128")

INTEGERS: tuple[DType, ...] = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
HALVES: tuple[DType, ...] = (float16, bfloat16)
FLOATS: tuple[DType, ...] = (*HALVES, float32, float64)
COMPLEXES: tuple[DType, ...] = (complex64, complex128)
ALL: tuple[DType, ...] = (bool_, *INTEGERS, *FLOATS, *COMPLEXES)

_CANONICAL: dict[object, DType] = {key: dtype for dtype in ALL for key in (dtype, dtype.type)}
_WIDENED: dict[DType, DType] = dict.fromkeys(HALVES, float32)
_COMPONENTS: dict[DType, DType] = {complex64: float32, complex128: float64}


def as_dtype(given: Any) -> DType:
    """The dtype that a name, type or NumPy dtype stands for, in native byte order."""
    try:
        return _CANONICAL[given]
    except (KeyError, TypeError):
        dtype = np.dtype(given)
    known = _CANONICAL.get(dtype if dtype.isnative else dtype.newbyteorder("="))
    if known is None:
        raise TypeError(f"no array can have dtype {dtype}: use one of {', '.join(map(str, ALL))}")
    return known


def kind(dtype: DType) -> str:
    """One of ``b``, ``i``, ``u``, ``f`` and ``c``. To NumPy, bfloat16 is of kind ``V``."""
    return "f" if dtype.kind == "V" else dtype.kind


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on ``dtype`` accumulates in: float32 for the 16-bit floats."""
    return _WIDENED.get(dtype, dtype)


def real_of(dtype: DType) -> DType:
    """The dtype of one component of a complex dtype; any other dtype itself."""
    return _COMPONENTS.get(dtype, dtype)


def largest_within(floating: DType, integer: DType) -> int:
    """The largest float that is no greater than an integer dtype's maximum."""
    high = int(np.iinfo(integer).max)
    dropped = max(high.bit_length() - np.finfo(floating).nmant - 1, 0)
    return high >> dropped << dropped


def promote(*dtypes: DType) -> DType:
    """The common dtype, as in NumPy. bfloat16 goes like float16, and the two meet in float32."""
    return reduce(_promote_pair, dtypes)


@cache
def _promote_pair(a: DType, b: DType) -> DType:
    if bfloat16 not in (a, b) or a == b:
        return a if a == b else _CANONICAL[np.promote_types(a, b)]
    other = b if a == bfloat16 else a
    return bfloat16 if other.itemsize == 1 else _promote_pair(float32, other)
