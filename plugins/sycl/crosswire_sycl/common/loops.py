"""Passes nested loops to a kernel, as the ``LOOPS`` of ``loops.cl``."""

from collections.abc import Container

from crosswire.plugin.layout import Loops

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


def known_steps(loops: Loops, known: Container[int]) -> str:
    """``KNOWN_STEPS``, for lanes along the innermost loop."""
    return ",".join([str(s[-1]) if s[-1] in known else "UNKNOWN" for s in loops.strides])
