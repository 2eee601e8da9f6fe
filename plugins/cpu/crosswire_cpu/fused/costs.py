"""Rough times, by which a program's kernel is chosen and its work is cut into chunks."""

from crosswire.plugin.layout import Loops
from crosswire_cpu.common.loops import COMPILED_STRIDES, lane_strides
from crosswire_cpu.fused.form import Form, vector_shape

BYTE_NS, INSTRUCTION_NS, GATHER_NS = 0.012, 0.12, 0.3
"""With the data in cache: a byte, a vector instruction and a gathered element."""
LINE_NS = 1.0
"""To start on an innermost loop."""
FAR = 16
"""From this stride on, each lane has a cache line to itself."""
CHOICES_KEPT = 1024


def sketch(loops: Loops) -> Loops:
    """Loops that stand for all of about these lengths, so that one choice of kernel serves them."""
    shape = [n if n <= 16 else 3 << (n.bit_length() - 2) for n in loops.shape]
    strides = [
        tuple([s if s in COMPILED_STRIDES else 3 if abs(s) < FAR else FAR for s in steps])
        for steps in loops.strides
    ]
    return Loops(tuple(shape), tuple(strides))


def element_ns(form: Form, loops: Loops) -> float:
    """About how long an element takes, with the lanes in the innermost of these loops."""
    plan, strides, length = form.schedule, lane_strides(loops), loops.shape[-1]
    lanes, _ = vector_shape(plan, strides)
    sizes = [d.itemsize for d, fixed in zip(form.dtypes, form.constant, strict=False) if not fixed]
    gathers = strides.count(None) + 2 * sum([abs(steps[-1]) >= FAR for steps in loops.strides])
    vector = (plan.instructions + 2) * INSTRUCTION_NS + gathers * lanes * GATHER_NS
    return vector * -(-length // lanes) / length + sum(sizes) * BYTE_NS


def row_ns(form: Form) -> float:
    """The time to move the operands that have one value for each row."""
    sizes = [d.itemsize for d, fixed in zip(form.dtypes, form.constant, strict=False) if fixed]
    return sum(sizes) * BYTE_NS
