"""A trace takes its arguments and captured arrays to be apart. That matters where it writes one."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate

from crosswire.plugin.abilities import Addressable
from crosswire.runtime.array import Array, Borrowed, byte_range, may_overlap
from crosswire.runtime.dispatch import require_writable
from crosswire.schedule.graph import Graph


class Aliasing:
    """Tells whether the memory that a graph writes can also be reached under another name."""

    def __init__(self, graph: Graph) -> None:
        written = graph.last_writes()
        self._written = [i for i, buffer in enumerate(graph.arguments) if buffer in written]
        captured = [(x, b in written) for b, x in graph.captured.items() if b.kind == "captured"]
        # An argument that is only read can clash with what is written; a written one, with all.
        self._targets = _Group([x for x, is_written in captured if is_written])
        self._captured = _Group([x for x, _ in captured] if self._written else [])
        borrowed = [(x, is_written) for x, is_written in captured if isinstance(x, Borrowed)]
        self._always = any(
            (a_written or b_written) and a is not b and _overlap(a, b)
            for a, a_written in borrowed
            for b, b_written in captured
        )
        self.possible = bool(self._written or self._targets.ids)

    def found(self, arrays: Sequence[Array]) -> bool:
        for i in self._written:
            x = arrays[i]
            if x._base is not None:
                require_writable(x)
            if self._captured.meets(x) or any(
                j != i and _overlap(x, y) for j, y in enumerate(arrays)
            ):
                return True
        return self._always or any(map(self._targets.meets, arrays))


class _Group:
    """Roots, which are known by identity, or by address where some memory is borrowed."""

    def __init__(self, roots: list[Array]) -> None:
        self.ids = {id(root) for root in roots}
        self._borrows = any(isinstance(root, Borrowed) for root in roots)
        ranges: defaultdict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        for root in roots:
            if isinstance(backend := root.device.runtime, Addressable):
                ranges[root.device].append(byte_range(root, backend.address(root._handle)))
        # For each device, the starts in order, and the furthest end of the ranges up to each.
        self._ranges: dict[Hashable, tuple[Sequence[int], Sequence[int]]] = {}
        for device, spans in ranges.items():
            lows, highs = zip(*sorted(spans), strict=True)
            self._ranges[device] = lows, list(accumulate(highs, max))

    def meets(self, x: Array) -> bool:
        root = x if x._base is None else x._base
        if id(root) in self.ids:
            return True
        if not (self._borrows or type(root) is not Array) or x._spec.device not in self._ranges:
            return False
        lows, highs = self._ranges[x._spec.device]
        low, high = byte_range(x, x._spec.device.runtime.address(x._handle))  # type: ignore[attr-defined]
        before = bisect_left(lows, high)
        return before > 0 and highs[before - 1] > low


def _overlap(a: Array, b: Array) -> bool:
    if a._base is None and b._base is None and type(a) is type(b) is Array:
        return a is b
    return a._spec.device is b._spec.device and may_overlap(a, b)
