"""Fourier transforms by cuFFT: called directly along the last axes, and else through CuPy.

The shared kernels take large transforms whose lengths have only small prime factors. On an H200
they take 0.7 of cuFFT's time for those, which repays compiling them for each length.
"""

from functools import partial
from typing import Any

import cupy

from crosswire.gpu.fft.passes import padded_length
from crosswire.plugin import Answer, Call, Convert, dtypes, fourier, library_kernel
from crosswire_cuda.fft import plans

SHARED_FROM = 1 << 20
"""Elements of the input or the output."""


def kernel(call: Call) -> Answer:
    (x,), (out,) = call.inputs, call.outputs
    if max(x.size, out.size) >= SHARED_FROM and all(
        padded_length(n) == n for n in call.params["s"]
    ):
        return None
    if x.dtype in dtypes.HALVES:
        return Convert(x.dense(dtypes.float32))
    if planned := plans.kernel(call):
        return planned
    name = call.op.name
    special = {"rfftn": _from_real, "irfftn": _to_real}.get(name)
    function = partial(special, call) if special else fourier.transform(cupy.fft, call)
    return library_kernel(call, function, f"cupy.fft.{name}")


def _from_real(call: Call, x: Any) -> Any:
    """cuFFT reads a real signal in aligned pairs, which not every version of CuPy sees to."""
    return fourier.transform(cupy.fft, call)(x.copy() if x.data.ptr % (2 * x.itemsize) else x)


def _to_real(call: Call, x: Any) -> Any:
    """At some lengths, cuFFT does not ignore the imaginary parts that a spectrum cannot have."""
    (*s, n), (*others, axis), norm = (call.params[name] for name in ("s", "axes", "norm"))
    x = cupy.fft.ifftn(x, s, others, norm) if others else x.copy()
    x.imag.swapaxes(axis, 0)[slice(1) if n % 2 else slice(0, n // 2 + 1, n // 2)] = 0
    return cupy.fft.irfft(x, n, axis, norm)
