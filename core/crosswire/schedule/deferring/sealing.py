"""Finds the calls during which no other library can touch memory, so that nothing need be copied.

Without this, each op on a NumPy array that its owner still holds would take a snapshot or run at
once. With it, such inputs fuse like any others.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any

from crosswire.runtime.array import Array
from crosswire.schedule.deferring.shared import is_shared
from crosswire.schedule.static import data
from crosswire.schedule.static.aliasing import clash
from crosswire.schedule.static.proof import Check, Proof

ATTEMPTS = 8
"""How often one function is examined. A proof takes about as long as recording a hundred ops."""
MOST_VALUES = 4096
"""That are looked at before each call."""


class Seal:
    """For one function. It keeps a proof only once the function has met shared memory."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._attempts = function, ATTEMPTS
        self.reached: Check | None = None

    def offer(self, proof: Proof) -> None:
        """Keep a proof that has been made anyway, if its call needs one."""
        if self.reached is None and any(map(is_shared, _roots(proof.captured + proof.given))):
            self.reached = proof.reached()

    def examine(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Try for a proof, after a call that met shared memory without one."""
        if self._attempts > 0:
            self._attempts -= 1
            try:
                self.reached = Proof(self._function, args, kwargs).reached()
            except data.Unprovable:
                self.reached = None

    def roots(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Container[int]:
        """The `id` of each root that a call reaches, if it reaches only data and no two overlap."""
        values = self.reached and self.reached(self._function, args, kwargs)
        try:
            roots = _roots(data.contents(values or [], MOST_VALUES))
        except data.Unprovable:
            return ()
        return () if clash(roots) else set(map(id, roots))


def _roots(values: list[Any]) -> list[Array]:
    roots = {}
    for x in values:
        if isinstance(x, Array):
            for part in (x,) if type(x) is Array else getattr(x, "parts", (x,)):
                root = part if part._base is None else part._base
                roots[id(root)] = root
    return list(roots.values())
