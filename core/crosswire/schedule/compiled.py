"""A graph's way through the passes, and what runs the outcome."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from crosswire.plugin import Device
from crosswire.plugin.lengths import varying_lengths
from crosswire.runtime import policy
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER
from crosswire.schedule.graph import Graph, uncollected
from crosswire.schedule.passes.fuse import Fusability, fuse
from crosswire.schedule.passes.layouts import with_channels_last
from crosswire.schedule.passes.lower import has_kernels, inline, lower
from crosswire.schedule.passes.merging import merged
from crosswire.schedule.passes.products import with_prologues
from crosswire.schedule.passes.simplify import simplify
from crosswire.schedule.passes.stage import stage
from crosswire.schedule.placing.place import place
from crosswire.schedule.running import memory
from crosswire.schedule.running.direct import direct
from crosswire.schedule.running.replay import Replay


@contextmanager
def compiling() -> Iterator[None]:
    """Where the passes run."""
    with uncollected(), EAGER.installed(), varying_lengths(False):
        yield


def optimize(graph: Graph, devices: Sequence[Device], once: bool = False) -> Graph:
    """All passes, in order. ``once`` says that the graph will not run often, for its length."""
    try:
        fusable = Fusability()
        return finished(ways(graph, devices, fusable, once), fusable)
    finally:
        graph.tape.open = False


def ways(
    graph: Graph, devices: Sequence[Device], fusable: Fusability, once: bool
) -> Iterator[Graph]:
    """The passes that choose the kernels. They give the quickest way first."""
    graph = simplify(graph)
    if devices:
        most_read = min(memory.room(device, 1 / 3) for device in devices)
        graph = place(fuse(graph, fusable, most_read), devices)
    graph = with_prologues(with_channels_last(graph, fusable), fusable)
    return merged(inline(graph, fusable), fusable, once)


def finished(graphs: Iterable[Graph], fusable: Fusability, tidy: bool = True) -> Graph:
    """The first of these that the devices take, after the remaining passes."""
    graph = next(filter(has_kernels, map(stage, graphs)))
    return lower(memory.with_results_copied(graph), fusable, tidy)


class Compiled:
    """Runs an optimised graph, from any number of threads."""

    def __init__(self, graph: Graph) -> None:
        self.replay = Replay(graph)
        self.direct: Callable[[Sequence[Any]], Array] | None = (
            None if graph.fallbacks else direct(graph)
        )
        """From the arguments and then the numbers to the one result, if one kernel makes it."""
        self._fallbacks = [(r.call.op.name, r.call.device, r.reasons) for r in graph.fallbacks]

    def __call__(self, arrays: list[Array], numbers: list[Any], profiled: bool) -> list[Array]:
        if self.direct and not profiled:
            return [self.direct(arrays + numbers)]
        for fallback in self._fallbacks:
            policy.permit_host(*fallback)
        return self.replay(arrays, numbers, profiled)
