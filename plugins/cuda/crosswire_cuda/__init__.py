"""Crosswire on NVIDIA GPUs, through CuPy and NVRTC.

Each hook imports its module at the first call, so that loading the plugin costs nothing.
"""

from importlib.util import find_spec

from crosswire.plugin import Answer, Backend, Call, hookimpl


@hookimpl
def crosswire_backend() -> Backend:
    if find_spec("cupy") is None:
        raise ImportError(
            "CuPy is not installed: pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' where "
            "nvidia-smi shows CUDA 12"
        )
    from crosswire_cuda.backend import CudaBackend

    return CudaBackend()


@hookimpl
def crosswire_fused(call: Call) -> Answer:
    from crosswire_cuda import fused

    return fused.kernel(call)


@hookimpl
def crosswire_reduce(call: Call) -> Answer:
    from crosswire_cuda import reduce

    return reduce.kernel(call)


@hookimpl
def crosswire_scan(call: Call) -> Answer:
    from crosswire_cuda import scan

    return scan.kernel(call)


@hookimpl
def crosswire_sort(call: Call) -> Answer:
    from crosswire_cuda import sort

    return sort.kernel(call)


@hookimpl
def crosswire_index(call: Call) -> Answer:
    from crosswire_cuda import index

    return index.kernel(call)


@hookimpl
def crosswire_matmul(call: Call) -> Answer:
    from crosswire_cuda import matmul

    return matmul.kernel(call)


@hookimpl
def crosswire_linalg(call: Call) -> Answer:
    from crosswire_cuda import linalg

    return linalg.kernel(call)


@hookimpl
def crosswire_fft(call: Call) -> Answer:
    from crosswire_cuda import fft

    return fft.kernel(call)


@hookimpl
def crosswire_sparse(call: Call) -> Answer:
    from crosswire_cuda import sparse

    return sparse.kernel(call)


@hookimpl
def crosswire_nn(call: Call) -> Answer:
    from crosswire_cuda import attention

    return attention.kernel(call) if call.op.name == "attention" else None


@hookimpl
def crosswire_quant(call: Call) -> Answer:
    from crosswire_cuda import quant

    return quant.kernel(call)
