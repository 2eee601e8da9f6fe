"""Kernels for any call that has a program."""

from crosswire.gpu.fused import elementwise, rows
from crosswire.plugin import Answer, Call


def kernel(call: Call) -> Answer:
    assert call.program is not None
    return rows.kernel(call) if call.program.reduces else elementwise.kernel(call)
