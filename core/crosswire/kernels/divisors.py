"""Division by a length that is known at the launch, as a multiplication and a shift."""

from typing import Any, NamedTuple

from crosswire.lang import Value, multiply_high
from crosswire.plugin import DType


class Divisor(NamedTuple):
    """A length whose reciprocal was rounded up to ``(1 + magic / 2^bits) / 2^shift``."""

    length: Any
    magic: Any
    shift: Any

    def quotient(self, n: Value) -> Any:
        """``n // length``, for an ``n`` of the launch's index dtype that is not negative."""
        return (multiply_high(n, self.magic) + n) >> self.shift


def divisor(length: int, index: DType) -> Divisor:
    """The argument that divides by a length without a division."""
    bits, shift = 8 * index.itemsize, (length - 1).bit_length()
    magic = (((1 << shift) - length) << bits) // length + 1
    return Divisor(length, magic - (magic >> (bits - 1) << bits), shift)
