"""The arithmetic of dense products: the dtype of their sums, and one step of a sum."""

from typing import Any

from crosswire import lang
from crosswire.plugin import DType, dtypes


def accumulator(dtype: DType) -> DType:
    """The dtype in which products of ``dtype`` add up. Unsigned integers wrap without harm."""
    if dtype.kind in "biu":
        return dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
    return dtypes.widened(dtype)


def multiply_add(a: Any, b: Any, total: Any, dtype: DType) -> Any:
    """``a * b + total`` for elements of ``dtype``, which are held in its `accumulator`."""
    return total | a & b if dtype == dtypes.bool_ else lang.fma(a, b, total)
