"""Folds constants, and drops copies, repeated work and unused work."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_onnx.graph import Constants, Graph, Node
from crosswire_onnx.steps import Step
from crosswire_onnx.values import CARRIERS, Value, download, is_foldable


def simplified(graph: Graph, constants: Constants, outer: dict[str, str] | None = None) -> Graph:
    """``outer`` has the values of enclosing graphs that others now stand for."""
    same: dict[str, str] = dict(outer or {})
    seen: dict[Hashable, tuple[str, ...]] = {}
    nodes = []

    def first(name: str) -> str:
        """Exporters write each small constant anew for each use."""
        name = same.get(name, name)
        if is_foldable(value := constants.get(name)):
            return seen.setdefault(_key(value), (name,))[0]
        return name

    for node in pruned(graph).nodes:
        bodies = {key: simplified(body, constants, same) for key, body in node.subgraphs.items()}
        inputs = tuple(map(first, node.inputs))
        node = replace(node, inputs=inputs, attributes=node.attributes | bodies)
        if node.op_type == "Identity":
            same[node.outputs[0]] = inputs[0]
        elif node.operator.random or node.operator.runs == "as given":
            nodes.append(node)
        elif (earlier := seen.setdefault(_work(node), node.outputs)) is not node.outputs:
            same.update(zip(node.outputs, earlier, strict=True))
        elif not _folded(node, constants):
            nodes.append(node)
    outputs = tuple(same.get(name, name) for name in graph.outputs)
    return pruned(replace(graph, nodes=nodes, outputs=outputs))


def pruned(graph: Graph) -> Graph:
    """Without the nodes that no output needs."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.needs)
    return replace(graph, nodes=nodes[::-1])


def _key(value: Any) -> Hashable:
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return value.dtype, value.shape, value.tobytes()
    return id(value) if isinstance(value, np.ndarray) else repr(value)


def _work(node: Node) -> Hashable:
    attributes = tuple((name, _key(value)) for name, value in sorted(node.attributes.items()))
    return node.operator, node.inputs, attributes, tuple(map(bool, node.outputs))


def _is_plain(value: Value) -> bool:
    return type(value) is np.ndarray and value.dtype not in CARRIERS


def _folded(node: Node, constants: Constants) -> bool:
    """Makes constants of a node's results, if its inputs are constants."""
    if not all(name in constants for name in node.needs):
        return False
    results: dict[str, Value] = {name: constants[name] for name in node.needs}
    try:
        with np.errstate(all="ignore"):
            Step(node, {})(results, _is_plain)
        values = {name: download(results[name]) for name in node.outputs if name}
    except (cw.CrosswireError, IndexError, MemoryError):
        # The node may be in a branch that is never taken. If it is reached, it raises then.
        return False
    if is_done := all(type(value) is np.ndarray for value in values.values()):
        constants.update(values)
    return is_done
