"""What the factorisations ask of one element, which is real or complex."""

import math
from typing import Any

from crosswire import lang
from crosswire.kernels.scaled import assembled, components
from crosswire.lang import Value
from crosswire.plugin import DType


def divided(x: Value, divisor: Any) -> Any:
    """``x`` over a real number."""
    return assembled([part / divisor for part in components(x)])


def squared(x: Value) -> Any:
    """The square of the absolute value."""
    return x.real * x.real + x.imag * x.imag if x.kind == "c" else x * x


def magnitude(x: Value) -> Any:
    """The absolute value of the larger component, or NaN if either is."""
    return lang.apply("maximum", abs(x.real), abs(x.imag)) if x.kind == "c" else abs(x)


def is_finite(x: Value) -> Any:
    return lang.apply("isfinite", x)


def blank(dtype: DType) -> Any:
    """What fills a matrix that has no answer."""
    return lang.cast(complex(math.nan, math.nan) if dtype.kind == "c" else math.nan, dtype)
