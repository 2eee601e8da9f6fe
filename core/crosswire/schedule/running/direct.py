"""Runs a graph of one kernel as an eager call would, without the frame and steps of a replay."""

from collections.abc import Callable, Sequence
from typing import Any

from crosswire.runtime.array import Array
from crosswire.schedule.graph import Compute, Graph
from crosswire.schedule.running.blame import blame
from crosswire.schedule.running.operands import Binder


def direct(graph: Graph) -> Callable[[Sequence[Any]], Any] | None:
    """From the arguments and the tape's values to the result, if one kernel fills one new array."""
    match graph.nodes, graph.results:
        case [Compute(outputs=[out]) as node], [result] if result.buffer is out.buffer:
            fills_new = node.overwrites and out.spec.contiguous and not out.buffer.external
        case _:
            return None
    if not fills_new or not all(buffer.external for buffer in node.reads):
        return None
    places = {buffer: place for place, buffer in enumerate(graph.arguments)}
    arguments = Binder(graph.captured, len(places)).bind(node.inputs, places).of
    spec, make, run, as_written = out.spec, node.kernel.make, node.kernel.run, result == out
    allocators = [node.device.runtime.allocator(s) for s in (spec, *node.kernel.scratch)]
    first_output = len(node.inputs)

    def call(env: Sequence[Any]) -> Array:
        try:
            args = arguments(env)
            if make is None:
                for allocate in allocators:
                    args.append(allocate())
                run(*args)
                handle = args[first_output]
            else:
                handle = make(*args)
        except Exception as error:
            blame(error, [node])
            raise
        array = Array(spec, handle)
        return array if as_written else array._seen_as(result.spec, result.offset)

    return call
