"""Fourier transforms: small ones by NumPy, and large ones by SciPy on several threads."""

from functools import partial

import numpy as np

from crosswire.plugin import Answer, Call
from crosswire.plugin.fourier import transform
from crosswire_cpu.device import devices
from crosswire_cpu.device.library import direct

THREADED_FROM = 1 << 15
"""Elements. Smaller transforms gain nothing that would pay for importing SciPy."""


def kernel(call: Call) -> Answer:
    if call.outputs[0].size < THREADED_FROM:
        return direct(call, transform(np.fft, call), f"numpy.fft.{call.op.name}")
    import scipy.fft

    threaded = partial(transform(scipy.fft, call), workers=devices.thread_count())
    return direct(call, threaded, f"scipy.fft.{call.op.name}")
