"""What the launchers of compiled kernels have in common, whatever the driver."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from crosswire.plugin import Handle

Extent: TypeAlias = int | tuple[int, ...]
"""Of a grid or of one of its groups, in up to three dimensions."""
Run: TypeAlias = Callable[..., None]
"""Enqueues a kernel, given a handle or a scalar for each operand."""


def three(extent: Extent) -> tuple[int, ...]:
    """An extent in three dimensions."""
    return (extent, 1, 1) if isinstance(extent, int) else (*extent, 1, 1)[:3]


def in_turn(launches: Sequence[Run]) -> Run:
    """What makes several launches with the same handles."""
    if len(launches) == 1:
        return launches[0]

    def run(*handles: Handle) -> None:
        for launch in launches:
            launch(*handles)

    return run
