"""Kernels for any call that has a program."""

from crosswire.kernels import cgen
from crosswire.plugin import Answer, Call
from crosswire_cuda.fused import complexes, elementwise, rows


def kernel(call: Call) -> Answer:
    assert call.program is not None
    if not cgen.can_write(call.program):
        return complexes.kernel(call)
    return rows.kernel(call) if call.program.reduces else elementwise.kernel(call)
