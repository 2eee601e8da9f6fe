"""A model as this package holds it. Each name is unique in the model, subgraphs included."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import onnx

from crosswire_onnx.values import Host

if TYPE_CHECKING:
    from crosswire_onnx.operators.table import Operator

Constants = dict[str, Host]


@dataclass(frozen=True, eq=False)
class Node:
    """An input or output that is left out has the name ""."""

    op_type: str
    operator: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    label: str
    """What errors call it."""

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {key: x for key, x in self.attributes.items() if isinstance(x, Graph)}

    @property
    def needs(self) -> tuple[str, ...]:
        """Its inputs, and what its subgraphs take from outside."""
        captured = [name for graph in self.subgraphs.values() for name in graph.captures]
        return (*filter(None, self.inputs), *captured)


@dataclass(frozen=True, eq=False)
class Graph:
    """Each node comes after those that it needs."""

    nodes: list[Node]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    output_types: tuple[onnx.TypeProto, ...] = field(default=(), repr=False)

    @property
    def captures(self) -> tuple[str, ...]:
        """The constants, and the values of enclosing graphs, that it uses."""
        own = {"", *self.inputs, *(name for node in self.nodes for name in node.outputs)}
        used = [*(name for node in self.nodes for name in node.needs), *self.outputs]
        return tuple(name for name in dict.fromkeys(used) if name not in own)

    def walk(self) -> Iterator[Node]:
        """Its nodes, and those of its subgraphs."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs.values():
                yield from graph.walk()
