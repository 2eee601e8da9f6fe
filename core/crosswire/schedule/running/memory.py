"""Decides where temporaries live.

Small ones get fixed slots, which later ones reuse: recorded kernels can hold their addresses, and a
call allocates nothing for them. Large ones come from the pool and go back after their last use.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from crosswire.plugin import Device, Spec
from crosswire.plugin.abilities import Replayable
from crosswire.plugin.layout import next_power_of_two
from crosswire.schedule.graph import Buffer, Compute, Copy, Graph, Node

LARGEST_SLOT = 16 << 20
"""Bytes. A kernel on more than this takes longer than its launch, even on a large GPU."""
MOST_IN_SLOTS = 128 << 20
SHARE_OF_DEVICE = 32
"""The slots of one trace take at most this fraction of a device's memory, as a denominator."""


def with_scratch(graph: Graph) -> Graph:
    """The graph, with a buffer for each kernel's workspace."""

    def equipped(node: Node) -> Node:
        if isinstance(node, Compute) and node.kernel.scratch:
            return replace(node, scratch=tuple(Buffer(s).whole for s in node.kernel.scratch))
        return node

    return replace(graph, nodes=[equipped(node) for node in graph.nodes])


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
        self._kept = {b: i for i, b in enumerate(dict.fromkeys([*graph.arguments, *results]))}
        self._passing: defaultdict[Buffer, dict[str, int]] = defaultdict(dict)

        first: dict[Buffer, Node | None] = {}
        last: dict[int, Node] = {}
        for node in nodes:
            for buffer in node.buffers:
                if buffer.external or buffer in self.slots:
                    continue
                # No lane can be the one to allocate an array that is read before any write.
                first.setdefault(buffer, None if buffer in node.reads else node)
                if buffer not in self._kept:
                    unused = len(self._kept) + len(last)
                    last[self._passing[buffer].setdefault(node.lane, unused)] = node
        for buffer, user in (dict.fromkeys(results) | first).items():
            self.born[user].append(buffer)
        for place, node in last.items():
            self.dying[node].append(place)
        self.size = len(self._kept) + len(last)

    def place(self, buffer: Buffer, lane: str = "") -> int | None:
        """Where a lane finds a buffer's array, unless that is the same for all calls."""
        return self._passing[buffer][lane] if buffer in self._passing else self._kept.get(buffer)

    def places(self, buffer: Buffer) -> list[int]:
        return [self._kept[buffer]] if buffer in self._kept else [*self._passing[buffer].values()]

    def is_passing(self, buffer: Buffer) -> bool:
        return buffer in self._passing


def _slots(nodes: Sequence[Node], results: set[Buffer]) -> dict[Buffer, Buffer]:
    """The slot of each temporary that gets one. A slot is a flat buffer of the same dtype."""
    last = {buffer: node for node in nodes for buffer in node.buffers}
    # A link's thread may still use a buffer when its device's thread is further on.
    copied = {buffer for node in nodes if isinstance(node, Copy) for buffer in node.buffers}
    allowed = cache(lambda d: allowance(d) if isinstance(d.runtime, Replayable) else 0)
    taken: Counter[Device] = Counter()
    idle: defaultdict[Spec, list[Buffer]] = defaultdict(list)
    found: dict[Buffer, Buffer] = {}
    seen = set(results)
    for node in nodes:
        buffers = [b for b in dict.fromkeys(node.buffers) if not b.external]
        for buffer in buffers:
            if buffer in seen:
                continue
            seen.add(buffer)
            device = buffer.spec.device
            spec = Spec(device, buffer.spec.dtype, (next_power_of_two(buffer.spec.size),))
            if idle[spec] and buffer not in copied:
                found[buffer] = idle[spec].pop()
            elif spec.nbytes <= min(LARGEST_SLOT, allowed(device) - taken[device]):
                found[buffer] = Buffer(spec)
                taken[device] += spec.nbytes
        for buffer in buffers:
            if last[buffer] is node and buffer in found and buffer not in copied:
                idle[found[buffer].spec].append(found[buffer])
    return found
