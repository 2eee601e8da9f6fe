"""Cuts a graph into runs, each for one device or link, and says which must wait for which."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from crosswire.schedule.graph import Buffer, Compute, Copy, Graph, Node, queues, traffic

LEAST_OVERLAP = 4_000_000
"""Bytes plus operations, about 100 µs of a CPU. Handing runs to threads costs about as much."""


@dataclass
class Run:
    lane: str
    nodes: list[Node]
    after: set[int] = field(default_factory=set)
    """The runs of other lanes that must be done first."""


def split(graph: Graph) -> tuple[list[Run], bool]:
    """Runs in an order that is right, and whether to give each lane's to a thread."""
    if len({node.device for node in graph.nodes}) == 1 and Copy not in map(type, graph.nodes):
        return [Run(graph.nodes[0].lane, list(graph.nodes))], False
    in_turn = [Run(lane, list(run)) for lane, run in groupby(graph.nodes, lambda node: node.lane)]
    if len(in_turn) < 2 or graph.tight:
        return in_turn, False
    runs = _by_lane(_copies_first(graph))
    return (runs, True) if _overlap(runs) >= LEAST_OVERLAP else (in_turn, False)


def _copies_first(graph: Graph) -> list[Node]:
    """The nodes, with each copy as early as it can be."""
    written: dict[Buffer, int] = {}
    ranks: dict[Node, tuple[int, int]] = {}
    for position, node in enumerate(graph.nodes):
        after = written.get(node.reads[0], -1) if isinstance(node, Copy) else position
        ranks[node] = after, position
        written.update(dict.fromkeys(node.writes, after))
    return sorted(graph.nodes, key=ranks.__getitem__)


def _predecessors(nodes: list[Node]) -> dict[Node, set[Node]]:
    """For each node, those of other lanes that it must follow."""
    writer: dict[Buffer, Node] = {}
    readers: defaultdict[Buffer, dict[str, Node]] = defaultdict(dict)
    leaving: defaultdict[str, list[Node]] = defaultdict(list)
    found = {}
    for node in nodes:
        # A copy waits for all that its origin has queued, so later work is queued after it.
        before = set(leaving.pop(node.lane, ()))
        before.update(writer[b] for b in (*node.reads, *node.writes) if b in writer)
        for buffer in node.writes:
            before.update(readers.pop(buffer, {}).values())
            writer[buffer] = node
        for buffer in node.reads:
            readers[buffer][node.lane] = node
        if isinstance(node, Copy) and queues(node.origin):
            leaving[str(node.origin)].append(node)
        found[node] = {other for other in before if other.lane != node.lane}
    return found


def _by_lane(nodes: list[Node]) -> list[Run]:
    before = _predecessors(nodes)
    awaited = {other for others in before.values() for other in others}
    runs: list[Run] = []
    growing: dict[str, int] = {}
    run_of: dict[Node, int] = {}
    waited: defaultdict[str, set[int]] = defaultdict(set)
    for node in nodes:
        after = {run_of[other] for other in before[node]} - waited[node.lane]
        if after or node.lane not in growing:
            growing[node.lane] = len(runs)
            runs.append(Run(node.lane, [], after))
            waited[node.lane] |= after
        run_of[node] = growing.pop(node.lane) if node in awaited else growing[node.lane]
        runs[run_of[node]].nodes.append(node)
    return runs


def _overlap(runs: list[Run]) -> int:
    """How much of the work lies off the longest path."""
    ends: list[int] = []
    clocks: defaultdict[str, int] = defaultdict(int)
    total = 0
    for run in runs:
        work = sum(map(_work, run.nodes))
        clocks[run.lane] = max([clocks[run.lane], *[ends[i] for i in run.after]]) + work
        ends.append(clocks[run.lane])
        total += work
    return total - max(ends)


def _work(node: Node) -> int:
    if isinstance(node, Compute):
        return traffic(node.call) + node.call.operations
    return 2 * node.outputs[0].spec.nbytes
