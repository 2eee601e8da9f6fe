"""Kernels for any call that has a program."""

from crosswire.kernels import cgen
from crosswire.plugin import Answer, Call, Unsupported
from crosswire_cuda.fused import elementwise, rows


def kernel(call: Call) -> Answer:
    assert call.program is not None
    if call.op.family != "elementwise" and not cgen.can_write(call.program):
        return Unsupported("the transcendental functions of complex numbers run one at a time")
    return rows.kernel(call) if call.program.reduces else elementwise.kernel(call)
