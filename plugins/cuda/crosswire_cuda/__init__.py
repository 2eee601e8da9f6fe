"""Crosswire on NVIDIA GPUs, through CuPy and NVRTC.

The backend gives the kernels that all GPUs share. The hooks take the calls on which NVIDIA's
libraries or Hopper's own instructions are faster. Each imports its module at the first call, so
that loading the plugin costs nothing.
"""

from importlib.util import find_spec

from crosswire.plugin import Backend, hookimpl, versions
from crosswire.plugin.lazy import hook_in

KNOWN_CUPY = ">=14.2,<15"
"""The versions whose thread-local allocator and errors are as ``device/library.py`` uses them."""


@hookimpl
def crosswire_backend() -> Backend:
    if find_spec("cupy") is None:
        raise ImportError(
            "CuPy is not installed: pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' for a "
            "driver before 580 or a card before Turing"
        )
    import cupy

    build = f"cupy-cuda{cupy.cuda.runtime.runtimeGetVersion() // 1000}x"
    versions.require(build, cupy.__version__, KNOWN_CUPY)
    from crosswire_cuda.device.backend import CudaBackend

    return CudaBackend()


crosswire_matmul = hook_in("crosswire_cuda.matmul")
crosswire_linalg = hook_in("crosswire_cuda.linalg")
crosswire_fft = hook_in("crosswire_cuda.fft")
crosswire_nn = hook_in("crosswire_cuda.nn")
crosswire_quant = hook_in("crosswire_cuda.quant")
crosswire_quant_extended = hook_in("crosswire_cuda.quant")
