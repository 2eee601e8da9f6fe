"""Which results of other devices each node must wait for.

A product or a reduction can run while another device computes. So no pass joins it to a later node
that waits for more of these results than it does.
"""

import operator
from collections import defaultdict
from functools import reduce
from itertools import count

from crosswire.schedule.graph import Buffer, Copy, Graph, Node


def awaited(graph: Graph) -> defaultdict[Node, int]:
    """For each node, a bit for each result of another device that it depends on."""
    of_node, of_buffer, copies = defaultdict[Node, int](int), dict[Buffer, int](), count()
    for node in graph.nodes if Copy in map(type, graph.nodes) else ():
        computed = [of_buffer[buffer] for buffer in node.reads if buffer in of_buffer]
        own = 1 << next(copies) if type(node) is Copy and computed else 0
        of_node[node] = reduce(operator.or_, computed, own)
        of_buffer.update(dict.fromkeys(node.writes, of_node[node]))
    return of_node
