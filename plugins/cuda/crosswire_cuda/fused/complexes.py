"""Kernels that call transcendental functions of complex numbers, which need CuPy's headers."""

import cupy

from crosswire.plugin import Device
from crosswire_cuda.device.compile import Function, source, whole_text


class WithCuPy(Function):
    """A kernel that CuPy compiles at its first launch, as it alone knows its headers' options.

    CuPy flushes subnormal numbers to zero, so other ops must not be fused into such a kernel.
    """

    def __init__(self, device: Device, code: str, name: str, **defines: str | int) -> None:
        super().__init__(device, b"", name, follows=False)
        text = whole_text(source("fused/complexes.cuh") + code, name, defines)
        options = "--std=c++17", "--fmad=false"
        self.compiled = cupy.RawKernel(f"#include <cupy/complex.cuh>\n{text}", name, options)

    def load(self, shared: int) -> None:
        self.handle.value = self.compiled.kernel.ptr
