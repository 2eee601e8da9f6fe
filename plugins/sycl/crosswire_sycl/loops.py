"""Passes nested loops to a kernel, as the ``LOOPS`` of ``loops.cl``."""

from crosswire.plugin.layout import Loops

SMALL = 512
"""Up to this many elements, one build serves every layout: gathering them takes about 1 µs."""
KNOWN_STEPS = range(-1, 5)
"""The strides that the CPU runtime turns into vector loads, if it knows them when it builds."""


def packed(loops: Loops, depth: int) -> list[int]:
    """The words of a ``LOOPS(depth, operands)``. Loops of length 1 are added outside."""
    spare = depth - len(loops.shape)
    words = [*loops.shape[::-1], *[1] * spare]
    for strides in loops.strides:
        words += strides[::-1] + (0,) * spare
    return words


def known_steps(loops: Loops, size: int) -> str:
    """``KNOWN_STEPS``, for lanes along the innermost loop, in a call of ``size`` elements."""
    if size <= SMALL:
        return ",".join(["UNKNOWN"] * len(loops.strides))
    return ",".join([str(s[-1]) if s[-1] in KNOWN_STEPS else "UNKNOWN" for s in loops.strides])
