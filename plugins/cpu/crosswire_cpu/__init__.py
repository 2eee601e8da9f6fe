"""Crosswire on the host's processor, through NumPy and LLVM.

Each hook imports its module at the first call, so that loading the plugin costs nothing.
"""

from crosswire.plugin import Answer, Backend, Call, hookimpl


@hookimpl
def crosswire_backend() -> Backend:
    from crosswire_cpu.backend import CpuBackend

    return CpuBackend()


@hookimpl
def crosswire_fused(call: Call) -> Answer:
    from crosswire_cpu import fused

    return fused.kernel(call)


@hookimpl
def crosswire_reduce(call: Call) -> Answer:
    from crosswire_cpu import reduce

    return reduce.kernel(call)


@hookimpl
def crosswire_scan(call: Call) -> Answer:
    from crosswire_cpu import scan

    return scan.kernel(call)


@hookimpl
def crosswire_sort(call: Call) -> Answer:
    from crosswire_cpu import sort

    return sort.kernel(call)


@hookimpl
def crosswire_index(call: Call) -> Answer:
    from crosswire_cpu import index

    return index.kernel(call)


@hookimpl
def crosswire_matmul(call: Call) -> Answer:
    from crosswire_cpu import matmul

    return matmul.kernel(call)


@hookimpl
def crosswire_linalg(call: Call) -> Answer:
    from crosswire_cpu import linalg

    return linalg.kernel(call)


@hookimpl
def crosswire_fft(call: Call) -> Answer:
    from crosswire_cpu import fft

    return fft.kernel(call)


@hookimpl
def crosswire_composite(call: Call) -> Answer:
    from crosswire_cpu import composite

    return composite.kernel(call)


@hookimpl
def crosswire_sparse(call: Call) -> Answer:
    from crosswire_cpu import sparse

    return sparse.kernel(call)


@hookimpl
def crosswire_quant(call: Call) -> Answer:
    from crosswire_cpu import quant

    return quant.kernel(call)


@hookimpl
def crosswire_nn(call: Call) -> Answer:
    from crosswire_cpu import attention

    return attention.kernel(call)
