"""Gives each node a device, from support, free memory and cost, and inserts the copies.

Several placements are played through: work stays with its data; all of it on one device, for each;
every node where it would finish first. The first stands unless another is clearly better.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Literal

from crosswire.errors import UnsupportedError
from crosswire.plugin import Call, Device, Spec
from crosswire.plugin.layout import broadcast_strides
from crosswire.runtime.array import Abstract
from crosswire.runtime.dispatch import active
from crosswire.runtime.explain import explain
from crosswire.runtime.routing import resolve
from crosswire.schedule import memory, rates, regions
from crosswire.schedule.clocks import Clocks
from crosswire.schedule.fuse import fuses
from crosswire.schedule.graph import (
    Buffer,
    Compute,
    Copy,
    Graph,
    Node,
    Operand,
    Ref,
    Scalar,
    assignment,
    on,
)
from crosswire.schedule.lower import densely

CLEAR_GAIN = 0.75
"""Work leaves its data only for a predicted time below this share, as predictions are rough."""
USABLE = 0.9
"""The share of free memory that is planned with, as pools round sizes up."""

Strategy = Device | Literal["stay", "earliest"]


def place(graph: Graph, devices: Sequence[Device]) -> Graph:
    facts = _Facts(graph, devices)
    best = stay = _Placement(facts, "stay")
    if len(devices) > 1 and (stay.overflow or stay.clocks.end > rates.HANDOFF):
        strategies: list[Strategy] = [*devices, "earliest"]
        other = min(
            (_Placement(facts, s) for s in strategies), key=lambda p: (p.overflow, p.clocks.end)
        )
        if (other.overflow, other.clocks.end) < (stay.overflow, CLEAR_GAIN * stay.clocks.end):
            best = other
    tight = any(best.allocated[device] > facts.room[device] for device in devices)
    return replace(graph, nodes=best.nodes, results=best.results, tight=tight)


class _Facts:
    """What all placements of a graph share."""

    def __init__(self, graph: Graph, devices: Sequence[Device]) -> None:
        self.graph, self.devices = graph, devices
        self.room = {d: int(d.memory().free * USABLE) - memory.allowance(d) for d in devices}
        self.uses: defaultdict[Buffer, list[int]] = defaultdict(list)
        for position, buffer in graph.touches():
            self.uses[buffer].append(position)
        self.moved = cache(_moved)
        self.runs = cache(lambda call, device: _runs_on(self.moved(call, device, None)))


class _Placement:
    def __init__(self, facts: _Facts, strategy: Strategy) -> None:
        self._facts, self._strategy = facts, strategy
        self.nodes: list[Node] = []
        self.clocks = Clocks(timed=len(facts.devices) > 1)
        self.allocated: Counter[Device] = Counter()
        self.overflow = 0
        self._used: Counter[Device] = Counter()
        # For each buffer of the graph, those that now hold its values. The first is its home.
        self._holders: dict[Buffer, dict[Device, Buffer]] = {}
        self._parts: list[Buffer] = []
        for self._position, node in enumerate(facts.graph.nodes):
            self._add(node)
            for buffer in {*node.reads, *node.writes}:
                if facts.uses[buffer][-1] == self._position:
                    self._free(*self._holders.pop(buffer).values())
        self._source = ""
        self.results = [self._result(ref) for ref in facts.graph.results]

    def _add(self, node: Node) -> None:
        self._source = node.source
        if not isinstance(node, Compute):
            x = node.inputs[0]
            assert isinstance(x, Ref)
            local = x._replace(spec=on(x.spec, node.device))
            node = assignment(node.outputs[0], local, source=node.source)
            device, why = node.device, "to_device"
        else:
            device, why = self._choose(node)
        self._make_room(node, device)
        inputs = tuple([self._input(x, device) for x in node.inputs])
        outputs = tuple([self._output(out, device) for out in node.outputs])
        call = self._facts.moved(node.call, device, tuple([x.spec for x in inputs]))
        self._emit(replace(node, call=call, inputs=inputs, outputs=outputs, why=why))
        self._free(*self._parts)
        self._parts.clear()

    def _choose(self, node: Compute) -> tuple[Device, str]:
        facts = self._facts
        for buffer in node.writes:
            if buffer.external or buffer in self._holders:
                return next(iter(self._holding(buffer))), "it writes an array there"
        wanted, why = self._wish(node)
        order = [wanted] if wanted and (node.pinned or wanted in facts.devices) else []
        if (
            order
            and facts.runs(node.call, order[0])
            and (node.pinned or self._fits(node, order[0]))
        ):
            return order[0], why
        order = (
            facts.devices
            if len(facts.devices) == 1
            else sorted(
                (d for d in facts.devices if _holds_dtypes(node.call, d)),
                key=lambda d: (not self._fits(node, d), self._finish(node, d)),
            )
        )
        able = next((device for device in order if facts.runs(node.call, device)), None)
        if able is None:
            fallback = node.device if node.device in order or not order else order[0]
            return fallback if _holds_dtypes(
                node.call, fallback
            ) else node.device, "no device has it"
        if wanted is None or wanted not in facts.devices or wanted is able:
            return able, "it finishes first there"
        lacks = "has no room" if facts.runs(node.call, wanted) else "lacks it"
        return able, f"{wanted} {lacks}"

    def _wish(self, node: Compute) -> tuple[Device | None, str]:
        if node.pinned:
            return node.device, "to_device"
        largest = max(node.reads, key=lambda buffer: buffer.spec.nbytes, default=None)
        captured = [b for b in node.reads if b.kind == "captured" and b.spec.size > 1]
        if captured:
            return max(
                captured, key=lambda b: b.spec.nbytes
            ).spec.device, "a captured array is there"
        if isinstance(self._strategy, Device):
            return self._strategy, "the program is fastest there"
        if self._strategy == "earliest":
            return None, ""
        holding = self._holding(largest) if largest else [node.device]
        return next((d for d in holding if d in self._facts.devices), None), "its data is there"

    def _missing(self, node: Node, device: Device) -> list[Ref]:
        refs = {x.buffer: x for x in node.inputs if type(x) is Ref}
        return [_travelling(x) for b, x in refs.items() if device not in self._holding(b)]

    def _needs(self, node: Node, device: Device) -> int:
        new = [
            out.buffer.whole
            for out in node.outputs
            if not out.buffer.external and out.buffer not in self._holders
        ]
        return sum(ref.spec.nbytes for ref in (*new, *self._missing(node, device)))

    def _fits(self, node: Node, device: Device) -> bool:
        return self._used[device] + self._needs(node, device) <= self._facts.room[device]

    def _finish(self, node: Compute, device: Device) -> float:
        start = self.clocks.free(device)
        for buffer in node.reads:
            holding = self._holding(buffer)
            start = max(
                start, self.clocks.ready[holding.get(device) or next(iter(holding.values()))]
            )
        for ref in self._missing(node, device):
            start += rates.copy_seconds(
                ref.spec.nbytes, next(iter(self._holding(ref.buffer))), device
            )
        return start + rates.seconds(node.call, device)

    def _make_room(self, node: Node, device: Device) -> None:
        """Send the values that are needed last to other devices, until a node fits."""
        facts = self._facts
        if device not in facts.room or self._fits(node, device):
            return
        own = {*node.reads, *node.writes}
        here = [b for b, holding in self._holders.items() if device in holding and b not in own]
        here.sort(key=lambda b: -next(use for use in facts.uses[b] if use >= self._position))
        for buffer in here:
            holding, nbytes = self._holders[buffer], buffer.spec.nbytes
            if holding[device].external:
                continue
            spare = [d for d in facts.devices if self._used[d] + nbytes <= facts.room[d]]
            spare = [d for d in spare if d is not device and buffer.spec.dtype in d.info.dtypes]
            if len(holding) == 1 and spare:
                self._input(buffer.whole, spare[0], f"{device} has no room")
            if len(holding) > 1:
                self._free(holding.pop(device))
            if self._fits(node, device):
                return
        self.overflow += self._used[device] + self._needs(node, device) - facts.room[device]

    def _holding(self, buffer: Buffer, device: Device | None = None) -> dict[Device, Buffer]:
        if buffer not in self._holders:
            home = (
                buffer
                if buffer.external
                else self._new(on(buffer.spec, device or buffer.spec.device))
            )
            self._holders[buffer] = {home.spec.device: home}
        return self._holders[buffer]

    def _input(self, x: Operand, device: Device, why: str = "") -> Operand:
        if isinstance(x, Scalar):
            return x._replace(spec=on(x.spec, device))
        holding = self._holding(x.buffer)
        if device not in holding:
            origin, home = next(iter(holding.items()))
            part = _travelling(x)
            source = Ref(home, on(part.spec, origin), part.offset)
            if not part.spec.contiguous:
                self._parts.append(self._new(source.spec.dense()))
                self._emit(
                    assignment(
                        self._parts[-1].whole, source, source=self._source, why="to be copied"
                    )
                )
                source = self._parts[-1].whole
            copy = self._new(on(source.spec, device))
            if copy.spec.size:
                self._emit(
                    Copy(inputs=(source,), outputs=(copy.whole,), source=self._source, why=why)
                )
            if part != x.buffer.whole or not part.spec.contiguous:
                self._parts.append(copy)
                strides = broadcast_strides(copy.spec, x.spec.shape)
                return Ref(copy, Spec(device, x.spec.dtype, x.spec.shape, strides), 0)
            holding[device] = copy
        return Ref(holding[device], on(x.spec, device), x.offset)

    def _output(self, out: Ref, device: Device) -> Ref:
        holding = self._holding(out.buffer, device)
        self._free(*[holding.pop(other) for other in list(holding) if other is not device])
        return Ref(holding[device], on(out.spec, device), out.offset)

    def _result(self, ref: Ref) -> Ref:
        """A result goes where the eager function would leave it, if that is allowed and has room."""
        if ref.buffer.external:
            return ref
        holding, device = self._holding(ref.buffer), ref.spec.device
        if device not in holding:
            if self._used[device] + ref.buffer.spec.nbytes > self._facts.room.get(device, -1):
                device = next(iter(holding))
            self._input(ref.buffer.whole, device, "a result")
        return Ref(holding[device], on(ref.spec, device), ref.offset)

    def _emit(self, node: Node) -> None:
        self.nodes.append(node)
        self.clocks.add(node)

    def _new(self, spec: Spec) -> Buffer:
        self._used[spec.device] += spec.nbytes
        self.allocated[spec.device] += spec.nbytes
        return Buffer(spec)

    def _free(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            if not buffer.external:
                self._used[buffer.spec.device] -= buffer.spec.nbytes


def _travelling(ref: Ref) -> Ref:
    """What is copied for a view: its whole buffer, unless it sees less than half of that."""
    part, whole = ref.narrowed, ref.buffer.whole
    return whole if whole.spec.contiguous and 2 * part.spec.size >= whole.spec.size else part


def _moved(call: Call, device: Device, inputs: tuple[Spec, ...] | None) -> Call:
    inputs = inputs or tuple([on(spec, device) for spec in call.inputs])
    if device is call.device and inputs == call.inputs:
        return call
    return replace(
        call, device=device, inputs=inputs, outputs=(*[on(s, device) for s in call.outputs],)
    )


def _holds_dtypes(call: Call, device: Device) -> bool:
    inner = call.program.dtypes if call.program else ()
    return {*inner, *[s.dtype for s in (*call.inputs, *call.outputs)]} <= set(device.info.dtypes)


def _runs_on(call: Call) -> bool:
    """Whether a call's device can do it without the host."""
    if not _holds_dtypes(call, call.device):
        return False
    if regions.fusable(call) and fuses(call.device):
        return True
    operands = [spec.dtype.type(1) if spec.scalar else Abstract(spec) for spec in call.inputs]
    try:
        routes = explain(lambda: active().build(resolve(densely(call)), False)(*operands)).routes
    except UnsupportedError:
        return False
    return all(route.kind != "host" for route in routes)
