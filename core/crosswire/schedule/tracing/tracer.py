"""Runs a function on specs alone, and writes down each call as a node."""

import sys
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import Call, Device, HostArray, Op, Spec
from crosswire.runtime import runners
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import EAGER, converted
from crosswire.runtime.explain import Rehearsal
from crosswire.runtime.routing import needs_no_kernel, resolve
from crosswire.runtime.runners import Runner
from crosswire.runtime.signature import typed_call
from crosswire.schedule.graph import Buffer, Compute, Copy, Graph, Node, Operand, Ref, Scalar, on
from crosswire.schedule.tracing.floats import TracedFloat


class Traced(Abstract):
    """The root of a buffer's views."""

    __slots__ = ("buffer", "tracer")
    buffer: Buffer
    tracer: "weakref.ref[Tracer]"


class Tracer(Rehearsal):
    """Adds to ``nodes``, without asking any plugin.

    With ``mixing``, a call may have operands of several devices. It is typed for the device of the
    first, and placement inserts the copies.
    """

    def __init__(self, graph: Graph, mixing: bool = False) -> None:
        super().__init__()
        self.graph, self.mixing = graph, mixing
        self.nodes: list[Node] = []
        self._roots: list[weakref.ref[Traced]] = []
        self._captured = {id(array): buffer for buffer, array in graph.captured.items()}
        self._pinned: set[Buffer] = set()

    def array(self, ref: Ref) -> Array:
        """What stands for a view in the traced function."""
        root = Traced(ref.buffer.spec)
        root.buffer, root.tracer = ref.buffer, weakref.ref(self)
        self._roots.append(weakref.ref(root))
        return root if ref == ref.buffer.whole else Abstract(ref.spec, root, ref.offset)

    def operand(self, x: Operand) -> Any:
        """What stands for a view or a number."""
        if isinstance(x, Ref):
            return self.array(x)
        return TracedFloat(self.graph.tape, x.value) if isinstance(x.value, int) else x.constant

    def ref(self, x: Array, spec: Spec | None = None) -> Ref:
        """The view that an array stands for. A real array is captured."""
        root = x._root
        if type(root) is Traced and root.tracer() is self:
            buffer = root.buffer
        else:
            buffer = self._captured.get(id(root)) or self._capture(
                root, Buffer(root._spec, "captured")
            )
        return Ref(buffer, spec or x._spec, x._offset)

    def _capture(self, root: Array, buffer: Buffer) -> Buffer:
        root._handle  # noqa: B018 - raises for an array of another trace
        self._captured[id(root)], self.graph.captured[buffer] = buffer, root
        return buffer

    def outlived(self) -> bool:
        """Whether any traced array still exists."""
        return any(root() is not None for root in self._roots)

    def empty(self, spec: Spec) -> Array:
        return self.array(Ref(Buffer(spec.dense()), spec, 0))

    def from_host(self, host: HostArray, device: Device) -> Array:
        constant = EAGER.from_host(host, device)
        self._capture(constant, Buffer(constant._spec, "constant"))
        # The function may write to it or return it. If it does neither, this copy is dropped.
        return converted(constant, constant._spec)

    def move(self, x: Array, device: Device) -> Array:
        target = self.empty(Spec(device, x.dtype, x.shape))
        if x.size:
            copy = Copy(inputs=(self.ref(x),), outputs=(self.ref(target),), source=_source())
            self.nodes.append(copy)
        self.stay(target)
        return target

    def stay(self, x: Array) -> None:
        self._pinned.add(self.ref(x).buffer)

    def prepare(
        self, key: tuple[Any, ...], op: Op, operands: Sequence[Any], params: dict[str, Any]
    ) -> Runner:
        params = {k: float(v) if type(v) is TracedFloat else v for k, v in params.items()}
        if op.family == "composite" and op.portable:
            return partial(op.portable, **params)
        if self.mixing:
            operands = _on_one_device(operands, params)
        call, in_place = typed_call(op, operands, params), "out" in params
        if needs_no_kernel(call):
            return self.build(resolve(call), in_place)
        return self.runners.setdefault(key, partial(self._record, call, in_place))

    def _record(self, call: Call, in_place: bool, *operands: Any) -> Any:
        inputs = tuple(map(self._input, call.inputs, operands))
        arrays: Sequence[Array]
        if call.op.updates or in_place:
            arrays = (operands[-1 if in_place else 0],)
        else:
            arrays = [self.empty(spec) for spec in call.outputs]
        outputs = tuple(map(self.ref, arrays))
        node = Compute(call=call, inputs=inputs, outputs=outputs, source=_source())
        if any(b in self._pinned and b.spec.device is call.device for b in node.reads):
            node.pinned = True
            self._pinned.update(node.writes)
        self.nodes.append(node)
        if not call.op.updates:
            return arrays[0] if len(arrays) == 1 else tuple(arrays)
        return None

    def _input(self, spec: Spec, x: Any) -> Operand:
        if not spec.scalar:
            return self.ref(x, spec)
        if type(x) is TracedFloat:
            return Scalar(spec, self.graph.tape.place_of(x))
        return Scalar(spec, np.asarray(runners.argument(spec)(x)).tobytes())


def _on_one_device(operands: Sequence[Any], params: dict[str, Any]) -> Sequence[Any]:
    specs = (
        [params["out"]] if "out" in params else [x._spec for x in operands if isinstance(x, Array)]
    )
    return [Abstract(on(x._spec, specs[0].device)) if isinstance(x, Array) else x for x in operands]


def _source() -> str:
    """The innermost line that is not Crosswire's own."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("crosswire."):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
