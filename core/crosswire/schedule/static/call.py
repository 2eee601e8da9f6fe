"""One trace of a function, which later calls replay without running its Python."""

import gc
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

from crosswire.errors import TraceError
from crosswire.ops.sparse import CSR_RMATMUL
from crosswire.plugin import Device, Spec
from crosswire.runtime import pending
from crosswire.runtime.array import Array, Placeholder
from crosswire.runtime.dispatch import active, converted
from crosswire.schedule.compiled import Compiled, compiling, optimize
from crosswire.schedule.graph import Buffer, Compute, Graph, on, uncollected
from crosswire.schedule.passes.simplify import prune
from crosswire.schedule.recording.numbers import Tape, TracedNumber
from crosswire.schedule.recording.record import as_root, fill_root
from crosswire.schedule.recording.recorder import may_raise
from crosswire.schedule.recording.tracer import Trace
from crosswire.schedule.static import data, statements
from crosswire.schedule.static.aliasing import Aliasing
from crosswire.schedule.static.proof import Check, Proof
from crosswire.schedule.static.trees import Form, Leaves, flatten, unflatten

MOST_PROVEN_OPS = 1 << 14
"""A longer function runs its Python, so that its record can be cut and memory stays bounded."""
MOST_PROVEN_LAUNCHES = 1 << 19
"""The same where the ops are short launches, which take many times as long as their replay."""
VALUES_PER_OP = 4
"""Checking this many values takes about as long as recording one op."""
FREE_VALUES = 64


class _Output(NamedTuple):
    """An array of the result, by the array that it is or is a view of."""

    origin: int
    """Among the graph's results, and then the arguments; or, if negative, among the fixed ones."""
    spec: Spec | None = None
    offset: int = 0


class StaticCall:
    """A function, traced for the form of its arguments, which is ``(args, kwargs)``.

    With a ``proof`` the trace must not differ from running the function in any way, and whatever
    would is a `TraceError`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        form: Form,
        given: Leaves,
        devices: Sequence[Device],
        proof: Proof | None,
        most_launches: int,
    ) -> None:
        self.tape = Tape()
        self.holds: Check | None = proof.unchanged() if proof else None
        trace = Trace(self.tape, MOST_PROVEN_OPS if proof else math.inf, most_launches)
        try:
            with uncollected(bool(proof)), trace.recording(bool(devices)):
                results = self._trace(function, form, given, trace, proof)
            self.kept = None if proof else _kept(trace, len(given.arrays), results)
            """A trace whose arrays the function has kept. It is run once, to give them values."""
            self._results = results
            with compiling():
                aliasing = self._compile(trace, given.arrays, devices, proven=bool(proof))
        finally:
            self.tape.open = False
        self._aliasing = aliasing
        self.aliased = aliasing.found if aliasing.possible else None
        self._captured = [] if proof else trace.inputs[len(given.arrays) :]  # For their `id`.
        self._pack = self._packing()
        alone = self._pack is _only and not self.tape.draws
        self.direct = self.compiled.direct if alone else None

    def _packing(self) -> Callable[[list[Array]], Any] | None:
        """A short way from the graph's results to the function's, if they are just those."""
        form, count = self._form, len(self._results)
        in_order = self._outputs == [*map(_Output, range(count))] and len(self._order) == count
        if self.kept or self._checks or not in_order:
            return None
        if type(form) is Spec:
            return _only
        if form == (None, (type(None), None)):
            return lambda results: None
        flat = type(form) is tuple and form[0] in (tuple, list)
        if flat and all(type(child) is Spec for child in form[2:]):
            return lambda results: form[0](map(as_root, results))
        return None

    def _compile(
        self, trace: Trace, arrays: list[Array], devices: Sequence[Device], proven: bool
    ) -> Aliasing:
        """Its first graph is freed when this returns, before the garbage collector can walk it."""
        graph = Graph(self.tape, [Buffer(x._spec, "argument") for x in arrays])
        self.is_long = proven and len(trace.entries) > MOST_PROVEN_OPS
        if self.is_long:
            graph = statements.planned(trace, graph, self._results)
        else:
            nodes, refs = trace.nodes([buffer.whole for buffer in graph.arguments], graph)
            graph = replace(graph, nodes=nodes, results=[refs[code] for code in self._results])
        aliasing = Aliasing(graph)
        if proven and self._checks and aliasing.possible:
            raise TraceError("it writes arrays, and may raise for their values")
        if proven and self._checks and self.tape.draws:
            raise TraceError("it draws random numbers, and may raise for an array's values")
        if not self.is_long:
            if proven and _drops_a_check(graph):
                raise TraceError("it never uses the result of an op that may raise for its values")
            graph = optimize(graph, devices)
        self.watched = _hold_weakly(graph) if proven else []
        self.compiled = Compiled(graph)
        return aliasing

    def _trace(
        self,
        function: Callable[..., Any],
        form: Form,
        given: Leaves,
        trace: Trace,
        proof: Proof | None,
    ) -> list[int]:
        """Run the function, and note how to build its result. Give the codes of the graph's."""
        arrays = [_stand_in(x, trace) for x in given.arrays]
        floats = [self.tape.argument(value) for value in given.floats]
        args, kwargs = unflatten(form, iter(arrays), iter(floats), iter(given.others))
        before, parts = _contents(args, kwargs), _parts((args, kwargs))[1:]
        result = function(*args, **kwargs)
        # An inner list may also have been replaced by an equal one, as in `state["log"] = []`.
        if _contents(args, kwargs) != before or (
            proof and not all(map(is_, parts, _parts((args, kwargs))[1:]))
        ):
            raise TraceError(
                "a function with static=True changed a list or dict that it was given, which its "
                "caller would not see: update the arrays in place (`state['x'] += 1`), or return "
                "a new one"
            )
        returned = Leaves([], [], [])
        self._form = flatten(result, returned, id)
        self._floats = [self.tape.place_of(x) for x in returned.floats]
        self._others = returned.others
        if proof:
            _refuse_differences(result, (args, kwargs), proof, trace)
        else:
            # No later call may overwrite a result, as it would if that were its state.
            returned.arrays[:] = [
                converted(x, x._spec.dense())
                if id(x._root) in trace.written and not trace.owns(x)
                else x
                for x in returned.arrays
            ]
        outputs = [*returned.arrays, *[failed for failed, _ in trace.checks]]
        self._checks = [error for _, error in trace.checks]
        trace.checks.clear()
        distinct = {id(x): x for x in outputs}
        places = {key: place for place, key in enumerate(distinct)}
        self._order = [places[id(x)] for x in outputs]
        codes = [trace.codes[id(x._root)] for x in distinct.values() if trace.owns(x)]
        results = {code: i for i, code in enumerate(dict.fromkeys(c for c in codes if c > 0))}
        self._fixed, self._outputs = [], []
        captured = set(map(id, proof.captured)) if proof else None
        for x in distinct.values():
            if not trace.owns(x):
                trace.code(x)
                self._fixed.append(x)
                # A view that the function takes is a new object at each call, with its own flags.
                taken = captured is not None and x._base is not None and id(x) not in captured
                self._outputs.append(_Output(-len(self._fixed), x._spec if taken else None))
                continue
            code = trace.codes[id(x._root)]
            origin = results[code] if code > 0 else len(results) + ~code
            whole = x._base is None if code > 0 else x is arrays[~code]
            self._outputs.append(_Output(origin) if whole else _Output(origin, x._spec, x._offset))
        self._fixed.reverse()
        return list(results)

    def __call__(self, arrays: list[Array], numbers: list[Any], profiled: bool) -> Any:
        if pending.OPEN:
            self._settle(arrays)
        results = self.compiled(arrays, self.tape.drawn(numbers), profiled)
        if self._pack:
            return self._pack(results)
        if self.kept:
            raise _filled(self.kept, arrays, dict(zip(self._results, results, strict=True)))
        pool = [*map(as_root, results), *arrays, *self._fixed]
        made = [
            pool[origin]
            if spec is None
            else pool[origin]._seen_as(on(spec, pool[origin].device), offset)
            for origin, spec, offset in self._outputs
        ]
        outputs = [made[place] for place in self._order]
        for failed, error in zip(
            outputs[len(outputs) - len(self._checks) :], self._checks, strict=True
        ):
            active().raise_if(failed, error)
        floats = map(numbers.__getitem__, self._floats)
        return unflatten(self._form, iter(outputs), floats, iter(self._others))

    def _settle(self, arrays: list[Array]) -> None:
        """Run what jitted calls in progress have deferred on this call's arrays."""
        aliasing = self._aliasing
        pending.settle(arrays, [arrays[i] for i in aliasing.arguments])
        pending.settle_roots(aliasing.captured.ids, aliasing.targets.ids)


def _only(results: list[Array]) -> Array:
    return results[0] if results[0]._base is None else as_root(results[0])


def _stand_in(x: Array, trace: Trace) -> Array:
    root = trace.argument(x._spec)
    return root if x._base is None or x._spec.ndim else root._seen_as(x._spec)


def _contents(args: Any, kwargs: Any) -> tuple[Form, list[int]]:
    """The form of the arguments, and the identity of each of their leaves."""
    leaves = Leaves([], [], [])
    return flatten((args, kwargs), leaves, id), [*map(id, chain(*leaves))]


def _refuse_differences(result: Any, arguments: Any, proof: Proof, trace: Trace) -> None:
    """Raise where a replay would not give what the function gives, or would be slower."""
    if len(proof.captured) + len(proof.given) > VALUES_PER_OP * len(trace.entries) + FREE_VALUES:
        raise TraceError(
            "it reaches so many values that checking them takes longer than running it"
        )
    if any(entry[0].call and entry[0].call.op is CSR_RMATMUL for entry in trace.entries):
        raise TraceError(
            "it transposes a sparse argument, which keeps its transpose if Python runs"
        )
    if trace.made_text:
        raise TraceError("it makes text of an array")
    parts, seen = _parts(result), {id(x) for x in (*_parts(arguments), *proof.captured)}
    mutable = [
        id(x) for x in parts if type(x) in (list, dict) or hasattr(x, "__crosswire_flatten__")
    ]
    if len(set(mutable)) < len(mutable) or not seen.isdisjoint(mutable):
        raise TraceError("it returns a container that exists outside its result")
    for x in parts:
        # A string may show an array's values, and a generator is no value that can be copied.
        if not (isinstance(x, float) or data.is_data(x)) or isinstance(x, str | bytes | slice):
            raise TraceError(f"it returns {data.described(x)}")
        if isinstance(x, dict) and TracedNumber in map(type, _parts([*x])):
            raise TraceError("it returns a dict with a float argument as a key")
        if isinstance(x, Array) and trace.owns(x) and x._root._read_only:
            raise TraceError("it returns a new array that is read-only")


def _drops_a_check(graph: Graph) -> bool:
    """Whether dead work includes an op that eager code could fail in, as for a bad index."""
    fallible = {node for node in graph.nodes if type(node) is Compute and may_raise(node.call)}
    return bool(fallible) and not fallible.issubset(prune(graph).nodes)


def _parts(x: Any) -> list[Any]:
    """A value and all that its tuples, lists and dicts hold."""
    found = [x]
    for part in found:
        if isinstance(part, tuple | list | dict):
            found += part.values() if isinstance(part, dict) else part
    return found


def _kept(trace: Trace, arguments: int, results: list[int]) -> Trace | None:
    """The trace, if more than garbage refers to its arrays. Those are added to ``results``."""

    def any_kept() -> bool:
        stand_ins = [object(), *trace.inputs[:arguments]]
        yardstick = stand_ins[0]  # noqa: F841 - it has two references, as each stand-in should
        return bool(trace.live() or trace.live(stand_ins))

    if not any_kept() or (gc.collect(), not any_kept())[1]:
        return None
    results += [code for code in trace.live() if code not in results]
    return trace


def _filled(trace: Trace, arrays: list[Array], results: dict[int, Array]) -> TraceError:
    """Give values to the arrays that a function kept, so that its object's state is not lost."""
    for stand_in, x in zip(trace.inputs, arrays, strict=False):
        assert isinstance(stand_in, Placeholder)
        stand_in._become(x)
    for code, result in results.items():
        fill_root(trace.values[code], result)
    trace.fill_views()
    return TraceError(
        "a function with static=True kept an array that it was given or made, which later calls "
        "would not do: return it in a tuple, list or dict, update state in place (`self.pos += 1`, "
        "not `self.pos = self.pos + 1`), or leave out static=True"
    )


def _hold_weakly(graph: Graph) -> list[weakref.ref[Array]]:
    """Keep the memory of captured arrays but not the arrays, so the trace can end with them."""
    watched = []
    for buffer, root in graph.captured.items():
        if buffer.kind == "captured":
            graph.captured[buffer] = Array(root._spec, root._handle)
            watched.append(weakref.ref(root))
    return watched
