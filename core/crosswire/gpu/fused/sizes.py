"""How far the kernels of this family unroll a program."""

from functools import lru_cache

from crosswire.lang.transcendentals import TRANSCENDENTAL
from crosswire.plugin import Program

LONG_PROGRAM = 24
"""Steps past which arithmetic hides the loads, so that unrolling only slows the compiler."""
LONG_PROGRAM_WIDTH = 4
VERY_LONG_PROGRAM = 96
"""Steps past which four copies take Intel's compiler seconds. It was not timed on a GPU."""
ANY_WIDTH = 1 << 10


@lru_cache(maxsize=4096)
def most_unrolled(program: Program) -> int:
    """The most elements for which an elementwise kernel should write the steps out.

    One transcendental function of complex numbers is hundreds of instructions long.
    """
    is_complex = any(step.op in TRANSCENDENTAL and step.dtype.kind == "c" for step in program.steps)
    if is_complex or len(program.steps) > VERY_LONG_PROGRAM:
        return 1
    return LONG_PROGRAM_WIDTH if len(program.steps) > LONG_PROGRAM else ANY_WIDTH
