"""The transcendental functions of complex numbers: CuPy's, with the special cases it misses."""

from functools import cache
from typing import Any

import cupy

from crosswire.plugin import Answer, Call, Device, DType, Kernel, Unsupported, library_kernel
from crosswire.plugin.layout import ceil_div
from crosswire_cuda.device.compile import Function, source
from crosswire_cuda.device.launch import launcher
from crosswire_cuda.fused.elementwise import BLOCK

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
    "tanh": (
        "isinf(x.real()) ? T(copysign(R(1), x.real()), copysign(R(0), x.imag())) : tanh(x)",
        "x.real() == 0 && !isfinite(x.imag())",
        "T(x.real(), invalid)",
    ),
    "acosh": ("acosh(x)", "x.real() == 0 && isnan(x.imag())", "T(invalid, 1.5707963267948966)"),
}
_AS_THEY_ARE = "exp expm1 sqrt sin cos tan sinh cosh asin acos atan asinh atanh"


class _Dense(Function):
    """``complexes.cu``, which CuPy compiles at its first launch, as it needs CuPy's headers."""

    def __init__(self, device: Device, name: str, dtype: DType) -> None:
        super().__init__(device, b"", "dense", follows=False)
        real = "float" if dtype.itemsize == 8 else "double"
        macros = f"#define REAL {real}\n#define COMPUTE {' '.join(_statements(name).split())}\n"
        self._compiled = cupy.RawKernel(macros + source("fused/complexes.cu"), self.name)

    def load(self, shared: int) -> None:
        self.handle.value = self._compiled.kernel.ptr


_dense = cache(_Dense)


def kernel(call: Call) -> Answer:
    name, x = call.op.name, call.inputs[0]
    if (name in _MENDED or name in _AS_THEY_ARE.split()) and x.contiguous and call.outputs == (x,):
        code = _dense(call.device, name, x.dtype)
        return Kernel(launcher(code, ceil_div(x.size, BLOCK), BLOCK, 2, x.size), f"complex {name}")
    if name not in _MENDED:
        return Unsupported("CuPy has the transcendental functions of complex numbers")
    return library_kernel(call, _mended(name), f"cupy.{name}")


def _statements(name: str) -> str:
    if name not in _MENDED:
        return f"y = {name}(x)"
    usual, special, answer = _MENDED[name]
    return f"{_NAMES} y = {special} ? {answer} : ({usual})"


@cache
def _mended(name: str) -> Any:
    return cupy.ElementwiseKernel("T x", "T y", _statements(name), f"complex_{name}")
