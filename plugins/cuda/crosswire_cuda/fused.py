"""Kernels for any call that has a program."""

from crosswire.plugin import Answer, Call, Unsupported, cgen
from crosswire_cuda import elementwise, rows


def kernel(call: Call) -> Answer:
    assert call.program is not None
    if not cgen.can_write(call.program):
        return Unsupported("CuPy has the transcendental functions of complex numbers")
    return rows.kernel(call) if call.program.reduces else elementwise.kernel(call)
