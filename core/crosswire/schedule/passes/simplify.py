"""Gives each value a buffer of its own, and drops work that is repeated, needless or dead."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from operator import attrgetter
from typing import Any

from crosswire.ops.elementwise import ASTYPE
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Operand, Ref, rename


def simplify(graph: Graph) -> Graph:
    return prune(_share(_read_elements_in_place(_separate(graph))))


def prune(graph: Graph) -> Graph:
    """Without the nodes whose writes nobody sees. A user's kernel stays, as it may assert."""
    needed = {result.buffer for result in graph.results}
    kept = []
    for node in reversed(graph.nodes):
        for buffer in node.writes:
            if buffer in needed or buffer.external:
                break
        else:
            if type(node) is not Compute or node.call.op.family != "kernel":
                continue
        needed.update(node.reads)
        kept.append(node)
    return replace(graph, nodes=kept[::-1])


def _separate(graph: Graph) -> Graph:
    """Turn each write of a whole buffer into a new value, but for the last that the caller sees."""
    written = [buffer for node in graph.nodes for buffer in node.writes]
    if len(set(written)) == len(written) and not any(map(attrgetter("external"), written)):
        return graph
    final = {b: node for node in graph.nodes if node.overwrites for b in node.writes}
    names: dict[Buffer, Buffer] = {}
    used: set[Buffer] = set()
    nodes = []
    for node in graph.nodes:
        used.update(node.reads)
        changed = node.renamed(names) if names else node
        for buffer in node.writes if node.overwrites else ():
            if buffer.external and final[buffer] is node:
                if names.pop(buffer, None) is None:
                    continue
            elif buffer.external or buffer in used:
                names[buffer] = Buffer(buffer.spec)
            else:
                continue
            changed = changed.with_operands(changed.inputs, _renamed(node.outputs, names))
        used.update(node.writes)
        nodes.append(changed)
    return replace(graph, nodes=nodes, results=_renamed(graph.results, names))


def _renamed(refs: Sequence[Ref], names: dict[Buffer, Buffer]) -> tuple[Ref, ...]:
    return tuple([rename(ref, names) for ref in refs])


def _read_elements_in_place(graph: Graph) -> Graph:
    """Indexing copies a single element, which matters only if it is returned or either changes."""
    copies = {
        node
        for node in graph.nodes
        if type(node) is Compute and node.call.op is ASTYPE and node.writes[0].spec.size == 1
    }
    if not copies:
        return graph
    written, returned = graph.last_writes(), {result.buffer for result in graph.results}
    origins: dict[Buffer, Ref] = {}
    nodes = []

    def at_origin(x: Operand) -> Operand:
        if type(x) is not Ref or (origin := origins.get(x.buffer)) is None:
            return x
        return origin.at(x.spec, x.offset)

    for position, node in enumerate(graph.nodes):
        copies_one = node in copies
        if not origins.keys().isdisjoint(node.reads):
            node = node.with_operands(tuple(map(at_origin, node.inputs)), node.outputs)
        nodes.append(node)
        if copies_one:
            (x,), (out,) = node.inputs, node.outputs
            copy = out.buffer
            one = type(x) is Ref and x.spec is out.spec is copy.spec
            private = not copy.external and copy not in returned and written[copy] == position
            if isinstance(x, Ref) and one and private and written.get(x.buffer, -1) < position:
                origins[copy] = x
    return replace(graph, nodes=nodes)


def _share(graph: Graph) -> Graph:
    """Let a copy, or a value that was computed before, be the buffer that already holds it."""
    used, written, end = graph.last_uses(), graph.last_writes(), len(graph.nodes)
    names: dict[Buffer, Buffer] = {}
    latest: dict[Buffer, int] = {}
    known: dict[Any, tuple[Node, int]] = {}
    nodes = []

    def can_stand_for(old: Buffer, new: Buffer, position: int) -> bool:
        # No result may share its memory with another, or with anything that the caller has.
        both_seen = used[new] == end and (old.external or used[old] == end)
        return written.get(old, -1) < position == written[new] and not both_seen

    def holders(node: Node, position: int, source: Buffer | None, key: Any) -> list[Buffer]:
        if any(buffer.external for buffer in node.writes):
            return []
        if source:
            spent = not source.external and used[source] == position
            return [source] if spent or can_stand_for(source, node.writes[0], position) else []
        earlier, then = known[key]
        same = (
            all(latest.get(buffer, -1) < then for buffer in node.reads)
            and [out[1:] for out in earlier.outputs] == [out[1:] for out in node.outputs]
            and all(map(can_stand_for, earlier.writes, node.writes, repeat(position)))
        )
        return earlier.writes if same else []

    for position, node in enumerate(graph.nodes):
        if names:
            node = node.renamed(names)
        key: Any = node.inputs
        source = None
        if type(node) is Compute:
            key = node.call, node.pinned, node.inputs
            source = _copied(node) if node.call.op is ASTYPE else None
        lasts = node.overwrites
        if lasts and (source or key in known) and (same := holders(node, position, source, key)):
            for old, new in zip(same, node.writes, strict=True):
                names[new], used[old] = old, max(used[old], used[new])
                if written[new] > position:
                    written[old] = end
            continue
        for buffer in node.writes:
            latest[buffer] = position
            lasts = lasts and not buffer.external and written[buffer] == position
        if lasts:
            known[key] = node, position
        nodes.append(node)
    return replace(graph, nodes=nodes, results=_renamed(graph.results, names))


def _copied(node: Compute) -> Buffer | None:
    """The buffer that an ``astype`` copies, element for element."""
    (x,), (out,) = node.inputs, node.outputs
    if type(x) is Ref and x[1:] == out[1:] and x.covers and x.buffer.spec.device is node.device:
        return x.buffer
    return None
