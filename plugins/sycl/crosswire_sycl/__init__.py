"""Crosswire on SYCL devices, through dpctl and dpnp.

Each hook imports its module at the first call, so that loading the plugin costs nothing.
"""

from crosswire.plugin import Backend, hookimpl
from crosswire.plugin.lazy import hook_in


@hookimpl
def crosswire_backend() -> Backend:
    from crosswire_sycl.device.backend import SyclBackend

    return SyclBackend()


crosswire_fused = hook_in("crosswire_sycl.fused")
crosswire_reduce = hook_in("crosswire_sycl.reduce")
crosswire_scan = hook_in("crosswire_sycl.scan")
crosswire_sort = hook_in("crosswire_sycl.sort")
crosswire_index = hook_in("crosswire_sycl.index")
crosswire_matmul = hook_in("crosswire_sycl.matmul")
crosswire_linalg = hook_in("crosswire_sycl.linalg")
crosswire_fft = hook_in("crosswire_sycl.fft")
crosswire_sparse = hook_in("crosswire_sycl.sparse")
crosswire_nn = hook_in("crosswire_sycl.nn")
crosswire_quant = hook_in("crosswire_sycl.quant")
