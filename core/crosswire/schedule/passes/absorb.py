"""Lets a quantised product take in the norm before it, and the gate and the sum after it.

For a few tokens each of those is a launch with almost no work. Only float32 values are taken in,
so that no rounding is skipped.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from crosswire.ops.quant import QUANT_LAYER, QUANT_LINEAR
from crosswire.plugin import Shape, Spec, dtypes
from crosswire.runtime.routing import Route, resolve
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Operand, Ref, Scalar
from crosswire.schedule.passes.simplify import prune


def absorb(graph: Graph) -> Graph:
    """The graph with a ``quant_layer`` wherever a plugin has a kernel for one."""
    products = [n for n in graph.nodes if isinstance(n, Compute) and n.call.op is QUANT_LINEAR]
    if not products:
        return graph
    neighbours = _Neighbours(graph)
    replaced: dict[Node, Node] = dict(filter(None, map(neighbours.layer, products)))
    return prune(replace(graph, nodes=[replaced.get(node, node) for node in graph.nodes]))


class _Neighbours:
    def __init__(self, graph: Graph) -> None:
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._last_writes = graph.last_writes()
        self._writes = Counter(buffer for node in graph.nodes for buffer in node.writes)
        self._nodes, self._results = graph.nodes, {ref.buffer for ref in graph.results}
        self._readers: defaultdict[Buffer, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for buffer in node.reads:
                self._readers[buffer].append(node)
        self._routes: dict[object, Route] = {}
        self._taken: set[Node] = set()

    def layer(self, product: Compute) -> tuple[Node, Node] | None:
        """The last node that is taken in, and the one that stands in its place."""
        inputs, members = [*product.inputs], [product]
        params: dict[str, Any] = {**product.call.params, "eps": None}
        if norm := self._norm(inputs[0]):
            x, weight, eps = norm.inputs
            assert isinstance(x, Ref) and isinstance(eps, Scalar)
            inputs = [_reshaped(x, inputs[0].spec.shape), inputs[1], weight]
            members, params["eps"] = [norm, product], float(eps.constant)
        gate = self._gate(product)
        members += gate
        if added := self._sum(members[-1]):
            (tokens, rows), (add, residual) = product.outputs[0].spec.shape, added
            members.append(add)
            inputs.append(_reshaped(residual, (tokens, rows // 2 if gate else rows)))
        last, (out,) = members[-1], members[-1].outputs
        params |= {"gated": bool(gate), "added": bool(added), "out_dtype": out.spec.dtype}
        if len(members) == 1 or not self._may_join(members, inputs):
            return None
        key = *[x.spec for x in inputs], *params.items()
        if key not in self._routes:
            specs = [x.spec for x in inputs]
            self._routes[key] = resolve(
                QUANT_LAYER.rule(QUANT_LAYER, out.spec.device, *specs, **params)
            )
        if (route := self._routes[key]).kernel is None:
            return None
        self._taken.add(last)
        outputs = (_reshaped(out, route.call.outputs[0].shape),)
        names = tuple([member.name for member in members])
        return last, replace(
            last, call=route.call, route=route, inputs=tuple(inputs), outputs=outputs, fused=names
        )

    def _may_join(self, members: list[Compute], inputs: list[Operand]) -> bool:
        """Whether all can run at the place of the last, writing a dense array apart from theirs."""
        read_at = {b: self._positions[m] for m in reversed(members) for b in m.reads}
        return (
            members[-1] not in self._taken
            and all(map(_is_plain, [inputs[0], *inputs[2:], *members[-1].outputs]))
            and all(
                self._last_writes.get(x.buffer, -1) < read_at[x.buffer]
                for x in inputs
                if isinstance(x, Ref)
            )
        )

    def _is_value(self, x: Operand) -> bool:
        """Whether it is all of a float32 temporary that is written once."""
        return (
            isinstance(x, Ref)
            and x.covers
            and x.spec.contiguous
            and x.spec.dtype == dtypes.float32
            and not x.buffer.external
            and self._writes[x.buffer] == 1
        )

    def _users(self, node: Compute, *names: str) -> list[Compute]:
        """The nodes that read its result, if they are these ops and nothing else sees it."""
        (out,) = node.outputs
        readers = self._readers[out.buffer]
        private = self._is_value(out) and out.buffer not in self._results
        found = private and names == tuple([reader.name for reader in readers])
        return [reader for reader in readers if isinstance(reader, Compute)] if found else []

    def _norm(self, x: Operand) -> Compute | None:
        if not isinstance(x, Ref) or not self._is_value(x):
            return None
        node = self._nodes[self._last_writes[x.buffer]]
        if not isinstance(node, Compute) or node.name != "rms_norm":
            return None
        rows, weight, eps = node.inputs
        whole = (
            rows.spec.contiguous and rows.spec.shape[-1:] == weight.spec.shape == x.spec.shape[1:]
        )
        return node if whole and isinstance(eps, Scalar) and not eps.changes else None

    def _gate(self, product: Compute) -> list[Compute]:
        """The nodes of ``silu(y[..., :half]) * y[..., half:]``."""
        pair, (y,) = self._users(product, "silu", "multiply"), product.outputs
        if not pair or self._users(pair[0], "multiply") != pair[1:]:
            return []
        (silu, multiply), rows = pair, y.spec.shape[1]
        shape = silu.outputs[0].spec.shape
        if 2 * silu.outputs[0].spec.size != y.spec.size or 2 * shape[-1] != rows:
            return []
        strides = Spec(y.spec.device, y.spec.dtype, (*shape[:-1], rows)).strides
        half = Spec(y.spec.device, y.spec.dtype, shape, strides)
        first, second = Ref(y.buffer, half, 0), Ref(y.buffer, half, rows // 2)
        fits = silu.inputs == (first,) and set(multiply.inputs) == {second, *silu.outputs}
        return pair if fits and multiply.outputs[0].spec.shape == shape else []

    def _sum(self, node: Compute) -> tuple[Compute, Ref] | None:
        """The node that adds a residual to its result, and that residual."""
        (y,) = node.outputs
        for add in self._users(node, "add"):
            whole = [x for x in add.inputs if isinstance(x, Ref) and x.spec.size == y.spec.size]
            shapes = {x.spec.shape for x in (*whole, *add.outputs)}
            if len(whole) == 2 and len(shapes) == 1 and all(x.spec.contiguous for x in whole):
                return add, next(x for x in whole if x.buffer is not y.buffer)
        return None


def _reshaped(x: Ref, shape: Shape) -> Ref:
    """Of a contiguous view."""
    return x._replace(spec=Spec(x.spec.device, x.spec.dtype, shape))


def _is_plain(x: Operand) -> bool:
    """Whether it is of a kind that ``quant_layer`` takes."""
    return x.spec.contiguous and dtypes.widened(x.spec.dtype) == dtypes.float32
