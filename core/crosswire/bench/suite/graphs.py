"""Programs on graphs, given as lists of edges, tables of neighbours or dense matrices."""

from typing import Any

import numpy as np

from crosswire.bench.suite.program import Draw, program


def _edges(r: Draw, nodes: int, edges: int) -> list[Any]:
    sources, targets = r.indices(2, edges, below=nodes)
    return [sources, targets, np.bincount(sources, minlength=nodes).clip(1).astype(np.float32)]


@program(_edges, gpu=(2**18, 2**22), cpu=(2**15, 2**19), tiny=(7, 29))
def pagerank(xp: Any, sources: Any, targets: Any, degree: Any) -> Any:
    nodes = degree.shape[0]
    rank = xp.ones_like(degree) / nodes
    for _ in range(5):
        rank = 0.15 / nodes + 0.85 * xp.segment_sum((rank / degree)[sources], targets, nodes)
    return rank


@program(lambda r, n: [r.uniform(n, n, low=0.01) ** 2], gpu=(768,), cpu=(320,), tiny=(7,))
def shortest_paths(xp: Any, distance: Any) -> Any:
    for _ in range(3):
        by_way = xp.min(distance[:, :, None] + distance[None, :, :], axis=1)
        distance = xp.minimum(distance, by_way)
    return distance


def _neighbourhoods(r: Draw, nodes: int, degree: int, width: int) -> list[Any]:
    neighbours = r.indices(nodes, degree, below=nodes)
    return [r.normal(nodes, width), neighbours, r.weights(width, width), r.weights(width, 2)]


@program(_neighbourhoods, gpu=(100_000, 16, 64), cpu=(10_000, 16, 64), tiny=(11, 3, 5))
def graph_attention(xp: Any, features: Any, neighbours: Any, weight: Any, probes: Any) -> Any:
    hidden = features @ weight
    ends = hidden @ probes
    scores = ends[:, :1] + ends[:, 1][neighbours]
    scores = xp.where(scores > 0, scores, 0.2 * scores)
    shares = xp.exp(scores - xp.max(scores, axis=1, keepdims=True))
    shares = shares / xp.sum(shares, axis=1, keepdims=True)
    return xp.tanh(xp.sum(shares[:, :, None] * hidden[neighbours], axis=1))


PROGRAMS = pagerank, shortest_paths, graph_attention
