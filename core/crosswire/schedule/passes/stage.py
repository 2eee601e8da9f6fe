"""Puts each number that changes into device memory, where captured kernels read its new value."""

from dataclasses import replace
from functools import lru_cache

from crosswire.plugin import Call, Spec
from crosswire.runtime.dispatch import SIGNATURES_KEPT
from crosswire.schedule.graph import (
    Buffer,
    Compute,
    Graph,
    Node,
    Operand,
    Ref,
    Scalar,
    assignment,
    linker,
    replays,
)

FEWEST_NODES = 4
"""With fewer, launching each with its numbers is quicker than one more launch and a replay."""


def stage(graph: Graph) -> Graph:
    if len(graph.nodes) < FEWEST_NODES or not graph.tape.values:
        return graph
    cells: dict[Scalar, Ref] = {}

    def stored(x: Operand) -> Operand:
        if type(x) is not Scalar or not x.changes:
            return x
        if x not in cells:
            cells[x] = Buffer(Spec(x.spec.device, x.spec.dtype, ())).whole
        return cells[x]

    def staged(node: Node) -> Node:
        if type(node) is not Compute or len(node.reads) == len(node.inputs):
            return node
        takes_arrays = node.call.program or node.call.op.family == "loops"
        if not takes_arrays or not replays(node.device) or linker(node.device):
            return node
        if (inputs := tuple(map(stored, node.inputs))) == node.inputs:
            return node
        node = node.with_operands(inputs, node.outputs)
        node.call, node.route = _reading(node.call, tuple([x.spec for x in inputs])), None
        return node

    nodes = [staged(node) for node in graph.nodes]
    if len(cells) >= len(nodes):  # Storing them would take more launches than it saves.
        return graph
    fills = [assignment(cell, x, why="a number that changes") for x, cell in cells.items()]
    return replace(graph, nodes=[*fills, *nodes])


@lru_cache(maxsize=SIGNATURES_KEPT)
def _reading(call: Call, inputs: tuple[Spec, ...]) -> Call:
    """Equal calls are one object, so that its kernel is looked for once."""
    return replace(call, inputs=inputs)
