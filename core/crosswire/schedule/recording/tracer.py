"""Records a function on stand-ins for its arguments, so that it can read no value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from crosswire.errors import TraceError
from crosswire.plugin import Device, HostArray, Op, Spec
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import EAGER, converted
from crosswire.runtime.explain import Rehearsal
from crosswire.schedule.graph import Buffer, Graph, Node, Ref
from crosswire.schedule.recording.graphs import Nodes
from crosswire.schedule.recording.numbers import Tape
from crosswire.schedule.recording.record import Body, Code, Record, Recorded, Signature, local
from crosswire.schedule.recording.recorder import Recorder
from crosswire.schedule.recording.sources import source

SHORT_LAUNCH = 16 << 20
"""Bytes plus operations. A large GPU does this much while Python records an op on a few views."""


class Traced(Recorded, Abstract):
    """An argument or a result of a `Trace`."""

    __slots__ = ()

    def _shown(self) -> str:
        if isinstance(local.record, Trace):
            local.record.made_text = True
        return super()._shown()


class TooLong(TraceError):
    """A trace has reached its limit of ops."""

    def __init__(self, limit: float) -> None:
        super().__init__(f"it has more than {limit:,} ops")
        self.limit = limit


class Trace(Record):
    """Its inputs are the stand-ins, and then the roots of the real arrays that it has captured."""

    placeholder = Traced

    def __init__(self, tape: Tape, limit: float = math.inf, most_launches: float = 0) -> None:
        """``most_launches`` replaces the limit, if the ops up to that are mostly short launches."""
        super().__init__()
        self._most_launches = most_launches
        self.tape, self.attention, self.watching = tape, limit, True
        self.constants: set[int] = set()
        """The `id` of each input that was uploaded during the trace."""
        self.written: set[int] = set()
        """The `id` of each root that it writes in place."""
        self.checks: list[tuple[Array, Callable[[], Exception]]] = []
        """The arguments of each `Dispatcher.raise_if`."""
        self.made_text = False
        """Whether a traced array was turned into a string, which lacks its values."""

    def argument(self, spec: Spec) -> Traced:
        """A stand-in for an array that each replay is given."""
        self.add_input(stand_in := Traced(spec))
        return stand_in

    @contextmanager
    def recording(self, mixing: bool = False) -> Iterator[Tracer]:
        outer, local.record = local.record, self
        try:
            with Tracer(self, mixing).installed() as tracer:
                yield tracer
        finally:
            local.record = outer

    def attend(self, signature: Signature, operands: Sequence[Any]) -> Any:
        if len(self.entries) >= self.attention:
            if self.attention >= self._most_launches or not self._is_bound_by_launches():
                raise TooLong(self.attention)
            self.attention = self._most_launches
        for position, check in signature.checks:
            check(operands[position])
        self.written.update([id(x._root) for x in signature.written(operands)])
        self.sources[len(self.entries)] = source()
        return self.append(signature, operands, self.code)

    def _is_bound_by_launches(self) -> bool:
        signatures: list[Signature] = [entry[0] for entry in self.entries]
        launches = sum([signature.launches for signature in signatures])
        work = sum([signature.work for signature in signatures])
        return 2 * launches > len(signatures) and work < SHORT_LAUNCH * launches

    def code(self, x: Array) -> Code:
        """The code of any array. The root of a real one is captured."""
        if not self.owns(x):
            x._handle  # noqa: B018 - computes a deferred array, and raises for another trace's
        root = x._root
        code = self.codes.get(id(root)) or self.add_input(root)
        return code if x is root else (code, x._offset)

    admit = code

    def admit_write(self, x: Array) -> bool:
        self.written.add(id(x._root))
        return True

    def nodes(self, arguments: Sequence[Ref], graph: Graph) -> tuple[list[Node], list[Ref]]:
        """The nodes on these arguments, and each code's view. It adds to ``graph.captured``."""
        inputs, nodes = self.input_refs(arguments, graph), Nodes(self.tape)
        return nodes.nodes, nodes.add(self.entries, inputs, self.numbers, self.sources, "")

    def input_refs(self, arguments: Sequence[Ref], graph: Graph) -> list[Ref]:
        """These arguments, and then a view of each array that it adds to ``graph.captured``."""
        inputs = [*arguments]
        if captured := self.inputs[len(arguments) :]:
            known = {id(root): buffer for buffer, root in graph.captured.items()}
            for root in captured:
                kind: Any = "constant" if id(root) in self.constants else "captured"
                buffer = known.get(id(root)) or Buffer(root._spec, kind)
                graph.captured[buffer] = root
                inputs.append(buffer.whole)
        return inputs


class Tracer(Recorder, Rehearsal):
    """The dispatcher of one `Trace`. It asks no plugin."""

    def __init__(self, trace: Trace, mixing: bool) -> None:
        super().__init__(mixing)
        self._trace = trace

    def from_host(self, host: HostArray, device: Device) -> Array:
        constant = EAGER.from_host(host, device)
        self._trace.code(constant)
        self._trace.constants.add(id(constant))
        # The function may write to it or return it. If it does neither, this copy is dropped.
        return converted(constant, constant._spec)

    def raise_if(self, failed: Array, error: Callable[[], Exception]) -> None:
        self._trace.checks.append((failed, error))

    def at_each_call(self, compute: Callable[[], int]) -> Any:
        return self._trace.tape.draw(compute)

    def definition(self, op: Op, specs: Sequence[Spec], params: dict[str, Any]) -> Body | None:
        return definition(op, specs, params, self.mixing)


def definition(op: Op, specs: Sequence[Spec], params: dict[str, Any], mixing: bool) -> Body | None:
    """The entries of a composite function, if it only computes one new, contiguous array."""
    assert op.portable is not None
    trace = Trace(Tape())
    with trace.recording(mixing):
        result = op.portable(*map(trace.argument, specs), **params)
    if len(trace.inputs) > len(specs) or trace.checks or not trace.owns(result):
        return None
    root, spec = result._root, result._spec
    whole = spec.contiguous and spec.nbytes == root.nbytes and spec.dtype == root.dtype
    code = trace.codes[id(root)]
    if code < 0 or not whole:
        return None
    return Body(trace.entries, trace.numbers, code, spec)
