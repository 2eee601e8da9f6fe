"""Puts each number that changes into device memory, where captured kernels read its new value."""

from dataclasses import replace

from crosswire.plugin import Spec
from crosswire.plugin.abilities import Replayable
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Operand, Ref, Scalar, assignment

FEWEST_NODES = 4
"""With fewer, launching each with its numbers is quicker than one more launch and a replay."""


def stage(graph: Graph) -> Graph:
    if len(graph.nodes) < FEWEST_NODES or not graph.tape.values:
        return graph
    cells: dict[Scalar, Ref] = {}

    def stored(x: Operand) -> Operand:
        if type(x) is Scalar and x.changes:
            return cells.setdefault(x, Buffer(Spec(x.spec.device, x.spec.dtype, ())).whole)
        return x

    def staged(node: Node) -> Node:
        if not isinstance(node, Compute) or node.call.program is None:
            return node
        inputs = tuple(map(stored, node.inputs)) if replays[node.device] else node.inputs
        if inputs == node.inputs:
            return node
        call = replace(node.call, inputs=tuple([x.spec for x in inputs]))
        return replace(node, call=call, inputs=inputs, route=None)

    replays = {d: isinstance(d.runtime, Replayable) for d in {n.device for n in graph.nodes}}
    nodes = [staged(node) for node in graph.nodes]
    if len(cells) >= len(nodes):  # Storing them would take more launches than it saves.
        return graph
    fills = [assignment(cell, x, why="a number that changes") for x, cell in cells.items()]
    return replace(graph, nodes=[*fills, *nodes])
