"""Crosswire on the host's processor, through NumPy and LLVM.

Each hook imports its module at the first call, so that loading the plugin costs nothing.
"""

from crosswire.plugin import Backend, hookimpl
from crosswire.plugin.lazy import hook_in


@hookimpl
def crosswire_backend() -> Backend:
    from crosswire_cpu.device.backend import CpuBackend

    return CpuBackend()


crosswire_fused = hook_in("crosswire_cpu.fused")
crosswire_reduce = hook_in("crosswire_cpu.reduce")
crosswire_scan = hook_in("crosswire_cpu.scan")
crosswire_sort = hook_in("crosswire_cpu.sort")
crosswire_index = hook_in("crosswire_cpu.index")
crosswire_matmul = hook_in("crosswire_cpu.matmul")
crosswire_linalg = hook_in("crosswire_cpu.linalg")
crosswire_fft = hook_in("crosswire_cpu.fft")
crosswire_sparse = hook_in("crosswire_cpu.sparse")
crosswire_nn = hook_in("crosswire_cpu.nn")
crosswire_quant = hook_in("crosswire_cpu.quant")
crosswire_quant_extended = hook_in("crosswire_cpu.quant")
crosswire_kernel = hook_in("crosswire_cpu.loops")
crosswire_composite = hook_in("crosswire_cpu.composite")
