"""The transcendental functions of complex numbers: CuPy's, with the special cases it misses."""

from functools import cache
from typing import Any

import cupy

from crosswire.plugin import Answer, Call, Unsupported, library_kernel

_NAMES = """
typedef T::value_type R;
const R infinity = __int_as_float(0x7f800000), invalid = __int_as_float(0x7fc00000);
"""
_INFINITY_AND_NAN = "(isinf(x.real()) || isinf(x.imag())) && (isnan(x.real()) || isnan(x.imag()))"
_LOGARITHM = _INFINITY_AND_NAN, "T(infinity, invalid)"

# The function, where it is wrong, and what is right there.
_MENDED = {
    "log": ("log(x)", *_LOGARITHM),
    "log1p": ("log(x + R(1))", *_LOGARITHM),
    "log2": ("log(x) / log(R(2))", *_LOGARITHM),
    "log10": ("log(x) / log(R(10))", *_LOGARITHM),
    "tanh": ("tanh(x)", "x.real() == 0 && !isfinite(x.imag())", "T(x.real(), invalid)"),
    "acosh": ("acosh(x)", "x.real() == 0 && isnan(x.imag())", "T(invalid, 1.5707963267948966)"),
}


def kernel(call: Call) -> Answer:
    if call.op.name not in _MENDED:
        return Unsupported("CuPy has the transcendental functions of complex numbers")
    return library_kernel(call, _mended(call.op.name), f"cupy.{call.op.name}")


@cache
def _mended(name: str) -> Any:
    usual, special, answer = _MENDED[name]
    body = f"{_NAMES} y = {special} ? {answer} : {usual}"
    return cupy.ElementwiseKernel("T x", "T y", body, f"complex_{name}")
