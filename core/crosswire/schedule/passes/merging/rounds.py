"""Moves small kernels forward in a graph, so that those which are independent stand together.

A node passes only nodes of its own lane that share no written memory with it. One that writes to a
caller's array passes only other small kernels, so it is not done if an earlier library call fails.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from crosswire.schedule.graph import Buffer, Compute, Graph, Node
from crosswire.schedule.passes.merging.pieces import Piece, hull, meet, piece_of

MOST_PASSED = 16
"""The rounds that a node may pass. Its results take up memory from its new place on."""


@dataclass(slots=True)
class Round:
    """Nodes that may run in any order, or at once."""

    nodes: list[Node]
    room: float
    """The share of it that is free."""


def rounds(graph: Graph, share: Callable[[Compute], float | None]) -> list[list[Node]]:
    """``share`` says how much of a round a node fills, or None if it is to stay where it is."""
    found, uses = list[Round](), _Uses()
    lane, first_of_lane, last_fixed = "", 0, -1
    for node in graph.nodes:
        if node.lane != lane:
            lane, first_of_lane = node.lane, len(found)
        place, piece = len(found), None
        if type(node) is not Compute or (needed := share(node)) is None:
            last_fixed = place
            found.append(Round([node], -1))
        else:
            piece = _piece(node)
            first = max(uses.last_needed(node, piece) + 1, first_of_lane, place - MOST_PASSED)
            if any(buffer.external for buffer in node.writes):
                first = max(first, last_fixed + 1)
            place = next((k for k in range(first, place) if found[k].room >= needed), place)
            if place == len(found):
                found.append(Round([], 1))
            found[place].nodes.append(node)
            found[place].room -= needed
        uses.add(node, piece, place)
    return [each.nodes for each in found]


def _piece(node: Compute) -> Piece | None:
    """The box that a node fills, if that is only a part of an array that it does not read."""
    buffer = node.writes[0]
    is_part = not node.overwrites and buffer.spec.contiguous and buffer not in node.reads
    return piece_of(buffer, node) if is_part else None


class _Uses:
    """The last rounds in which each buffer is written, and in which it is used at all."""

    def __init__(self) -> None:
        self._written = defaultdict[Buffer, int](lambda: -1)
        self._used = defaultdict[Buffer, int](lambda: -1)
        self._filling: dict[Buffer, tuple[int, Piece]] = {}
        """For a buffer whose latest uses fill separate boxes, as those of ``stack`` do: its last
        use before them, and a box around them all."""

    def last_needed(self, node: Node, piece: Piece | None) -> int:
        """The last round that a node must follow."""
        filling = self._beside(piece)
        before_writes = [filling[0]] if filling else [self._used[b] for b in node.writes]
        return max([*before_writes, *[self._written[buffer] for buffer in node.reads]])

    def _beside(self, piece: Piece | None) -> tuple[int, Piece] | None:
        filling = piece and self._filling.get(piece.node.writes[0])
        return filling if piece and filling and not meet(piece, filling[1]) else None

    def add(self, node: Node, piece: Piece | None, place: int) -> None:
        before, box = self._beside(piece) or (self._used[node.writes[0]], piece)
        for buffer in node.buffers:
            self._used[buffer] = max(self._used[buffer], place)
            self._filling.pop(buffer, None)
        for buffer in node.writes:
            self._written[buffer] = max(self._written[buffer], place)
        if piece and box:
            self._filling[node.writes[0]] = before, hull(box, piece)
