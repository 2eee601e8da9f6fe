"""Finds each node's kernel. A node that has none gives way to the ops that it is made of."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from crosswire.ops.fused import LOOPS
from crosswire.plugin import Call
from crosswire.plugin.lengths import varying_lengths
from crosswire.runtime import policy
from crosswire.runtime.dispatch import SIGNATURES_KEPT, assign
from crosswire.runtime.routing import Route, resolve
from crosswire.schedule.graph import Compute, Graph, Node, Ref, Scalar
from crosswire.schedule.passes import products, regions
from crosswire.schedule.passes.fuse import Fusability
from crosswire.schedule.passes.simplify import simplify
from crosswire.schedule.recording.numbers import TracedNumber
from crosswire.schedule.recording.tracer import Trace

SMALL = 1 << 18
"""Bytes. A library's call on fewer costs more than its work, and a recording cannot hold it."""


def inline(graph: Graph, fusable: Fusability) -> Graph:
    """`lower`, but for the nodes that may yet be fused: their own kernels are never built."""
    return _Lowering(graph, fusable, waits=True).finish()


def lower(graph: Graph, fusable: Fusability, tidy: bool = True) -> Graph:
    """``tidy`` drops the copies that compositions leave, which takes a pass over the graph."""
    return _Lowering(graph, fusable, waits=False).finish(tidy)


def has_kernels(graph: Graph) -> bool:
    """Whether each loop program has a kernel, as those cannot give way to other ops."""
    calls = [node.call for node in graph.nodes if type(node) is Compute and node.call.op is LOOPS]
    return all(route_of(call).kernel for call in calls)


class _Lowering:
    def __init__(self, graph: Graph, fusable: Fusability, waits: bool) -> None:
        self._graph, self._fusable, self._waits = graph, fusable, waits
        self._routes: dict[object, Route] = {}
        self._nodes: list[Node] = []
        self._expanded = False

    def finish(self, tidy: bool = True) -> Graph:
        self._add(self._graph.nodes)
        graph = replace(self._graph, nodes=self._nodes)
        return simplify(graph) if self._expanded and tidy else graph

    def _add(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if (
                type(node) is not Compute
                or node.route
                or (self._waits and self._may_be_fused(node.call))
            ):
                self._nodes.append(node)
            elif (route := self._routes.get(node.call) or self._route(node.call)).kernel:
                node.route = route  # It follows from the call, so it holds in every graph.
                self._nodes.append(node if route.kernel.capturable else self._generated(node))
            else:
                self._expanded = True
                parts = self._composition(node, route)
                for part in parts:
                    part.source, part.why = node.source, node.why
                self._add(parts)

    def _may_be_fused(self, call: Call) -> bool:
        return self._fusable[call] or products.is_candidate(call, self._fusable)

    def _route(self, call: Call) -> Route:
        key = call.op, call.inputs, call.outputs, call.program, *call.params.items()
        route = self._routes.get(key) or route_of(call)
        self._routes[call] = self._routes[key] = route
        return route

    def _generated(self, node: Compute) -> Compute:
        """A small node as a program, if the kernel for that can be recorded with its neighbours."""
        if len(self._graph.nodes) > 1 and self._fusable[node.call] and node.call.nbytes < SMALL:
            alone = regions.region_of(regions.member_of(node, {}), defaultdict(int))
            generated = regions.as_node(alone)
            generated.route = route = self._route(generated.call)
            if route.kernel and route.kernel.capturable:
                return generated
        return node

    def _composition(self, node: Compute, route: Route) -> list[Node]:
        graph, call = self._graph, node.call
        if route.kind == "host":
            graph.fallbacks.append(route)
        trace = Trace(graph.tape)
        refs = [x for x in (*node.inputs, *node.outputs) if type(x) is Ref]
        arrays = iter([trace.argument(x.spec) for x in refs])
        operands = [_number(x, graph) if type(x) is Scalar else next(arrays) for x in node.inputs]
        # Each call applies the policy that is then in force.
        with trace.recording() as tracer, policy.fallback("allow"):
            result = tracer.build(route._replace(call=densely(call)), in_place=False)(*operands)
            values = (result,) if len(call.outputs) == 1 else result or ()
            for target, value in zip(arrays, values, strict=False):
                assign(target, value)
        return trace.nodes(refs, graph)[0]


def _number(x: Scalar, graph: Graph) -> Any:
    return TracedNumber(graph.tape, x.value, x.spec) if isinstance(x.value, int) else x.constant


@lru_cache(maxsize=SIGNATURES_KEPT)
def route_of(call: Call) -> Route:
    """`resolve`, once for a call that is both recorded and lowered, or lowered in many graphs."""
    with varying_lengths(False):
        return resolve(call)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=route_of.cache_clear)


def densely(call: Call) -> Call:
    """The call that gives its results in new, contiguous arrays."""
    return replace(call, outputs=tuple([spec.dense() for spec in call.outputs]))
