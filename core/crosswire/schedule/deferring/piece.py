"""The plan of one record, which later calls replay on their own arrays and numbers."""

import math
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from crosswire.plugin import Device
from crosswire.runtime.array import Array
from crosswire.schedule.compiled import Compiled, compiling, optimize
from crosswire.schedule.deferring.constants import Constants
from crosswire.schedule.graph import Buffer, Graph, Ref
from crosswire.schedule.recording.graphs import Nodes
from crosswire.schedule.recording.sources import source

if TYPE_CHECKING:
    from crosswire.schedule.deferring.record import LiveRecord

HASTY_REPLAYS = 32
"""A plan that was made for one call is made again, with care, after so many."""
Overlaps: TypeAlias = tuple[tuple[Any, ...], ...]
"""For each input that shares a written root with another: its position, that of the root's first
input, its offset, and the root's spec."""


class Piece:
    """Each input is an argument of the graph, so a view's offset is a run-time value. Only inputs
    that share a written root are views of one argument, which the passes keep in order.

    So are ``windows``, such as the slices of a stencil, so that a kernel can share their loads.
    That is a guess that their offsets stay the same. A call that breaks it gets a plan without any.
    """

    def __init__(
        self,
        record: "LiveRecord",
        stored: Sequence[int],
        overlaps: Overlaps,
        devices: Sequence[Device],
        movable: Container[int],
        earlier: "Piece | None",
        hasty: bool,
    ) -> None:
        self._replays_left = HASTY_REPLAYS if hasty else math.inf
        guessed = earlier.constants if earlier else None
        self.constants: Constants = Constants(record.numbers, guessed)
        self._windows: Overlaps = () if devices else record.windows()
        if earlier and earlier._windows != self._windows:
            self._windows = ()
        overlaps += self._windows
        self.length = len(record.entries)
        inputs = record.inputs

        def argument(x: Array) -> Ref:
            stays = devices and id(x._root) not in movable
            return Buffer(x._spec, "captured" if stays else "argument").whole

        with compiling():
            refs = [argument(x) for x in inputs]
            roots = {first: argument(inputs[first]._root).buffer for _, first, _, _ in overlaps}
            for position, first, offset, _ in overlaps:
                refs[position] = Ref(roots[first], inputs[position]._spec, offset)
            nodes = Nodes(self.constants.tape)
            views = nodes.add(record.entries, refs, self.constants.traced, record.sources, source())
            # An input that no entry has is left from a call that ran at once, and may not recur.
            used = {buffer for node in nodes.nodes for buffer in node.buffers}
            self._roots = [first for first, buffer in roots.items() if buffer in used]
            shared = {position for position, *_ in overlaps}
            self._own = [i for i, ref in enumerate(refs) if i not in shared and ref.buffer in used]
            arguments = [refs[i].buffer for i in self._own + self._roots]
            graph = Graph(self.constants.tape, arguments, nodes.nodes, [views[c] for c in stored])
            self.compiled = Compiled(optimize(graph, devices, once=hasty))
            del nodes, views, used, graph  # Before the garbage collector can walk them.

    def numbers(self, record: "LiveRecord") -> list[Any] | None:
        """What a replay of a matching record takes, or None if that breaks a guess."""
        self._replays_left -= 1
        if self._replays_left < 0 or (self._windows and self._windows != record.windows()):
            return None
        return self.constants.operands(record.numbers)

    def arguments(self, inputs: list[Array]) -> list[Array]:
        if len(self._own) == len(inputs):
            return inputs
        return [inputs[i] for i in self._own] + [inputs[i]._root for i in self._roots]
