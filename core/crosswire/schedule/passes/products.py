"""Fuses a prologue and an epilogue into a product, on a backend that has kernels for those.

The prologue is an ``rms_norm`` of the first input. It is taken before `fuse`, which would join it
to the sum before it. The epilogue is any elementwise kernel that is left after `fuse`.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import Any

from crosswire.ops.products import FUSED_PRODUCT
from crosswire.plugin import Call, Device, Program, Spec, dtypes
from crosswire.plugin.abilities import FusesProducts
from crosswire.plugin.layout import restrided
from crosswire.plugin.program import Builder
from crosswire.runtime.dispatch import SIGNATURES_KEPT
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Operand, Ref, Scalar
from crosswire.schedule.passes.fuse import Fusability
from crosswire.schedule.passes.overlap import awaited
from crosswire.schedule.passes.simplify import prune

THIN, SHALLOW = 4, 8
"""A matrix product with so few rows or columns, or so few terms in each sum, has no use for tiles.
A loop program takes it in, with all that comes before and after it."""
FEWEST_OPERATIONS = 1 << 20
"""A smaller product of floats would not repay compiling a kernel for its epilogue."""
MOST_OTHERS = 8


def is_candidate(call: Call, fusable: Fusability) -> bool:
    """Whether it is a product that may take neighbours, so its own kernel need not be built yet."""
    name = call.op.name
    is_of_weights = name in ("quant_linear", "expert_linear", "panel_product")
    if not (is_of_weights or name in ("matmul", "conv")) or call.constant is not None:
        return call.op is FUSED_PRODUCT
    is_large = is_of_weights or is_worthwhile(call)
    if not (is_large and call.outputs[0].size) or (name == "matmul" and is_thin(call)):
        return False
    return _is_taken(_as_fused(call)) and fusable.is_unclaimed(call)


def is_worthwhile(call: Call) -> bool:
    return call.operations >= FEWEST_OPERATIONS


def alone(product: Compute) -> Compute | None:
    """The product as a ``fused_product`` without neighbours, if its backend takes that."""
    return _joined(product, [product], product.inputs, product.outputs)


def is_thin(matmul: Call) -> bool:
    a, b = matmul.inputs
    rows, columns = (1, *a.shape)[-2], b.shape[-1] if b.ndim > 1 else 1
    return min(rows, columns) <= THIN or a.shape[-1] <= SHALLOW


def with_prologues(graph: Graph, fusable: Fusability) -> Graph:
    products = _products(graph, fusable)
    if not products:
        return graph
    uses = _Uses(graph)
    new = {node: found for node in products if (found := uses.with_prologue(node))}
    return prune(replace(graph, nodes=[new.get(node, node) for node in graph.nodes]))  # type: ignore[call-overload]


def with_epilogues(graph: Graph, fusable: Fusability) -> Graph:
    """Each product that takes an epilogue runs in the place of that."""
    products = _products(graph, fusable)
    if not products:
        return graph
    uses, new = _Uses(graph), dict[Node, Node | None]()
    # Of two products that one kernel reads, the later takes it, so that neither waits longer.
    for product in reversed(products):
        reader = uses.only_reader(product)
        is_free = reader and reader not in new and fusable[reader.call]
        if reader and is_free and (found := uses.with_epilogue(product, reader)):
            new[product], new[reader] = None, found
        elif _suits_tensor_cores(product.call):
            new[product] = alone(product) or product
    return replace(graph, nodes=[*filter(None, [new.get(node, node) for node in graph.nodes])])


def _suits_tensor_cores(call: Call) -> bool:
    """A plan is worth a kernel of the backend's own, where an eager call goes to a library."""
    return call.op.name == "matmul" and call.outputs[0].dtype in dtypes.HALVES


def _products(graph: Graph, fusable: Fusability) -> list[Compute]:
    return [n for n in graph.nodes if type(n) is Compute and is_candidate(n.call, fusable)]


class _Uses:
    """Who reads and writes each buffer of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._nodes, self._results = graph.nodes, {ref.buffer for ref in graph.results}
        self._awaited = awaited(graph)
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._writes = defaultdict[Buffer, list[int]](list)
        self._readers = defaultdict[Buffer, Counter[Node]](Counter)
        for position, node in enumerate(graph.nodes):
            for buffer in node.writes:
                self._writes[buffer].append(position)
            for buffer in node.reads:
                self._readers[buffer][node] += 1

    def _is_value(self, x: Ref) -> bool:
        """Whether it is all of a temporary that is written once."""
        is_whole = x.covers and x.spec.contiguous and x.spec.dtype == x.buffer.spec.dtype
        return is_whole and not x.buffer.external and len(self._writes[x.buffer]) == 1

    def _may_wait(self, node: Node, later: Node) -> bool:
        """Whether its inputs stay as they are, up to and during a later node."""
        between = range(self._positions[node], self._positions[later] + 1)
        return not any(k in between for buffer in node.reads for k in self._writes[buffer])

    def only_reader(self, product: Compute) -> Compute | None:
        (out,) = product.outputs
        readers = [*self._readers[out.buffer]]
        is_private = self._is_value(out) and out.buffer not in self._results and len(readers) == 1
        return readers[0] if is_private and type(readers[0]) is Compute else None

    def with_prologue(self, product: Compute) -> Compute | None:
        normed, *inputs = product.inputs
        if type(normed) is not Ref or not self._is_value(normed):
            return None
        norm = self._nodes[self._writes[normed.buffer][0]]
        if (
            type(norm) is not Compute
            or norm.name != "rms_norm"
            or not self._may_wait(norm, product)
        ):
            return None
        x, weight, eps = norm.inputs
        if type(x) is not Ref or type(eps) is not Scalar or eps.changes:
            return None
        specs = x.spec, weight.spec
        is_plain = all(s.contiguous and dtypes.widened(s.dtype) == dtypes.float32 for s in specs)
        is_along_rows = x.spec.shape[-1:] == weight.spec.shape == normed.spec.shape[-1:]
        if not (is_plain and is_along_rows and normed.spec.dtype == dtypes.float32):
            return None
        x = x.seen_as(Spec(x.spec.device, x.spec.dtype, normed.spec.shape))
        operands = x, *inputs, weight
        return _joined(product, [norm, product], operands, product.outputs, eps=float(eps.constant))

    def with_epilogue(self, product: Compute, reader: Compute) -> Compute | None:
        program, (sums,), (out, *more) = reader.call.program, product.outputs, reader.outputs
        if program is None or program.reduces or program.counts or more:
            return None
        if self._awaited[product] != self._awaited[reader]:
            return None
        is_new = out.covers and out.spec.contiguous and out.buffer not in reader.reads
        parts = 2 if 2 * out.spec.size == sums.spec.size else 1
        if not (is_new and parts * out.spec.size == sums.spec.size):
            return None
        order, others = list[int](), list[Operand]()
        for x in reader.inputs:
            if type(x) is Ref and x.buffer is sums.buffer:
                if (part := _part(x, sums.spec, parts)) is None:
                    return None
                order.append(part)
            elif type(x) is Scalar and x.changes:
                return None
            else:
                order.append(parts + len(others))
                others.append(x)
        if len(others) > MOST_OTHERS or not self._may_wait(product, reader):
            return None
        given = (*[sums.spec.dtype] * parts, *[x.spec.dtype for x in others])
        epilogue = _reordered(program, given, tuple(order))
        how = {"epilogue": epilogue, "parts": parts, "shape": out.spec.shape}
        return _joined(product, [product, reader], (*product.inputs, *others), (out,), **how)


def _part(x: Ref, sums: Spec, parts: int) -> int | None:
    """Which part of the product's last axis a view is, if it is all of one in row-major order."""
    length, rest = divmod(sums.shape[-1], parts)
    rows = sums.size // sums.shape[-1]
    if rest or x.spec.dtype != sums.dtype or x.spec.size != rows * length:
        return None
    strides, wanted = restrided(x.spec, (rows, length)), (sums.shape[-1], 1)
    sides = zip((rows, length), strides or (), wanted, strict=False)
    is_part = strides and all(n == 1 or a == b for n, a, b in sides) and x.offset % length == 0
    return x.offset // length if is_part else None


@lru_cache(maxsize=SIGNATURES_KEPT)
def _reordered(program: Program, inputs: tuple[Any, ...], order: tuple[int, ...]) -> Program:
    """The program on other inputs, of which ``order`` has the one for each of its own."""
    f, values = Builder(inputs), list(order)
    for step in program.steps:
        values.append(f.add(step._replace(args=tuple([values[arg] for arg in step.args]))))
    return f.finish(values[program.outputs[0]])


def _joined(
    product: Compute,
    members: list[Compute],
    inputs: tuple[Operand, ...],
    outputs: tuple[Ref, ...],
    **changes: Any,
) -> Compute | None:
    params = {**_as_fused(product.call).params, **changes}
    call = _call(product.device, tuple([x.spec for x in inputs]), tuple(params.items()))
    if len({node.device for node in members}) > 1 or not _is_taken(call):
        return None
    names = tuple([name for node in members for name in node.fused or (node.call.op.name,)])
    pinned = any(node.pinned for node in members)
    return Compute(inputs, outputs, product.source, call, pinned, names, why=product.why)


def _as_fused(call: Call) -> Call:
    """A product as a ``fused_product``, which may have no neighbours."""
    if call.op is FUSED_PRODUCT:
        return call
    params = {"product": call.op, "options": tuple(call.params.items()), "count": len(call.inputs)}
    params |= {"eps": None, "epilogue": None, "parts": 1, "shape": call.outputs[0].shape}
    return _call(call.device, call.inputs, tuple(params.items()))


@lru_cache(maxsize=SIGNATURES_KEPT)
def _call(device: Device, inputs: tuple[Spec, ...], params: tuple[tuple[str, Any], ...]) -> Call:
    """Equal calls are one object, so that the layers of a network share a kernel."""
    return FUSED_PRODUCT.rule(FUSED_PRODUCT, device, *inputs, **dict(params))


@lru_cache(maxsize=SIGNATURES_KEPT)
def _is_taken(call: Call) -> bool:
    backend = call.device.runtime
    return isinstance(backend, FusesProducts) and backend.takes_neighbours(call)
