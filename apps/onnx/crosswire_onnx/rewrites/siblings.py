"""Joins the linear layers that read one input, such as attention's three, into one product."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crosswire_onnx import operators
from crosswire_onnx.graph import Constants, Graph, Node
from crosswire_onnx.rewrites.patterns import Context


class _Linear(NamedTuple):
    nodes: tuple[Node, ...]
    """The product, and the sum with a bias if there is one."""
    weight: str
    bias: str


def joined(graph: Graph, constants: Constants) -> Graph:
    context, instead = Context(graph, constants), dict[Node, list[Node]]()
    shared: dict[tuple[tuple[str, str], ...], tuple[str, ...]] = {}
    for layers in _siblings(graph, context):
        # Some models use one layer's weights in every layer.
        if (key := tuple((each.weight, each.bias) for each in layers)) not in shared:
            shared[key] = _operands(layers, context)
        (weight, bias, widths), first = shared[key], layers[0].nodes[0]
        product, total = (f"{first.outputs[0]} joined, {step}" for step in ("product", "sum"))
        results = [each.nodes[-1].outputs[0] for each in layers]
        instead |= {node: [] for each in layers for node in each.nodes}
        instead[first] = [
            replace(first, inputs=(first.inputs[0], weight), outputs=(product,)),
            *[operators.node("Add", [product, bias], [total], first.label)] * bool(bias),
            operators.node(
                "Split", [total if bias else product, widths], results, first.label, axis=-1
            ),
        ]
    return replace(graph, nodes=[new for node in graph.nodes for new in instead.get(node, [node])])


def _siblings(graph: Graph, context: Context) -> list[list[_Linear]]:
    readers = {name: node for node in graph.nodes for name in node.inputs}
    groups, constants = defaultdict(list), context.constants
    for node in graph.nodes:
        weight = constants.get(node.inputs[1]) if node.op_type == "MatMul" else None
        if weight is None or weight.ndim != 2:
            continue
        layer, (product,) = _Linear((node,), node.inputs[1], ""), node.outputs
        reader = readers.get(product)
        if reader and reader.op_type == "Add" and context.uses[product] == 1:
            (bias,) = set(reader.inputs) - {product}
            if bias in constants and constants[bias].shape == weight.shape[1:]:
                layer = _Linear((node, reader), layer.weight, bias)
        groups[node.inputs[0], len(weight), weight.dtype].append(layer)
    return [layers for layers in groups.values() if len(layers) > 1]


def _operands(layers: list[_Linear], context: Context) -> tuple[str, ...]:
    """The names of the joined weight, of the joined bias if there is any, and of the widths."""
    weights = [context.constants[each.weight] for each in layers]
    biases = [
        context.constants[each.bias] if each.bias else np.zeros(weight.shape[1], weight.dtype)
        for each, weight in zip(layers, weights, strict=True)
    ]
    values = np.concat(weights, axis=1), np.concat(biases), np.array([*map(len, biases)], np.int64)
    weight, bias, widths = (context.constant(x, layers[0].weight) for x in values)
    return weight, bias if any(each.bias for each in layers) else "", widths
