"""Gives each value a buffer of its own, and drops work that is repeated, needless or dead."""

from collections import Counter
from dataclasses import replace
from itertools import repeat
from typing import Any

from crosswire.ops.elementwise import ASTYPE
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Operand, Ref, rename


def simplify(graph: Graph) -> Graph:
    return prune(_share(_read_elements_in_place(_separate(graph))))


def prune(graph: Graph) -> Graph:
    """Without the nodes whose writes nobody sees."""
    needed = {result.buffer for result in graph.results}
    kept = []
    for node in reversed(graph.nodes):
        if any(buffer.external or buffer in needed for buffer in node.writes):
            needed.update(node.reads)
            kept.append(node)
    return replace(graph, nodes=kept[::-1])


def _separate(graph: Graph) -> Graph:
    """Turn each write of a whole buffer into a new value, but for the last that the caller sees."""
    final = {b: node for node in graph.nodes if node.overwrites for b in node.writes}
    names: dict[Buffer, Buffer] = {}
    used: set[Buffer] = set()
    nodes = []
    for node in graph.nodes:
        used.update(node.reads)
        changed = node.renamed(names)
        if node.overwrites and any(b.external or b in used for b in node.writes):
            for buffer in node.writes:
                if buffer.external and final[buffer] is node:
                    names.pop(buffer, None)
                else:
                    names[buffer] = Buffer(buffer.spec)
            changed = replace(changed, outputs=tuple([rename(x, names) for x in node.outputs]))
        used.update(node.writes)
        nodes.append(changed)
    return replace(graph, nodes=nodes, results=[rename(x, names) for x in graph.results])


def _read_elements_in_place(graph: Graph) -> Graph:
    """Indexing copies a single element, which matters only if it is returned or either changes."""
    written, returned = graph.last_writes(), {result.buffer for result in graph.results}
    origins: dict[Buffer, Ref] = {}
    nodes = []

    def at_origin(x: Operand) -> Operand:
        if type(x) is not Ref or (origin := origins.get(x.buffer)) is None:
            return x
        start = origin.offset * origin.spec.itemsize // x.spec.itemsize
        return Ref(origin.buffer, x.spec, start + x.offset)

    for position, node in enumerate(graph.nodes):
        if not origins.keys().isdisjoint(node.reads):
            node = replace(node, inputs=tuple(map(at_origin, node.inputs)))
        nodes.append(node)
        if isinstance(node, Compute) and node.call.op is ASTYPE:
            (x,), (out,) = node.inputs, node.outputs
            copy = out.buffer
            one = type(x) is Ref and x.spec is out.spec is copy.spec and copy.spec.size == 1
            private = not copy.external and copy not in returned and written[copy] == position
            if isinstance(x, Ref) and one and private and written.get(x.buffer, -1) < position:
                origins[copy] = x
    return replace(graph, nodes=nodes)


def _share(graph: Graph) -> Graph:
    """Let a copy, or a value that was computed before, be the buffer that already holds it."""
    used, written, end = graph.last_uses(), graph.last_writes(), len(graph.nodes)
    names: dict[Buffer, Buffer] = {}
    versions: Counter[Buffer] = Counter()
    known: dict[Any, list[Buffer]] = {}
    nodes = []

    def can_stand_for(old: Buffer, new: Buffer, position: int) -> bool:
        # No result may share its memory with another, or with anything that the caller has.
        both_seen = used[new] == end and (old.external or used[old] == end)
        return written.get(old, -1) < position == written[new] and not both_seen

    for position, node in enumerate(graph.nodes):
        node = node.renamed(names)
        writes = node.writes
        same: list[Buffer] = []
        if node.overwrites and not any(b.external for b in writes):
            layouts = [out[1:] for out in node.outputs]
            work = (node.call, node.pinned) if isinstance(node, Compute) else None
            key = work, *node.inputs, *layouts, *map(versions.get, node.reads)
            source = _copied(node)
            same = [source] if source else known.get(key, [])
            spent = source and not source.external and used[source] == position
            if not (spent or all(map(can_stand_for, same, writes, repeat(position)))):
                same = []
            if not same and all(written[buffer] == position for buffer in writes):
                known[key] = writes
        if not same:
            versions.update(writes)
            nodes.append(node)
            continue
        for old, new in zip(same, writes, strict=True):
            names[new], used[old] = old, max(used[old], used[new])
            if written[new] > position:
                written[old] = end
    return replace(graph, nodes=nodes, results=[rename(x, names) for x in graph.results])


def _copied(node: Node) -> Buffer | None:
    """The buffer that a node copies, element for element."""
    if not isinstance(node, Compute) or node.call.op is not ASTYPE:
        return None
    (x,), (out,) = node.inputs, node.outputs
    if type(x) is Ref and x[1:] == out[1:] and x.covers and x.buffer.spec.device is node.device:
        return x.buffer
    return None
