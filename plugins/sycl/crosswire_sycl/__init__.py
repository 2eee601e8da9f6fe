"""Crosswire on SYCL devices, through dpctl and dpnp.

A GPU runs the kernels that all GPUs share, which the backend gives, and oneMKL where the hooks for
``matmul``, ``linalg`` and ``fft`` choose it. The other hooks are the CPU device's own kernels.
Each hook imports its module at the first call, so that loading the plugin costs nothing.
"""

from collections.abc import Callable

from crosswire.plugin import Answer, Backend, Call, hookimpl
from crosswire.plugin.lazy import hook_in


@hookimpl
def crosswire_backend() -> Backend:
    from crosswire_sycl.device.backend import SyclBackend

    return SyclBackend()


def _for_cpu(module: str) -> Callable[[Call], Answer]:
    """A device has a drawback where it can run no kernel at all."""
    own = hook_in(module)

    @hookimpl
    def hook(call: Call) -> Answer:
        info = call.device.info
        return own(call) if info.kind == "cpu" and not info.drawback else None

    return hook


crosswire_matmul = hook_in("crosswire_sycl.matmul")
crosswire_linalg = hook_in("crosswire_sycl.linalg")
crosswire_fft = hook_in("crosswire_sycl.fft")
crosswire_fused = _for_cpu("crosswire_sycl.fused")
crosswire_reduce = _for_cpu("crosswire_sycl.reduce")
crosswire_scan = _for_cpu("crosswire_sycl.scan")
crosswire_sort = _for_cpu("crosswire_sycl.sort")
crosswire_index = _for_cpu("crosswire_sycl.index")
crosswire_sparse = _for_cpu("crosswire_sycl.sparse")
crosswire_nn = _for_cpu("crosswire_sycl.nn")
crosswire_quant = _for_cpu("crosswire_sycl.quant")
crosswire_quant_extended = _for_cpu("crosswire_sycl.quant")
