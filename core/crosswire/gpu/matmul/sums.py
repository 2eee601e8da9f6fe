"""The dtype in which products add up, and what a product costs in it."""

from crosswire.plugin import DType


def effort(total: DType) -> int:
    """The time of a multiply-add over that in float32, on a GPU with fast float64."""
    return total.itemsize // 4 * (1 if total.kind == "f" else 2)
