"""The dtype in which products add up, and what a product costs in it."""

from crosswire.plugin import DType, dtypes


def accumulator(dtype: DType) -> DType:
    """The dtype of sums of products of ``dtype``. Unsigned integers wrap without harm."""
    if dtype.kind in "iu":
        return dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
    return dtypes.widened(dtype)


def effort(total: DType) -> int:
    """The time of a multiply-add over that in float32, on a GPU with fast float64."""
    return total.itemsize // 4 * (1 if total.kind == "f" else 2)
