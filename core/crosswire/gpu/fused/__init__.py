"""Kernels for any call that has a program."""

from crosswire.gpu.fused import elementwise
from crosswire.plugin import Answer, Call


def kernel(call: Call) -> Answer:
    assert call.program is not None
    return None if call.program.reduces else elementwise.kernel(call)
