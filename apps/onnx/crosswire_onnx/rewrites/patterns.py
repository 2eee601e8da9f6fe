"""Finds small trees of nodes, and puts other nodes in their place.

A pattern is a name, which stands for any value and for the same one each time; a number, which
stands for a constant; a list of patterns, any of which may match; or `op` of patterns.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from crosswire_onnx import operators
from crosswire_onnx.graph import Constants, Graph, Node
from crosswire_onnx.rewrites.cleanup import pruned
from crosswire_onnx.values import Host, is_float

Pattern: TypeAlias = "str | float | list[Pattern] | _Op"
Bindings: TypeAlias = dict[str, Any]

_COMMUTE = ("Add", "Mul")
_ROUNDING = {2: 2.0**-8, 4: 1e-6, 8: 1e-6}
"""For a constant of so many bytes, how far it may be from the number in a pattern."""


class _Op(NamedTuple):
    op_type: str
    inputs: tuple[Pattern, ...]
    name: str


def op(op_type: str, *inputs: Pattern, name: str = "") -> Pattern:
    """The first result of such a node. With a ``name``, a match holds the node."""
    return _Op(op_type, inputs, name)


class Context:
    """What a rule may ask about the graph."""

    def __init__(self, graph: Graph, constants: Constants) -> None:
        self.constants = constants
        self.makers = {node.outputs[0]: node for node in graph.nodes}
        self.uses = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.needs)])

    def number(self, name: str, rank: int = 0) -> float | None:
        """The value of a constant of one float, with at most so many axes."""
        x = self.constants.get(name)
        is_number = x is not None and x.size == 1 and x.ndim <= rank and is_float(x.dtype)
        return float(x.item()) if x is not None and is_number else None

    def constant(self, value: Host, beside: str) -> str:
        """The name of a new constant."""
        self.constants[name := f"{beside}:{len(self.constants)}"] = value
        return name

    def matches(self, pattern: Pattern, value: str, found: Bindings) -> Iterator[Bindings]:
        if isinstance(pattern, str):
            if found.get(pattern, value) == value:
                yield found | {pattern: value}
        elif isinstance(pattern, list):
            for each in pattern:
                yield from self.matches(each, value, found)
        elif isinstance(pattern, _Op):
            node = self.makers.get(value)
            if node and node.op_type == pattern.op_type and len(node.inputs) == len(pattern.inputs):
                if found.get(pattern.name, node) is not node:
                    return
                named = found | {pattern.name: node} if pattern.name else found
                yield from self._all(pattern.inputs, node.inputs, named)
                if node.op_type in _COMMUTE:
                    yield from self._all(pattern.inputs, node.inputs[::-1], named)
        elif (number := self.number(value)) is not None:
            rounding = _ROUNDING.get(self.constants[value].itemsize, 0)
            if math.isclose(number, pattern, rel_tol=rounding):
                yield found

    def _all(
        self, patterns: Sequence[Pattern], values: Sequence[str], found: Bindings
    ) -> Iterator[Bindings]:
        if not patterns:
            yield found
            return
        for more in self.matches(patterns[0], values[0], found):
            yield from self._all(patterns[1:], values[1:], more)


@dataclass(frozen=True)
class Match:
    root: Node
    found: Bindings
    context: Context

    def __getitem__(self, name: str) -> Any:
        """The name of a value, or a node. What the match lacks is ""."""
        return self.found.get(name, "")

    def is_private(self, *names: str) -> bool:
        """Whether nothing outside the match uses the results of these nodes."""
        return all(self.context.uses[self[name].outputs[0]] == 1 for name in names if self[name])

    def becomes(self, op_type: str, *inputs: str, **attributes: Any) -> list[Node]:
        return [operators.node(op_type, inputs, self.root.outputs, self.root.label, **attributes)]


class Rule(NamedTuple):
    pattern: Pattern
    replacement: Callable[[Match], list[Node] | None]
    """The nodes that give the root's results instead, or None if this match will not do."""


def rule(pattern: Pattern) -> Callable[[Callable[[Match], list[Node] | None]], Rule]:
    return lambda replacement: Rule(pattern, replacement)


def applied(rule: Rule, graph: Graph, constants: Constants) -> Graph:
    context, nodes = Context(graph, constants), []
    for node in graph.nodes:
        matches = context.matches(rule.pattern, node.outputs[0], {})
        replacements = (rule.replacement(Match(node, found, context)) for found in matches)
        nodes += next(filter(None, replacements), [node])
    return graph if nodes == graph.nodes else pruned(replace(graph, nodes=nodes))
