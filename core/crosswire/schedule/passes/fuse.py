"""Joins elementwise ops, and row reductions with what feeds and follows them, into one kernel.

A region stays open, and later nodes may join it, until something else needs what it writes or
changes what it reads. So open regions never depend on each other, and any two can be joined.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain

from crosswire.kernels.moments import MODERATE
from crosswire.ops.elementwise import ASTYPE
from crosswire.plugin import Call, Device, Shape
from crosswire.runtime import discovery
from crosswire.runtime.routing import resolve
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Ref, Scalar, processor_of
from crosswire.schedule.passes import regions
from crosswire.schedule.passes.overlap import awaited
from crosswire.schedule.passes.regions import Member, Region
from crosswire.schedule.passes.simplify import prune
from crosswire.schedule.running import memory

MOST_HELD = 16 << 20
"""Bytes of temporaries that may be kept alive just because a region waits for more nodes."""
LARGE_REDUCTION = 1 << 20
"""Bytes. From here on the kernel made for a reduction is worth more than saving a launch."""
LARGE_PIECE = 1 << 20
"""Bytes. Such a piece of an array gets a kernel of its own, which `merging` can then inline."""
_CHEAP = frozenset(
    ["add", "subtract", "multiply", "square", "negative", "abs", "astype", "constant"]
)

Walks = Callable[[Shape, int | None], bool]
"""A test of a kernel's shape, and of the axis that it reduces, if any."""


def fuse(
    graph: Graph, fusable: Fusability, most_read: float = math.inf, ends: Walks | None = None
) -> Graph:
    """``most_read`` bounds the bytes of a kernel's inputs, which must be on one device at once.

    A kernel does not walk its rows again after a reduction for which ``ends`` is true.
    """
    fuser = _Fuser(graph, most_read, ends)
    for position, node in enumerate(graph.nodes):
        if type(node) is Compute and fusable[node.call]:
            fuser.join(node, position)
        else:
            fuser.keep(node)
    for region in list(fuser.open):
        fuser.close(region)
    graph = replace(graph, nodes=fuser.nodes)
    return prune(graph) if fuser.fills else graph


def long_columns(shape: Shape, axis: int | None) -> bool:
    """Whether a reduction runs across the rows of an array that no near cache holds."""
    return axis is not None and axis < len(shape) - 1 and math.prod(shape) >= LARGE_REDUCTION // 4


def is_long_walk(shape: Shape, axis: int | None) -> bool:
    """Whether a reduction's first elements have left the near caches by the time that it ends."""
    return long_columns(shape, axis) or (axis is not None and shape[axis] >= LARGE_REDUCTION // 4)


def is_large_walk(shape: Shape, axis: int | None) -> bool:
    return axis is not None and math.prod(shape) >= LARGE_REDUCTION // 4


def fuses(device: Device) -> bool:
    """Whether some plugin writes kernels from programs for this device."""
    return bool(_answering(device, "fused"))


def _answering(device: Device, family: str) -> list[str]:
    name, hook = device.backend, f"crosswire_{family}"
    found = [p.name for p in discovery.serving(name) if p.implementations(name, hook)]
    return found or ([name] if family == "fused" and device.runtime.fuses else [])


class Fusability(dict[Call, bool]):
    """Whether each call may be fused. One that another plugin has a kernel for keeps it."""

    def __init__(self) -> None:
        self._others: dict[tuple[Device, str], set[str]] = {}
        self._fuses = cache(fuses)

    def __missing__(self, call: Call) -> bool:
        fusable = self._fuses(call.device) and regions.fusable(call) and self.is_unclaimed(call)
        self[call] = fusable
        return fusable

    def is_unclaimed(self, call: Call) -> bool:
        """Whether the call goes to a plugin that also writes the device's fused kernels."""
        key = call.device, call.hook
        if key not in self._others:
            fusing = _answering(call.device, "fused")
            self._others[key] = set(_answering(*key)).difference(fusing)
        return not (self._others[key] and resolve(call).plugin in self._others[key])


class _Fuser:
    def __init__(self, graph: Graph, most_read: float, ends: Walks | None) -> None:
        self._graph, self._most_read, self._ends = graph, most_read, ends
        self.nodes: list[Node] = []
        self.open: dict[Region, int | None] = {}
        """In the order of their last changes, each with the bytes that it holds, once counted."""
        self._held = 0
        self._writer: dict[Buffer, Region] = {}
        self._readers: defaultdict[Buffer, list[Region]] = defaultdict(list)
        """Of the buffers that are yet to be written. Some of the regions are no longer open."""
        self.fills: dict[Buffer, Scalar] = {}
        self._last_writes, self._awaited = graph.last_writes(), awaited(graph)
        self._touches = Counter(chain.from_iterable([node.buffers for node in graph.nodes]))
        self._touches.update([result.buffer for result in graph.results])
        self._seen: set[Buffer] = set()
        self._moderate: set[Buffer] = set()
        """Those that hold the results of a `moments.MODERATE` op from here on."""

    @cached_property
    def _most_held(self) -> float:
        """It is infinite where the graph's temporaries could never reach the limit."""
        graph = self._graph
        allowances = map(memory.allowance, {node.device for node in graph.nodes})
        most = 0 if graph.tight else min([MOST_HELD, *allowances])
        total = sum([b.spec.nbytes * uses for b, uses in self._touches.items() if not b.external])
        return most if total > most else math.inf

    def keep(self, node: Node) -> None:
        """Add a node that cannot be fused."""
        self._seen.update(node.buffers)
        for buffer in node.reads:
            if buffer in self._writer:
                self.close(self._writer[buffer])
        self._before_writes(node)
        if self.open and self._most_held < math.inf:
            self._bound_memory()
        self.nodes.append(node)

    def join(self, node: Compute, position: int) -> None:
        """Add a node to the regions that feed it, and close those that it cannot join."""
        seen, writer, last_writes = self._seen, self._writer, self._last_writes
        feeding: list[Region] = []
        changing: list[Buffer] = []
        for buffer in node.reads:
            seen.add(buffer)
            other = writer.get(buffer)
            if other and other not in feeding and buffer not in self.fills:
                feeding.append(other)
            if last_writes.get(buffer, -1) > position:
                changing.append(buffer)
        in_place = not node.overwrites
        for buffer in node.writes:
            in_place = in_place or buffer.external or buffer in seen
            seen.add(buffer)

        member, region = regions.member_of(node, self.fills, self._moderate), None
        if len(feeding) > 1:
            feeding.sort(key=lambda other: other.axis is None)
        for other in feeding:
            joined = regions.aligned(other, region, member)
            if joined and self._may_add(*joined, in_place):
                self._held -= self.open.pop(other) or 0
                region, member = joined
            else:
                self.close(other)
        if region is None:
            region = regions.region_of(member, self._touches)
        else:
            if region is not other:
                # It is a new one, which stands for those that it was made of.
                writer.update(dict.fromkeys(region.values, region))
                if self._readers:
                    changing += self._readers.keys() & region.reads
            region.add(member, self._touches)
        if in_place:
            return self._end(region, node)
        self.open[region] = None
        for buffer in node.writes:
            writer[buffer] = region
        for buffer in changing:
            self._readers[buffer].append(region)
        if node.call.op.name in MODERATE and last_writes[node.writes[0]] == position:
            self._moderate.add(node.writes[0])
        first = node.inputs[0] if node.call.op is ASTYPE else None
        if type(first) is Scalar and last_writes[node.writes[0]] == position:
            self.fills[node.writes[0]] = first
        return None

    def _may_add(self, region: Region, member: Member, in_place: bool) -> bool:
        if self._ends and not member.per_row and self._ends(region.shape, region.axis):
            return False
        awaits = self._awaited and region.axis is not None and self._awaited[member.node]
        if awaits and awaits != self._awaited[region.members[-1].node]:
            return False
        if not region.admits(member, self._touches) or _is_quicker_apart(region, member):
            return False
        if not in_place and self._most_read == math.inf:
            return True
        joined = region.extended(member, self._touches)
        if in_place and not _may_write(joined, region, member):
            return False
        bounded = self._most_read < math.inf
        return not bounded or sum(b.spec.nbytes for b in joined.reads) <= self._most_read

    def _end(self, region: Region, last: Node) -> None:
        """Emit a region that is not open, and whose last node writes a buffer in use."""
        for buffer in region.values:
            if buffer not in last.writes:
                del self._writer[buffer]
        self._before_writes(last)
        self._emit(region)

    def _before_writes(self, node: Node) -> None:
        """Close the regions that use what a node writes."""
        for buffer in node.writes:
            if buffer in self._writer:
                self.close(self._writer[buffer])
            for region in self._readers.pop(buffer, ()):
                self.close(region)

    def _bound_memory(self) -> None:
        for region in reversed(self.open):
            if self.open[region] is not None:
                break
            kept = sum([buffer.spec.nbytes for buffer in region.reads if not buffer.external])
            self.open[region] = held = max(0, kept - sum([b.spec.nbytes for b in region.values]))
            self._held += held
        while self._held > self._most_held:
            self.close(next(iter(self.open)))

    def close(self, region: Region) -> None:
        """Emit a region, if it is still open."""
        if region in self.open:
            self._held -= self.open.pop(region) or 0
            for buffer in region.values:
                del self._writer[buffer]
            self._emit(region)

    def _emit(self, region: Region) -> None:
        members = region.members
        if (len(members) == 1 and not members[0].rewritten) or _is_large_reduction(region):
            for member in members:
                for buffer in member.node.reads if self.fills else ():
                    if buffer in self.fills and buffer in self._writer:
                        self.close(self._writer[buffer])
                self.nodes.append(member.node)
        else:
            self.nodes.append(regions.as_node(region))


def _is_quicker_apart(region: Region, member: Member) -> bool:
    """Whether a CPU had better store a region's results, than compute them as it reduces them.

    Its kernels for rows cannot transpose tiles, and repeat all their work in each pass down long
    columns.
    """
    if member.axis is None or region.axis is not None or member.node.call.nbytes < LARGE_REDUCTION:
        return False
    if not ((processor := processor_of(member.node.device)) and processor.in_vectors):
        return False
    specs = [x.spec for x in region.inputs if x.spec.size == math.prod(region.shape)]
    if (
        len({spec.strides.index(1) for spec in specs if 1 in spec.strides and all(spec.strides)})
        > 1
    ):
        return True
    repeats = len(member.program.passes) > 1 and long_columns(member.shape, member.axis)
    ops = {step.op for each in region.members for step in each.program.steps}
    return repeats and not _CHEAP.issuperset(ops)


def _is_large_reduction(region: Region) -> bool:
    """Whether its only work on every element is one large reduction."""
    if region.axis is None:
        return False
    full = [member.node.call for member in region.members if not member.per_row]
    return len(full) == 1 and full[0].op.family == "reduce" and full[0].nbytes >= LARGE_REDUCTION


def _may_write(joined: Region, feeding: Region, last: Member) -> bool:
    """Whether a kernel can do the work of a region that ends with a write into a buffer in use."""
    target = last.outputs[0]
    if len(last.outputs) > 1 or target.buffer in feeding.values:
        return False
    if len(joined.values) > 1 and not target.covers and target.spec.nbytes >= LARGE_PIECE:
        return False
    own = [x for x in joined.inputs if type(x) is Ref and x.buffer is target.buffer]
    own = [x for x in own if not x.is_apart_from(target)]
    return not own or (own == [target] and joined.axis is None and len(joined.values) == 1)
