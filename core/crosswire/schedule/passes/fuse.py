"""Joins elementwise ops, and row reductions with what feeds and follows them, into one kernel.

A region stays open, and later nodes may join it, until something else needs what it writes or
changes what it reads. So open regions never depend on each other, and any two can be joined.
"""

import math
from collections import Counter, defaultdict
from dataclasses import replace

from crosswire.ops.elementwise import ASTYPE
from crosswire.plugin import Call, Device
from crosswire.runtime import discovery
from crosswire.runtime.routing import resolve
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Ref, Scalar
from crosswire.schedule.passes import regions
from crosswire.schedule.passes.regions import Region
from crosswire.schedule.passes.simplify import prune
from crosswire.schedule.running import memory

MOST_HELD = 16 << 20
"""Bytes of temporaries that may be kept alive just because a region waits for more nodes."""
LARGE_REDUCTION = 1 << 20
"""Bytes. From here on the kernel made for a reduction is worth more than saving a launch."""


def fuse(graph: Graph, most_read: float = math.inf) -> Graph:
    """``most_read`` bounds the bytes of a kernel's inputs, which must be on one device at once."""
    fuser = _Fuser(graph, most_read)
    for position, node in enumerate(graph.nodes):
        fuser.add(node, position)
    while fuser.open:
        fuser.close(next(iter(fuser.open)))
    return prune(replace(graph, nodes=fuser.nodes))


def fuses(device: Device) -> bool:
    """Whether some plugin writes kernels from programs for this device."""
    return bool(_answering(device, "fused"))


def _answering(device: Device, family: str) -> list[str]:
    name, hook = device.backend, f"crosswire_{family}"
    return [p.name for p in discovery.serving(name) if p.implementations(name, hook)]


class Fusability(dict[Call, bool]):
    """Whether each call may be fused. One that another plugin has a kernel for keeps it."""

    def __init__(self) -> None:
        self._plugins: dict[tuple[Device, str], list[str]] = {}

    def _asked(self, device: Device, family: str) -> list[str]:
        if (device, family) not in self._plugins:
            self._plugins[device, family] = _answering(device, family)
        return self._plugins[device, family]

    def __missing__(self, call: Call) -> bool:
        fusing = self._asked(call.device, "fused")
        others = set(self._asked(call.device, call.op.family)) - set(fusing)
        fusable = bool(fusing) and regions.fusable(call)
        self[call] = fusable and not (others and resolve(call).plugin in others)
        return self[call]


class _Fuser:
    def __init__(self, graph: Graph, most_read: float) -> None:
        allowances = map(memory.allowance, {node.device for node in graph.nodes})
        self._most_held = 0 if graph.tight else min([MOST_HELD, *allowances])
        self._most_read = most_read
        self.nodes: list[Node] = []
        self.open: dict[Region, int] = {}  # Oldest first, each with the bytes that it holds.
        self._held = 0
        self._writer: dict[Buffer, Region] = {}
        self._readers: defaultdict[Buffer, dict[Region, None]] = defaultdict(dict)
        self._fills: dict[Buffer, Scalar] = {}
        self._fusable = Fusability()
        self._last_writes = graph.last_writes()
        self._touches = Counter(buffer for _, buffer in graph.touches())
        self._seen: set[Buffer] = set()

    def add(self, node: Node, position: int) -> None:
        reads, writes = node.reads, node.writes
        self._seen.update(reads)
        in_place = not node.overwrites or any(b.external or b in self._seen for b in writes)
        self._seen.update(writes)
        if not isinstance(node, Compute) or not self._fusable[node.call]:
            self._settle(node)
            while self._held > self._most_held:
                self.close(next(iter(self.open)))
            return self.nodes.append(node)

        users = {buffer: self._touches[buffer] - 1 for buffer in writes}
        region = regions.region_of(node, self._fills, users)
        feeding = dict.fromkeys(self._writer[b] for b in region.reads if b in self._writer)
        for other in sorted(feeding, key=lambda other: other.axis is None):
            joined = regions.join(other, region)
            if joined and self._fits(joined) and (not in_place or _may_write(joined, other, node)):
                self._forget(other)
                region = joined
            else:
                self.close(other)
        if in_place:
            self._settle(node, reading=False)
            return self._emit(region)
        first = node.inputs[0] if node.call.op is ASTYPE else None
        if type(first) is Scalar and self._last_writes[writes[0]] == position:
            self._fills[writes[0]] = first
        return self._remember(region)

    def _fits(self, region: Region) -> bool:
        bounded = self._most_read < math.inf
        return not bounded or sum(b.spec.nbytes for b in set(region.reads)) <= self._most_read

    def _settle(self, node: Node, reading: bool = True) -> None:
        """Close the regions that must run before a node."""
        for buffer in (*(node.reads if reading else ()), *node.writes):
            if buffer in self._writer:
                self.close(self._writer[buffer])
        for buffer in node.writes:
            for region in list(self._readers.get(buffer, ())):
                self.close(region)

    def _remember(self, region: Region) -> None:
        reads = set(region.reads)
        for buffer in reads:
            self._readers[buffer][region] = None
        self._writer.update(dict.fromkeys(region.values, region))
        kept = sum(buffer.spec.nbytes for buffer in reads if not buffer.external)
        self.open[region] = max(0, kept - sum(buffer.spec.nbytes for buffer in region.values))
        self._held += self.open[region]

    def _forget(self, region: Region) -> None:
        self._held -= self.open.pop(region)
        for buffer in region.reads:
            self._readers[buffer].pop(region, None)
        for buffer in region.values:
            del self._writer[buffer]

    def close(self, region: Region) -> None:
        self._forget(region)
        self._emit(region)

    def _emit(self, region: Region) -> None:
        full = [member.node.call for member in region.members if not member.per_row]
        reduces_only = len(full) == 1 and full[0].op.family == "reduce"
        alone = len(region.members) == 1 and not region.members[0].rewritten
        if alone or (reduces_only and full[0].nbytes >= LARGE_REDUCTION):
            for member in region.members:
                for buffer in member.node.reads:
                    if buffer in self._fills and buffer in self._writer:
                        self.close(self._writer[buffer])
                self.nodes.append(member.node)
        else:
            self.nodes.append(regions.as_node(region))


def _may_write(joined: Region, feeding: Region, node: Compute) -> bool:
    """Whether a kernel can do the work of a region that ends with a write into a buffer in use."""
    if len(node.outputs) > 1 or node.writes[0] in feeding.values:
        return False
    target = joined.members[-1].outputs[0]
    own = [x for x in joined.inputs if type(x) is Ref and x.buffer is target.buffer]
    return not own or (own == [target] and joined.axis is None and len(joined.values) == 1)
