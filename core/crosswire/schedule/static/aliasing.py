"""A trace takes its arguments and captured arrays to be apart. That matters where it writes one."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from itertools import accumulate
from typing import Any

from crosswire.runtime.array import Array, Borrowed, byte_range
from crosswire.schedule.graph import Graph


class Aliasing:
    """Tells whether the memory that a graph writes can also be reached under another name."""

    def __init__(self, graph: Graph) -> None:
        written = graph.last_writes()
        self.arguments = {i for i, buffer in enumerate(graph.arguments) if buffer in written}
        """The positions of the arguments that are written."""
        captured = [(x, b in written) for b, x in graph.captured.items() if b.kind == "captured"]
        roots = [x for x, _ in captured]
        # An argument that is only read can clash with what is written; a written one, with all.
        self.targets = _Group([x for x, is_written in captured if is_written])
        self.captured = _Group(roots)
        self._always = clash(roots, {i for i, (_, writes) in enumerate(captured) if writes})
        self.possible = bool(self.arguments or self.targets.ids)

    def found(self, arrays: Sequence[Array]) -> bool:
        """Whether these arguments overlap what is written, or a written one is read-only."""
        if self.arguments:
            for i in self.arguments if self.captured.ids or any(map(_is_view, arrays)) else ():
                x = arrays[i]
                if x._base is not None and x._base._read_only:
                    return True
                if self.captured.ids and self.captured.meets(x):
                    return True
            if clash(arrays, self.arguments):
                return True
        return self._always or (bool(self.targets.ids) and any(map(self.targets.meets, arrays)))


def _is_view(x: Array) -> bool:
    return x._base is not None


def clash(arrays: Sequence[Array], written: Container[int] | None = None) -> bool:
    """Whether one of the arrays at the positions ``written``, or else any, overlaps another."""
    roots = [x if x._base is None else x._base for x in arrays]
    borrows = not all(kind is Array for kind in set(map(type, roots)))
    if not borrows and len(set(map(id, roots))) == len(roots):
        return False
    # Within one root, offsets tell. Borrowed memory may be any root's, so there addresses do.
    spaces: defaultdict[Hashable, list[tuple[int, int, bool]]] = defaultdict(list)
    device, address = None, None
    for i, (x, root) in enumerate(zip(arrays, roots, strict=True)):
        spec = x._spec
        if spec.device is not device:
            device = spec.device
            address = getattr(device.runtime, "address", None) if borrows else None
        if spec.size:
            start = address(x._handle) if address else x._offset * spec.itemsize
            low, high = (start, start + spec.nbytes) if spec.contiguous else byte_range(x, start)
            spaces[device if address else id(root._handle)].append(
                (low, high, written is None or i in written)
            )
    for spans in spaces.values():
        spans.sort()
        end = written_end = spans[0][0]
        for low, high, is_written in spans:
            if low < (end if is_written else written_end):
                return True
            if high > end:
                end = high
            if is_written and high > written_end:
                written_end = high
    return False


class _Group:
    """Roots, which are known by identity, or by address where some memory is borrowed."""

    def __init__(self, roots: list[Array]) -> None:
        self.ids = {id(root) for root in roots}
        self._borrows = any(isinstance(root, Borrowed) for root in roots)
        ranges: defaultdict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        for root in roots:
            backend: Any = root.device.runtime
            if hasattr(backend, "address"):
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
