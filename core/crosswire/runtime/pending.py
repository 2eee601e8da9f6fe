"""Keeps the work that jitted calls have deferred in order with everything else.

Each record of deferred ops marks the roots that it reads and writes. Whatever touches an array's
memory without going through that record calls `settle` first: an eager call, a read, an export, or
another thread's record.
"""

import weakref
from collections.abc import Callable, Collection, Container, Iterable
from typing import Any, Protocol

from crosswire.plugin import Op
from crosswire.runtime.array import Array, Borrowed, Placeholder


class Pending(Protocol):
    """The ops that one jitted call has recorded and not yet run. Roots are known by their `id`."""

    sealed: Container[int]
    """The shared roots that the call is known to reach only through Crosswire."""

    @property
    def touched(self) -> Container[int]:
        """The roots that they read or write."""

    @property
    def written(self) -> Container[int]:
        """The roots that they write."""

    def owns(self, x: Array) -> bool:
        """Whether they compute this array."""

    def cut(self, why: str, wanted: Collection[Array] | None = None) -> None:
        """Run them all, or at least the writes and what the ``wanted`` arrays need."""


OPEN: list[Pending] = []
"""The records of the jitted calls that are in progress, in all threads."""
EXPORTED: dict[int, weakref.ref[Array]] = {}
"""The roots whose memory another library has been given."""

READ = "a value is read"
OTHER_USE = "other code uses its arrays"


def settle(read: Iterable[Any], written: Iterable[Array] = (), but: Pending | None = None) -> None:
    """Run what must come before a use of these arrays. Numbers among them are passed over."""
    arrays = [x for x in read if isinstance(x, Array)]
    for record in list(OPEN):
        if record is not but:
            for x in arrays:
                if id(x if x._base is None else x._base) in record.written or record.owns(x):
                    record.cut(READ, arrays)
                    break
            if any(id(x._root) in record.touched or record.owns(x) for x in written):
                record.cut(OTHER_USE)


def settle_roots(read: Collection[int], written: Collection[int]) -> None:
    """`settle`, for roots that have memory."""
    for record in list(OPEN):
        if any(root in record.written for root in read) or any(
            root in record.touched for root in written
        ):
            record.cut(OTHER_USE)


def settling(runner: Callable[..., Any], op: Op, in_place: bool) -> Callable[..., Any]:
    """A runner that calls `settle` for its operands first."""

    def run(*operands: Any) -> Any:
        settle(operands, operands[-1:] if in_place else [operands[k] for k in op.writes])
        return runner(*operands)

    return run


def export(x: Array) -> None:
    """Prepare for another library to get an array's memory, which it may then use at any time."""
    if OPEN:
        for record in list(OPEN):
            if id(x._root) in record.sealed:  # As by `numpy.float64(x)`, which is a view.
                record.sealed = ()
        settle((), (x,))
    root = x._root
    if not isinstance(root, Borrowed | Placeholder) and (key := id(root)) not in EXPORTED:
        EXPORTED[key] = weakref.ref(root, lambda _: EXPORTED.pop(key, None))
