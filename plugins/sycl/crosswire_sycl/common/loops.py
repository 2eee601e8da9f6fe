"""Passes nested loops to a kernel, as the ``LOOPS`` of ``loops.cl``."""

from collections.abc import Container
from functools import lru_cache
from typing import TypeAlias

from crosswire.plugin.layout import Loops
from crosswire_sycl.common.sources import Defines

KnownSteps: TypeAlias = tuple[int | None, ...]
"""Each operand's stride from lane to lane, where the kernel is built for it."""

LEAST_DEPTH = 3
"""Fewer loops are padded to this many, so that one build serves them all."""
SMALL = 512
"""Up to this many elements, one scalar build serves every layout, at a cost of under 1 µs."""
VECTOR_STEPS = range(-1, 2)
"""The strides from lane to lane that make a load one vector, if the compiler knows them."""
SHUFFLED_STEPS = range(-1, 5)
"""Those that the CPU runtime loads as vectors and shuffles, where no lane is masked."""


def packed(loops: Loops, depth: int) -> list[int]:
    """The words of a ``LOOPS(depth, operands)``. Loops of length 1 are added outside."""
    spare = depth - len(loops.shape)
    words = [*loops.shape[::-1], *[1] * spare]
    for strides in loops.strides:
        words += strides[::-1] + (0,) * spare
    return words


def known_steps(loops: Loops, known: Container[int]) -> KnownSteps:
    """For lanes along the innermost loop."""
    return tuple([strides[-1] if strides[-1] in known else None for strides in loops.strides])


@lru_cache(maxsize=1024)
def operand_defines(steps: KnownSteps) -> Defines:
    """``OPERANDS`` and ``KNOWN_STEPS``."""
    written = ["UNKNOWN" if step is None else str(step) for step in steps]
    return {"OPERANDS": len(steps), "KNOWN_STEPS": ",".join(written)}
