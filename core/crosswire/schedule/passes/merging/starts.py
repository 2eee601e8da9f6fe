"""Searches for mergers from several fusions of a graph, and keeps the best outcome.

`fuse` puts what follows a reduction into the same kernel, and no move takes a kernel apart. But
that work may do better in a later kernel, which then needs only the totals.
"""

from crosswire.ops.fused import FUSED, LOOPS
from crosswire.schedule.graph import Compute, Graph
from crosswire.schedule.passes.fuse import Fusability, Walks, fuse, is_large_walk, is_long_walk
from crosswire.schedule.passes.merging.definitions import definition
from crosswire.schedule.passes.merging.moves import Search
from crosswire.schedule.passes.products import with_epilogues

LEAST_GAINS = {is_long_walk: 0, is_large_walk: 0.1}
"""By the reductions after which its kernels end: the share of the time that a start must save.
The kernels for rows that fit in a cache are tuned, so a close call goes to them."""


def searched(graph: Graph, fused: Graph, fusable: Fusability, smallest: int) -> Graph:
    """``fused`` is the usual fusion of the graph."""
    search = Search(fused, fusable, smallest)
    time, best = search.run(), search.kernels.graph()
    for ends, gain in LEAST_GAINS.items():
        if _reductions(fused, ends) if ends is is_long_walk else _stores_rows(best):
            start = with_epilogues(fuse(graph, fusable, ends=ends), fusable)
            search = Search(start, fusable, smallest)
            if (other := search.run()) < (1 - gain) * time:
                time, best = other, search.kernels.graph()
    return best


def _reductions(graph: Graph, test: Walks) -> list[Compute]:
    fused = [node for node in graph.nodes if type(node) is Compute and node.call.op is FUSED]
    return [node for node in fused if test(node.call.shape, node.call.params["axis"])]


def _stores_rows(graph: Graph) -> bool:
    """Whether a kernel that reduces rows also stores them, for readers that could compute them."""
    rows = {
        out.buffer
        for node in _reductions(graph, is_large_walk)
        for out in node.outputs
        if out.spec.shape == node.call.shape and not out.buffer.external
    }
    rows -= {result.buffer for result in graph.results}
    for node in graph.nodes:
        if not (type(node) is Compute and (node.call.op is LOOPS or definition(node.call))):
            rows.difference_update(node.reads)
    return bool(rows)
