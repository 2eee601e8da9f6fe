"""Joins pointwise nodes that lead to one result, so that a run op by op makes one pass for them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import crosswire as cw
from crosswire_onnx import layouts
from crosswire_onnx.errors import NodeError
from crosswire_onnx.graph import Node
from crosswire_onnx.steps import Env, Step
from crosswire_onnx.values import Value

LONGEST = 16
"""Nodes. A device limits the arguments of a kernel."""


def chained(
    nodes: Sequence[Node], links: Collection[Node], kept: Collection[str]
) -> list[list[Node]]:
    """The nodes in groups, in an order in which they can run. Only ``links`` share a group.

    Each group has the place of its last node, whose results alone are used outside it.
    """
    groups: list[list[Node]] = []
    readers = defaultdict[str, set[int]](set)
    for node in reversed(nodes):
        number, *others = readers[node.outputs[0]] or [len(groups)]
        is_private = number < len(groups) and not others and node.outputs[0] not in kept
        joins = is_private and node in links and groups[number][0] in links
        if not joins or len(groups[number]) >= LONGEST:
            number = len(groups)
            groups.append([])
        groups[number].append(node)
        for name in node.needs:
            readers[name].add(number)
    return [group[::-1] for group in reversed(groups)]


class Chain:
    """Runs as a `Step` does. Its steps find their ``weights`` by name, as they do other values."""

    def __init__(self, steps: Sequence[Step], weights: Mapping[str, Value]) -> None:
        self.steps, self._weights = steps, list(weights.values())
        made = [step.node.outputs[0] for step in steps]
        needs = [name for step in steps for name in step.needs if name not in made]
        self.needs = [name for name in dict.fromkeys(needs) if name not in weights]
        self._names, self._output = [*self.needs, *weights], made[-1]
        self._fused = cw.fuse(self._in_turn)

    def __call__(self, env: Env) -> None:
        values = [*[env[name] for name in self.needs], *self._weights]
        if all(isinstance(x, cw.Array) for x in values):
            with suppress(ValueError, NodeError):  # The node at fault says so below.
                env[self._output] = layouts.pointwise(self._fused, *values)
                return
        env[self._output] = self._in_turn(*values)

    def _in_turn(self, *values: Value) -> Value:
        env = dict(zip(self._names, values, strict=True))
        for step in self.steps:
            step(env)
        return env[self._output]
