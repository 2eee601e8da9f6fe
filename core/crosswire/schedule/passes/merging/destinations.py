"""Has kernels store their results where ``stack`` or ``concat`` would copy them.

A temporary then lives inside the array that is put together. No other write reaches its place, so
its readers find it there unchanged.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from crosswire.ops.elementwise import ASTYPE
from crosswire.ops.fused import LOOPS
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Ref, processor_of

ALIGNMENT = 16
"""Bytes. At other places, kernels would lose their vector loads and stores."""


def stored_in_place(graph: Graph) -> Graph:
    copies = [node for node in graph.nodes if not node.overwrites and _is_plain_copy(node)]
    if not copies:
        return graph
    writers = defaultdict[Buffer, list[Node]](list)
    for node in graph.nodes:
        for buffer in node.writes:
            writers[buffer].append(node)
    wholes = {b for b in {node.writes[0] for node in copies} if _is_put_together(b, writers[b])}
    wholes.difference_update(_read_early(graph))
    results = {result.buffer for result in graph.results}
    places: dict[Buffer, Ref] = {}
    dropped = set()
    for node in copies:
        (part,), (place,) = node.reads, node.outputs
        is_free = part not in places and part not in results and _is_computed(part, writers[part])
        if is_free and place.buffer in wholes:
            places[part] = place
            dropped.add(node)
    return replace(graph, nodes=[_moved(n, places) for n in graph.nodes if n not in dropped])


def _is_plain_copy(node: Node) -> bool:
    """Whether it copies all of a temporary, as it is, to an aligned run of memory."""
    if type(node) is not Compute or node.call.op is not ASTYPE or not processor_of(node.device):
        return False
    (x,), (out,) = node.inputs, node.outputs
    if type(x) is not Ref or x.buffer.external or not x.covers:
        return False
    are_runs = x.spec.contiguous and out.spec.contiguous and x.spec.size == out.spec.size
    dtypes = {each.spec.dtype for each in (x, x.buffer, out, out.buffer)}
    return are_runs and len(dtypes) == 1 and out.offset * out.spec.itemsize % ALIGNMENT == 0


def _is_put_together(buffer: Buffer, writers: list[Node]) -> bool:
    """Whether it is a temporary, all of whose writes go to separate runs of its memory."""
    views = [out for node in set(writers) for out in node.outputs if out.buffer is buffer]
    if buffer.external or not all(x.spec.contiguous for x in views):
        return False
    runs = sorted([(x.offset * x.spec.itemsize, x.spec.nbytes) for x in views])
    return all(start + length <= later for (start, length), (later, _) in pairwise(runs))


def _read_early(graph: Graph) -> Iterator[Buffer]:
    """The buffers that are read before their last write, or by it."""
    last = graph.last_writes()
    return (b for k, node in enumerate(graph.nodes) for b in node.reads if last.get(b, -1) >= k)


def _is_computed(buffer: Buffer, writers: list[Node]) -> bool:
    """Whether one generated kernel fills a buffer. A library's call may allocate its own result."""
    match writers:
        case [Compute(call=call, outputs=outputs)] if any(
            x.buffer is buffer and x.covers for x in outputs
        ):
            return call.op is LOOPS or call.program is not None
    return False


def _moved(node: Node, places: dict[Buffer, Ref]) -> Node:
    def moved(x: Any) -> Any:
        if type(x) is not Ref or (place := places.get(x.buffer)) is None:
            return x
        start = place.offset * place.spec.itemsize // x.spec.itemsize
        return Ref(place.buffer, x.spec, start + x.offset)

    if places.keys().isdisjoint(node.buffers):
        return node
    return node.with_operands(tuple(map(moved, node.inputs)), tuple(map(moved, node.outputs)))
