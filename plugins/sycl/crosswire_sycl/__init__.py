"""Crosswire on SYCL devices, through dpctl and dpnp.

Each hook imports its module at the first call, so that loading the plugin costs nothing.
"""

from crosswire.plugin import Answer, Backend, Call, hookimpl


@hookimpl
def crosswire_backend() -> Backend:
    from crosswire_sycl.backend import SyclBackend

    return SyclBackend()


@hookimpl
def crosswire_fused(call: Call) -> Answer:
    from crosswire_sycl import fused

    return fused.kernel(call)


@hookimpl
def crosswire_reduce(call: Call) -> Answer:
    from crosswire_sycl import reduce

    return reduce.kernel(call)


@hookimpl
def crosswire_scan(call: Call) -> Answer:
    from crosswire_sycl import scan

    return scan.kernel(call)


@hookimpl
def crosswire_sort(call: Call) -> Answer:
    from crosswire_sycl import sort

    return sort.kernel(call)


@hookimpl
def crosswire_index(call: Call) -> Answer:
    from crosswire_sycl import index

    return index.kernel(call)


@hookimpl
def crosswire_matmul(call: Call) -> Answer:
    from crosswire_sycl import matmul

    return matmul.kernel(call)


@hookimpl
def crosswire_linalg(call: Call) -> Answer:
    from crosswire_sycl import linalg

    return linalg.kernel(call)


@hookimpl
def crosswire_fft(call: Call) -> Answer:
    from crosswire_sycl import fft

    return fft.kernel(call)


@hookimpl
def crosswire_sparse(call: Call) -> Answer:
    from crosswire_sycl import sparse

    return sparse.kernel(call)


@hookimpl
def crosswire_quant(call: Call) -> Answer:
    from crosswire_sycl import quant

    return quant.kernel(call)


@hookimpl
def crosswire_nn(call: Call) -> Answer:
    from crosswire_sycl import attention

    return attention.kernel(call)
