"""Merges kernels into loop programs, wherever the cost model says that this saves time.

It follows `fuse`, whose kernels stay as they are unless they are merged.

| Module | Job |
|---|---|
| `definitions`, `pieces` | each op as loops, and arrays that several ops fill |
| `inlining` | the loop program for some outputs, with some temporaries computed in passing |
| `kernels` | the kernels of a graph as it is being merged, and which mergers keep its meaning |
| `moves`, `starts` | the search for the mergers that pay, and the graphs that it starts from |
| `destinations` | results that are stored where a ``stack`` would copy them |
| `rounds`, `bundles` | independent small kernels, side by side in one launch |
"""

from collections.abc import Iterator

from crosswire.plugin import Call
from crosswire.schedule.graph import Compute, Graph, processor_of
from crosswire.schedule.passes.fuse import Fusability, fuse
from crosswire.schedule.passes.merging.destinations import stored_in_place
from crosswire.schedule.passes.products import with_epilogues

SMALLEST = 128 << 10
"""Bytes. A graph whose nodes all move fewer would not repay the planning, even in many calls."""
FEWEST_BUNDLED = 8
"""In such a graph, fewer independent kernels than this are left as they are."""
OPERATIONS_PER_BYTE = 8
PLANNING_US = 2000
"""For each op, with its share of writing the kernels."""


def merged(graph: Graph, fusable: Fusability, once: bool) -> Iterator[Graph]:
    """The graph in its quickest form, and then in plainer ones, for a device that refuses a kernel.

    A graph that is to run ``once`` is merged only if it takes longer than that planning.
    """
    best = fused = with_epilogues(fuse(graph, fusable), fusable)
    large = [
        node.call
        for node in fused.nodes
        if type(node) is Compute and _work(node.call) >= SMALLEST and processor_of(node.device)
    ]
    if large and not (once and sum(map(_microseconds, large)) < PLANNING_US * len(graph.nodes)):
        # Small programs never need to import it.
        from crosswire.schedule.passes.merging.starts import searched

        best = searched(graph, fused, fusable, SMALLEST // 4)
    best = stored_in_place(best)
    fewest = 2 if large else FEWEST_BUNDLED
    if not (once or graph.tight) and len(best.nodes) >= fewest and _is_on_a_gpu(best):
        from crosswire.schedule.passes.merging.bundles import bundled

        yield bundled(best, fusable, fewest)
    yield from (best, fused)


def _is_on_a_gpu(graph: Graph) -> bool:
    processors = map(processor_of, {node.device for node in graph.nodes})
    return any(each and not each.in_vectors for each in processors)


def _work(call: Call) -> int:
    return max(call.nbytes, call.operations // OPERATIONS_PER_BYTE)


def _microseconds(call: Call) -> float:
    processor = processor_of(call.device)
    assert processor is not None
    return _work(call) / processor.bytes_per_us
