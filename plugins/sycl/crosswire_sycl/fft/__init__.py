"""Fourier transforms are oneMKL's. dpnp misreads some views, so it gets only contiguous arrays."""

from crosswire.plugin import Answer, Call, dtypes
from crosswire.plugin.layout import densified
from crosswire_sycl.fft import plans


def kernel(call: Call) -> Answer:
    if call.inputs[0].dtype in dtypes.HALVES or call.device.info.drawback:
        return densified(call)
    return plans.kernel(call) or densified(call)
