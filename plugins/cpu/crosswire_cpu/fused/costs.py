"""Rough times, by which a program's kernel is chosen and its work is cut into chunks."""

from crosswire.plugin.layout import Loops, ceil_div
from crosswire_cpu.common.loops import COMPILED_STRIDES, lane_strides
from crosswire_cpu.fused.form import Form, vector_shape

BYTE_NS = 0.012
"""With the data in cache, as for all of these."""
INSTRUCTION_NS = 0.12
GATHER_NS = 0.3
"""For each lane."""
LINE_NS = 1.0
"""To start on an innermost loop."""
FAR = 16
"""From this stride on, each lane has a cache line to itself."""
EXACT_LENGTHS = 16
"""Up to here, one more element can change which kernel is the quickest."""
CHOICES_KEPT = 1024


def sketch(loops: Loops) -> Loops:
    """Loops that stand for all of about these lengths, so that one choice of kernel serves them."""
    # A longer loop stands at the middle of its octave.
    shape = [n if n <= EXACT_LENGTHS else 3 << (n.bit_length() - 2) for n in loops.shape]
    strides = [
        tuple([s if s in COMPILED_STRIDES else FAR - 1 if abs(s) < FAR else FAR for s in steps])
        for steps in loops.strides
    ]
    return Loops(tuple(shape), tuple(strides))


def element_ns(form: Form, loops: Loops) -> float:
    """About how long an element takes, with the lanes in the innermost of these loops."""
    plan, strides, length = form.schedule, lane_strides(loops), loops.shape[-1]
    lanes, _ = vector_shape(plan, strides)
    gathers = strides.count(None) + 2 * sum([abs(steps[-1]) >= FAR for steps in loops.strides])
    shuffles = sum([2 * (stride - 1) for stride in strides if stride and stride > 1])
    vector = (plan.instructions + shuffles + 2) * INSTRUCTION_NS + gathers * lanes * GATHER_NS
    return vector * ceil_div(length, lanes) / length + _moving_ns(form, constant=False)


def row_ns(form: Form) -> float:
    """The time to move the operands that have one value for each row."""
    return _moving_ns(form, constant=True)


def _moving_ns(form: Form, constant: bool) -> float:
    operands = zip(form.dtypes, form.constant, strict=False)  # An index is not in memory.
    return BYTE_NS * sum([dtype.itemsize for dtype, kind in operands if kind == constant])
