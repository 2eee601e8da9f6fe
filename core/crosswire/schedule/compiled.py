"""One trace of a function: through the passes, and then run for as long as it holds."""

import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from crosswire.errors import TraceError
from crosswire.plugin import Device, Spec
from crosswire.runtime import policy
from crosswire.runtime.array import Abstract, Array
from crosswire.schedule.graph import Buffer, Graph, assignment
from crosswire.schedule.passes.absorb import absorb
from crosswire.schedule.passes.fuse import fuse
from crosswire.schedule.passes.lower import inline, lower
from crosswire.schedule.passes.simplify import simplify
from crosswire.schedule.passes.stage import stage
from crosswire.schedule.placing.place import place
from crosswire.schedule.running import memory
from crosswire.schedule.running.direct import direct
from crosswire.schedule.running.replay import Replay
from crosswire.schedule.tracing.aliasing import Aliasing
from crosswire.schedule.tracing.bindings import Binding, Bindings
from crosswire.schedule.tracing.floats import Tape
from crosswire.schedule.tracing.tracer import Tracer
from crosswire.schedule.tracing.trees import Form, Leaves, flatten, unflatten


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The passes make many objects and no cycles. Looking for those would double their time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collecting()
def optimize(graph: Graph, devices: Sequence[Device]) -> Graph:
    """All passes, in order."""
    graph = simplify(graph)
    if devices:
        graph = place(fuse(graph, min(memory.room(d, 1 / 3) for d in devices)), devices)
    return lower(stage(fuse(inline(absorb(graph)))))


class Compiled:
    """A function, traced for the form of its arguments, which is ``(args, kwargs)``."""

    def __init__(
        self, function: Callable[..., Any], form: Form, given: Leaves, devices: Sequence[Device]
    ) -> None:
        bindings = Bindings([function, *given.others])
        graph = Graph(Tape(), [Buffer(x._spec, "argument") for x in given.arrays])
        tracer = Tracer(graph, mixing=bool(devices))
        try:
            graph = self._trace(function, form, given, tracer)
            _refuse_replaced_state(bindings)
            self.leaked = _leaked(tracer)
            graph = optimize(_without_exposed_state(graph), devices)
        except BaseException:
            _restore_replaced_state(bindings)
            raise
        finally:
            graph.tape.open = False
        self.tape = graph.tape
        self.advanced = bindings.advanced()
        self.holds = bindings.check(any(b.kind == "constant" for b in graph.captured))
        aliasing = Aliasing(graph)
        self.aliased = aliasing.found if aliasing.possible else None
        self.watched = _hold_weakly(graph)
        self.replay = Replay(graph)
        self.direct = direct(graph) if type(self._form) is Spec and not graph.fallbacks else None
        self._fallbacks = [(r.call.op.name, r.call.device, r.reasons) for r in graph.fallbacks]

    def _trace(
        self, function: Callable[..., Any], form: Form, given: Leaves, tracer: Tracer
    ) -> Graph:
        graph = tracer.graph
        arrays = [tracer.array(buffer.whole) for buffer in graph.arguments]
        floats = [graph.tape.argument(value) for value in given.floats]
        args, kwargs = unflatten(form, iter(arrays), iter(floats), iter(given.others))
        with tracer.installed():
            result = function(*args, **kwargs)
        after, returned = Leaves([], [], []), Leaves([], [], [])
        flatten((args, kwargs), after, id)
        before = [*arrays, *floats, *given.others]
        if [*map(id, before)] != [id(leaf) for leaves in after for leaf in leaves]:
            raise TraceError(
                "a jitted function changed a list or dict that it was given, which its caller "
                "would not see: update the arrays in place (`state['x'] += 1`), or return a new one"
            )
        self._form = flatten(result, returned, id)
        self._floats = [graph.tape.place_of(x) for x in returned.floats]
        self._others = returned.others
        for other in returned.others:
            _refuse_hidden_results(other)
        return replace(graph, nodes=tracer.nodes, results=[*map(tracer.ref, returned.arrays)])

    def __call__(self, arrays: list[Array], numbers: list[Any], profiled: bool) -> Any:
        for fallback in self._fallbacks:
            policy.permit_host(*fallback)
        results = self.replay(arrays, numbers, profiled)
        if type(self._form) is Spec:
            return results[0]
        floats = map(numbers.__getitem__, self._floats)
        return unflatten(self._form, iter(results), floats, iter(self._others))


def _leaked(tracer: Tracer) -> bool:
    """Whether something other than garbage has kept a traced array."""
    if tracer.outlived():
        gc.collect()
    return tracer.outlived()


def _refuse_hidden_results(x: Any) -> None:
    if any(isinstance(b.value, Abstract) for b in Bindings([getattr(x, "__dict__", x)]).found):
        raise TraceError(
            f"a jitted function cannot return arrays inside a {type(x).__name__}: "
            "use tuples, named tuples, lists and dicts"
        )


def _restore_replaced_state(bindings: Bindings) -> list[Binding]:
    replaced = [
        binding
        for binding in bindings.found
        if type(binding.value) is Array and isinstance(binding.current, Abstract)
    ]
    for binding in replaced:
        binding.restore()
    return replaced


def _refuse_replaced_state(bindings: Bindings) -> None:
    if replaced := _restore_replaced_state(bindings):
        name = replaced[0].key if isinstance(replaced[0].holder, dict) else replaced[0].name or "x"
        raise TraceError(
            f"a jitted function replaced the array {name!r} by a traced array, which would outlive "
            f"its trace: update it in place (`{name} += 1` or `{name}[...] = ...`), or return it"
        )


def _without_exposed_state(graph: Graph) -> Graph:
    """Return copies of the captured arrays that the graph writes, as the next call would too."""
    written = graph.last_writes()
    nodes, results = [*graph.nodes], []
    for ref in graph.results:
        if ref.buffer.kind == "captured" and ref.buffer in written and ref.spec.size:
            nodes.append(assignment(Buffer(ref.spec.dense()).whole, ref))
            ref = nodes[-1].outputs[0]
        results.append(ref)
    return replace(graph, nodes=nodes, results=results)


def _hold_weakly(graph: Graph) -> list[weakref.ref[Array]]:
    """Keep the memory of captured arrays but not the arrays, whose end then shows a rebinding."""
    used = {buffer for _, buffer in graph.touches()}
    returned = {ref.buffer for ref in graph.results}
    watched = []
    for buffer in [b for b in graph.captured if b not in returned]:
        root = graph.captured.pop(buffer)
        if buffer in used:
            graph.captured[buffer] = Array(root._spec, root._handle)
            watched.append(weakref.ref(root))
    return watched
