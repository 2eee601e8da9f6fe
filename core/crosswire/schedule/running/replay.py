"""Runs a lowered graph, from any number of threads."""

from __future__ import annotations

import weakref
from typing import Any

from crosswire.runtime.array import Array
from crosswire.schedule.graph import Graph, uncollected
from crosswire.schedule.running import memory
from crosswire.schedule.running.operands import Step, getter
from crosswire.schedule.running.split import split
from crosswire.schedule.running.steps import Frame

MOST_IDLE_TRACES = 4
"""The slots of all traces together take at most this many times what one may."""

_HOLDING: weakref.WeakKeyDictionary[Replay, None] = weakref.WeakKeyDictionary()


class Replay:
    """Each call borrows a frame: steps with slots and recordings of their own."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph = memory.with_scratch(graph)
        self.runs, self.threaded = split(graph)
        storage = memory.Storage(graph, [node for run in self.runs for node in run.nodes])
        self._storage, self._blank = storage, [None] * (storage.size - len(graph.arguments))
        self._results = [
            getter(x, storage.kept.get(x.buffer), graph.captured) for x in graph.results
        ]
        self._frames: tuple[list[list[Step]], ...] = ([], [])

    def __call__(self, arrays: list[Array], numbers: list[Any], profiled: bool) -> list[Array]:
        frames = self._frames[profiled]
        try:
            frame = frames.pop()
        except IndexError:
            frame = None
        if frame is None:  # Outside the handler, so that an error here does not come from it.
            self._make_room()
            with uncollected():
                frame = Frame(self.graph, self._storage, profiled).steps(self.runs, self.threaded)
        env = [*arrays, *self._blank, *numbers]
        for step in frame:
            step(env)
        frames.append(frame)
        results = []
        for get in self._results:  # A comprehension would add a tenth to a small replay.
            results.append(get(env))
        return results

    def _make_room(self) -> None:
        """Take the slots of the oldest traces away, where all together hold too much."""
        if not self._storage.held:
            return
        _HOLDING.pop(self, None)
        others = [other for ref in reversed(_HOLDING.keyrefs()) if (other := ref())]
        _HOLDING[self] = None
        for device, total in self._storage.held.items():
            limit = MOST_IDLE_TRACES * memory.allowance(device)
            for other in others:
                total += other._storage.held[device]
                if total > limit and other._storage.held[device]:
                    _HOLDING.pop(other, None)
                    for frames in other._frames:
                        frames.clear()
