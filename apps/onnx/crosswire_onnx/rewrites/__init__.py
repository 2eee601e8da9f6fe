"""Passes from a graph to an equal one that runs faster. They run once, when a model loads."""

from collections.abc import Sequence
from dataclasses import replace

from crosswire_onnx.graph import Constants, Graph
from crosswire_onnx.rewrites import cleanup, fusions, siblings, weights
from crosswire_onnx.rewrites.patterns import Rule, applied

RULES: Sequence[Rule] = (*fusions.RULES, *weights.RULES)


def rewritten(graph: Graph, constants: Constants, fuse: bool = True) -> tuple[Graph, Constants]:
    """Without ``fuse`` it only folds constants and drops needless work, which changes no result."""
    graph = _fused(cleanup.simplified(graph, constants), constants, RULES if fuse else ())
    return graph, {name: constants[name] for name in graph.captures if name in constants}


def _fused(graph: Graph, constants: Constants, rules: Sequence[Rule]) -> Graph:
    nodes = [
        replace(node, attributes=node.attributes | bodies) if bodies else node
        for node in graph.nodes
        for bodies in [{key: _fused(x, constants, rules) for key, x in node.subgraphs.items()}]
    ]
    graph = replace(graph, nodes=nodes)
    for rule in rules:
        graph = applied(rule, graph, constants)
    if not rules:
        return graph
    graph = applied(weights.bias_into_product, siblings.joined(graph, constants), constants)
    return cleanup.simplified(graph, constants)
