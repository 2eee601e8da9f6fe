"""The CPU device's kernels for any call that has a program."""

from crosswire.plugin import Answer, Call, Unsupported
from crosswire.plugin.layout import fold_program
from crosswire_sycl.common import cgen
from crosswire_sycl.device.card import card
from crosswire_sycl.fused import elementwise, rows

SPARE_WORDS = 7
"""Of 8 bytes, for each operand besides its strides: its own value, and the loops that are added."""


def kernel(call: Call) -> Answer:
    assert call.program is not None
    if not cgen.can_write(call.program):
        return Unsupported("dpnp has the transcendental functions of complex numbers")
    across, along = fold_program(call)
    words = (len(across.strides) + 2) * (len(across.shape) + SPARE_WORDS)
    if 8 * words > card(call.device).stream.parameter_bytes:
        return Unsupported("its operands and their strides do not fit a kernel's parameters")
    if call.program.reduces:
        return rows.kernel(call, across, along)
    return elementwise.kernel(call, across)
