"""Cheaper programs for ops whose second operand is the same number at each call."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np

from crosswire.plugin import DType, Program, dtypes
from crosswire.plugin.program import Builder
from crosswire.schedule.graph import Compute, Scalar, processor_of

HIGHEST_POWER = 8
"""Up to here, the products are within four units in the last place of the true power."""
MODERATE_DIVISOR = 2.0**60


def cheaper(node: Compute) -> Program | None:
    """A program of the node's first input alone, if one gives its result to rounding."""
    name, program = node.call.op.name, node.call.program
    if name not in ("pow", "divide") or type(number := node.inputs[1]) is not Scalar:
        return None
    assert program is not None
    return None if number.changes else _program(name, program, number.constant.item())


def reciprocal(divisor: Scalar) -> list[Scalar]:
    """The two parts of a constant's reciprocal, if a loop program is to multiply by them.

    Both have its sign and neither is zero, so zeros and infinities give what a division does. A
    CPU's own division has no branch, and is no slower.
    """
    spec, processor = divisor.spec, processor_of(divisor.spec.device)
    is_wide = spec.dtype in (dtypes.float32, dtypes.float64)
    if not (is_wide and processor and not processor.in_vectors):
        return []
    if not 1 / MODERATE_DIVISOR < abs(divisor.constant.item()) < MODERATE_DIVISOR:
        return []
    exact, high = 1 / Fraction(divisor.constant.item()), np.reciprocal(divisor.constant)
    if abs(Fraction(high.item())) >= abs(exact):
        high = np.nextafter(high, spec.dtype.type(0))
    low = spec.dtype.type(float(exact - Fraction(high.item())))
    return [Scalar(spec, part.tobytes()) for part in (high, low)]


@lru_cache(maxsize=256)
def _program(name: str, program: Program, number: complex) -> Program | None:
    f, result = Builder(program.inputs[:1]), program.dtypes[program.outputs[0]]
    dtype = next(step.dtype for step in program.steps if step.op == name)
    if number.imag or not math.isfinite(number.real):
        return None
    x = f.cast(f.cast(0, dtype), dtypes.widened(dtype))
    value = (_power if name == "pow" else _quotient)(f, x, number.real, f.dtype(x))
    return None if value is None else f.finish(f.cast(f.cast(value, dtype), result))


def _power(f: Builder, x: int, exponent: float, dtype: DType) -> int | None:
    count = abs(int(exponent))
    is_real = dtype.kind == "f"
    if abs(exponent) != count or not 1 <= count <= HIGHEST_POWER or (exponent != 2 and not is_real):
        return None
    value = x = x if exponent > 0 else f("reciprocal", x)
    for bit in f"{count:b}"[1:]:
        value = f("square", value)
        value = f("multiply", value, x) if bit == "1" else value
    return value


def _quotient(f: Builder, x: int, divisor: float, dtype: DType) -> int | None:
    """The reciprocal of a power of two is exact."""
    mantissa, exponent = math.frexp(divisor)
    if dtype.kind != "f" or abs(mantissa) != 0.5 or abs(exponent) > np.finfo(dtype).maxexp - 4:
        return None
    return f("multiply", x, f.constant(1 / divisor, dtype))
