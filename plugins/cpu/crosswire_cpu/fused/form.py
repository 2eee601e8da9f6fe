"""What is compiled into the kernel of a program, and the vectors that follow from it."""

from collections.abc import Sequence
from typing import NamedTuple

from crosswire.plugin import DType, Program
from crosswire.plugin.layout import Loops
from crosswire_cpu.common.loops import Stride
from crosswire_cpu.common.pointers import MASKED_STRIDE
from crosswire_cpu.device import target
from crosswire_cpu.fused.walks import Schedule, schedule

UNROLL = 4
BORROWED_BYTES = 256
"""Of each call of one of NumPy's loops: enough work to pay for the call."""
MOST_GATHERED = 16
"""Lanes. Gathering more at once only makes the code longer."""
SHORT_PROGRAM = 24
"""Instructions, on average, in one walk. Longer ones keep a core busy without being unrolled."""


class Form(NamedTuple):
    """All that is compiled into a kernel. Its operands: the inputs, the outputs, and an index."""

    program: Program
    across: int
    along: int
    """How many loops run across the rows, and along one."""
    strides: tuple[Stride, ...]
    constant: tuple[bool, ...]
    """Whether each operand stays in place along a row."""
    split: bool = False
    """Rows are cut into segments, and each walk is a stage."""
    keeping: bool = False
    """Costly values are kept from one walk to the next."""
    between_rows: tuple[Stride, ...] = ()
    """The strides from row to row of the operands that stay in place along one."""
    cached: bool = False
    """A band stays in the cache from walk to walk, with room for the next one."""
    short: bool = False
    """A row is one line of a few vectors."""
    row_length: int = 0
    """Where it is compiled in."""
    crossing: tuple[int, ...] = ()
    """The inputs that are contiguous in another loop than the outputs, and must be transposed."""
    side: int = 0
    """Of the squares in which they are."""

    @property
    def schedule(self) -> Schedule:
        return schedule(self.program, self.constant, self.keeping)

    @property
    def dtypes(self) -> list[DType]:
        """Those of the operands in memory."""
        program = self.program
        return [*program.inputs, *[program.dtypes[value] for value in program.outputs]]


def constant_operands(along: Loops) -> tuple[bool, ...]:
    return tuple([not any(strides) for strides in along.strides])


def scattered(strides: Sequence[Stride]) -> bool:
    """Whether some operand's lanes are stored one by one, and loaded so under a mask."""
    return any(stride is None or stride > MASKED_STRIDE for stride in strides)


def vector_shape(plan: Schedule, strides: Sequence[Stride]) -> tuple[int, int]:
    """The lanes of a vector, and how many vectors a loop takes at once."""
    if scattered(strides):
        return min(plan.lanes, MOST_GATHERED), 1
    if plan.calls_numpy:
        return plan.lanes, BORROWED_BYTES // target.VECTOR_BYTES
    return plan.lanes, UNROLL if plan.instructions <= SHORT_PROGRAM * len(plan.walks) else 1
