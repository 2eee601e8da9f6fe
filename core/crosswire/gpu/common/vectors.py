"""Loads and stores of neighbouring elements, in one access wherever their address allows."""

from collections.abc import Sequence
from typing import Any

from crosswire.lang import Pointer, unrolled, where


def load_vector(pointer: Pointer, width: int, left: Any = None) -> list[Any]:
    """``width`` neighbours. If only ``left`` exist, at least 1, the others repeat the first."""
    if pointer.is_aligned(width) and (left is None or width == 1 or left >= width):
        return pointer.load(width)
    return [pointer[i if left is None else where(i < left, i, 0)] for i in range(width)]


def store_vector(pointer: Pointer, values: Sequence[Any], left: Any = None) -> None:
    """Write the values, or as many as are ``left``, which is at least 1."""
    width = len(values)
    if pointer.is_aligned(width) and (left is None or width == 1 or left >= width):
        pointer.store(values)
    else:
        for i in unrolled(width):
            if left is None or i == 0 or i < left:
                pointer[i] = values[i]
