"""Fourier transforms are cuFFT's, through CuPy. It reads real input in aligned pairs."""

from typing import Any

import cupy

from crosswire.plugin import Answer, Call, dtypes, library_kernel
from crosswire.plugin.fourier import transform


def kernel(call: Call) -> Answer:
    (x,) = call.inputs
    if call.op.name != "rfftn" or x.dtype in dtypes.HALVES:
        return None
    function, pair = transform(cupy.fft, call), 2 * x.dtype.itemsize

    def aligned(x: Any) -> Any:
        return function(x.copy() if x.data.ptr % pair else x)

    return library_kernel(call, aligned, "cupy.fft.rfftn")
