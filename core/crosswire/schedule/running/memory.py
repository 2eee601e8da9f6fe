"""Decides where temporaries live.

Small ones get fixed slots, which later ones reuse: recorded kernels can hold their addresses, and a
call allocates nothing for them. Large ones come from the pool and go back after their last use.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from crosswire.plugin import Device, Spec
from crosswire.plugin.layout import next_power_of_two
from crosswire.plugin.spec import RECENT_SPECS
from crosswire.schedule.graph import (
    Buffer,
    Compute,
    Copy,
    Graph,
    Node,
    assignment,
    linker,
    rename,
    replays,
)
from crosswire.schedule.running.capture import LONGEST_RECORDING

LARGEST_SLOT = 16 << 20
"""Bytes. A kernel on more than this takes longer than its launch, even on a large GPU."""
MOST_IN_SLOTS = 128 << 20
NODES_PER_COPY = 128
SHARE_OF_DEVICE = 32
"""The slots of one trace take at most this fraction of a device's memory, as a denominator."""


def with_scratch(graph: Graph) -> Graph:
    """The graph, with a buffer for each kernel's workspace."""
    nodes = [
        _equipped(node) if type(node) is Compute and node.kernel.scratch else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=nodes)


def _equipped(node: Compute) -> Compute:
    return replace(node, scratch=tuple([Buffer(spec).whole for spec in node.kernel.scratch]))


def with_results_copied(graph: Graph) -> Graph:
    """A long graph computes its small results in slots, and copies them out at its end.

    Their addresses change from call to call, and its kernels would have to be recorded for each.
    """
    if len(graph.nodes) <= LONGEST_RECORDING:
        return graph
    names = {
        buffer: Buffer(buffer.spec)
        for buffer in [ref.buffer for ref in graph.results if not ref.buffer.external]
        if 0 < buffer.spec.nbytes <= LARGEST_SLOT and replays(buffer.spec.device)
        if not linker(buffer.spec.device)
    }
    if len(names) * NODES_PER_COPY > len(graph.nodes):
        return graph
    copies = [assignment(new.whole, old.whole, why="a result") for old, new in names.items()]
    results = [rename(ref, names) for ref in graph.results]
    return replace(graph, nodes=[*graph.nodes, *copies], results=results)


def allowance(device: Device) -> int:
    """The bytes that one trace may keep on a device between calls."""
    return min(MOST_IN_SLOTS, (device.memory().total or sys.maxsize) // SHARE_OF_DEVICE)


def room(device: Device, share: float) -> int:
    """The bytes that a call may take, of a share of what is free."""
    free, total = device.memory()
    return int(max(free - allowance(device), 0) * share) if total else sys.maxsize


class Storage:
    """The slots, and the places in a call's `Env` of all other arrays, for nodes in this order.

    A large temporary has a place for each lane that uses it, so it goes when the last is done.
    """

    def __init__(self, graph: Graph, nodes: Sequence[Node]) -> None:
        results = [ref.buffer for ref in graph.results if not ref.buffer.external]
        self.slots = _slots(nodes, set(results))
        self.held: Counter[Device] = Counter()
        for slot in set(self.slots.values()):
            self.held[slot.spec.device] += slot.spec.nbytes
        self.born: defaultdict[Node | None, list[Buffer]] = defaultdict(list)
        """What is allocated before each node; under None, before all."""
        self.dying: defaultdict[Node, list[int]] = defaultdict(list)
        self.kept = {b: i for i, b in enumerate(dict.fromkeys([*graph.arguments, *results]))}
        """The places of the arrays that last as long as a call. They come first."""
        self._passing: defaultdict[Buffer, dict[str, int]] = defaultdict(dict)
        self._by_lane: dict[str, dict[Buffer, int]] = {}

        first: dict[Buffer, Node | None] = {}
        last: dict[int, Node] = {}
        for node in nodes:
            for buffer in node.buffers:
                if buffer.external or buffer in self.slots:
                    continue
                # No lane can be the one to allocate an array that is read before any write.
                first.setdefault(buffer, None if buffer in node.reads else node)
                if buffer not in self.kept:
                    unused, lane = len(self.kept) + len(last), node.lane
                    place = self._passing[buffer].setdefault(lane, unused)
                    if lane not in self._by_lane:
                        self._by_lane[lane] = self.kept.copy()
                    self._by_lane[lane][buffer], last[place] = place, node
        for buffer, user in (dict.fromkeys(results) | first).items():
            self.born[user].append(buffer)
        for place, node in last.items():
            self.dying[node].append(place)
        self.size = len(self.kept) + len(last)

    def seen_from(self, lane: str) -> dict[Buffer, int]:
        """Where a lane finds each buffer's array, but for those that are the same for all calls."""
        return self._by_lane.get(lane, self.kept)

    def places(self, buffer: Buffer) -> list[int]:
        return [self.kept[buffer]] if buffer in self.kept else [*self._passing[buffer].values()]


def _slots(nodes: Sequence[Node], results: set[Buffer]) -> dict[Buffer, Buffer]:
    """The slot of each temporary that gets one. A slot is a flat buffer of the same dtype."""
    last = {buffer: node for node in nodes for buffer in node.buffers if not buffer.external}
    # A link's thread may still use a buffer when its device's thread is further on.
    copied = {buffer for node in nodes if type(node) is Copy for buffer in node.buffers}
    left: dict[Device, int] = {}
    idle: defaultdict[Spec, list[Buffer]] = defaultdict(list)
    found: dict[Buffer, Buffer] = {}
    unseen = last.keys() - results
    for node in nodes if unseen else ():
        for buffer in node.buffers:
            if buffer not in unseen:
                continue
            unseen.remove(buffer)
            spec = _slot_for(buffer.spec)
            if idle[spec] and buffer not in copied:
                found[buffer] = idle[spec].pop()
                continue
            if (device := spec.device) not in left:
                left[device] = allowance(device) if replays(device) else 0
            if spec.nbytes <= min(LARGEST_SLOT, left[device]):
                found[buffer] = Buffer(spec)
                left[device] -= spec.nbytes
        for buffer in node.buffers:
            if last.get(buffer) is node and buffer in found and buffer not in copied:
                del last[buffer]
                idle[found[buffer].spec].append(found[buffer])
    return found


@lru_cache(maxsize=RECENT_SPECS)
def _slot_for(spec: Spec) -> Spec:
    return Spec(spec.device, spec.dtype, (next_power_of_two(spec.size),))
