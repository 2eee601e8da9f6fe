"""Determinants, as products of pivots whose exponents add up apart, so that none overflows."""

import math
from typing import Any

from crosswire import lang
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.kernels.scaled import Scaled, split
from crosswire.lang import Value

MOST_PLAIN_EXPONENT = 100
"""Up to here a determinant is a normal float, whose logarithm has no cancellation near 1."""


def signed(pivot: Value, swapped: Any = False) -> Scaled:
    """A pivot as a factor, given whether its row has changed places with another."""
    return split(lang.where(swapped, -pivot, pivot))


def times(a: Scaled, b: Scaled) -> Scaled:
    return a.times(b).normal()


def store(outputs: tuple[Matrix, ...], number: Any, product: Scaled) -> None:
    """Write a determinant, or its sign and its logarithm. Adding zero clears a zero's sign."""
    if len(outputs) == 1:
        outputs[0].data[number] = product.value() + 0
        return
    outputs[0].data[number] = lang.apply("sign", product.mantissa) + 0
    apart = lang.where(abs(product.exponent) > MOST_PLAIN_EXPONENT, product.exponent, 0)
    size = Scaled(abs(product.mantissa), product.exponent - apart).value()
    outputs[1].data[number] = math.log(size) + apart.astype(size.dtype) * math.log(2)
