"""Fourier transforms are dpnp's. It misreads some views, so it gets only contiguous arrays."""

from crosswire.plugin import Answer, Call
from crosswire.plugin.single import densified


def kernel(call: Call) -> Answer:
    return densified(call)
