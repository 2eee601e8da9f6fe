"""Kernels for any call that has a program."""

from crosswire.gpu.fused import elementwise
from crosswire.plugin import Answer, Call


def kernel(call: Call) -> Answer:
    assert call.program is not None
    if not call.program.reduces:
        return elementwise.kernel(call)
    from crosswire.gpu.fused import rows  # A first elementwise call need not wait for this import.

    return rows.kernel(call)
