"""Fourier transforms are oneMKL's. dpnp misreads some views, so it gets only contiguous arrays."""

from crosswire.plugin import Answer, Call, dtypes, library_kernel
from crosswire.plugin.single import densified
from crosswire_sycl import fft_plans


def kernel(call: Call) -> Answer:
    if convert := densified(call):
        return convert
    if call.inputs[0].dtype in dtypes.HALVES or not (function := fft_plans.transform(call)):
        return None
    return library_kernel(call, function, f"oneMKL {call.op.name}")
