"""Gives each node a device, from support, free memory and cost, and inserts the copies.

Several placements are played through: work stays with its data; all of it on one device, for each;
every node where it would finish first. The first stands unless another is clearly better.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Literal

from crosswire.errors import DeviceMismatchError, UnsupportedError
from crosswire.plugin import Call, Device, Spec
from crosswire.runtime.array import Abstract
from crosswire.runtime.dispatch import SIGNATURES_KEPT, active
from crosswire.runtime.explain import explain
from crosswire.runtime.routing import resolve
from crosswire.schedule.graph import Buffer, Compute, Graph, Node, Ref, assignment, on
from crosswire.schedule.passes import regions
from crosswire.schedule.passes.fuse import fuses
from crosswire.schedule.passes.lower import densely
from crosswire.schedule.placing import rates
from crosswire.schedule.placing.clocks import Clocks
from crosswire.schedule.placing.holdings import Holdings
from crosswire.schedule.running import memory

CLEAR_GAIN = 0.75
"""Work leaves its data only for a predicted time below this share, as predictions are rough."""
CLEAR_GAIN_ON_THE_HOST = 0.4
"""Between drivers of the same cores, a lesser difference is the load when a rate was measured."""
USABLE = 0.9
"""The share of free memory that is planned with, as pools round sizes up."""

Strategy = Device | Literal["stay", "earliest"]


def place(graph: Graph, devices: Sequence[Device]) -> Graph:
    facts = _Facts(graph, devices)
    best = _Placement(facts, "stay")
    on_the_host = all(device.info.kind == "cpu" for device in devices)
    gain = CLEAR_GAIN_ON_THE_HOST if on_the_host else CLEAR_GAIN
    to_beat = best.overflow, gain * best.clocks.end
    hopeful = len(devices) > 1 and (0, _least_time(graph, devices)) < to_beat
    strategies: list[Strategy] = [*devices, "earliest"] if hopeful else []
    for strategy in strategies:
        if {strategy} != best.devices:
            other = _Placement(facts, strategy)
            if (other.overflow, other.clocks.end) < to_beat:
                best, to_beat = other, (other.overflow, other.clocks.end)
    tight = any(best.holdings.allocated[device] > facts.room[device] for device in devices)
    return replace(graph, nodes=best.nodes, results=best.results, tight=tight)


def _least_time(graph: Graph, devices: Sequence[Device]) -> float:
    """What no placement can beat: the longest path, with each node on its fastest device."""
    ready: defaultdict[Buffer, float] = defaultdict(float)
    for node in graph.nodes:
        end = max([ready[buffer] for buffer in node.buffers])
        if isinstance(node, Compute):
            able = [device for device in devices if _holds_dtypes(node.call, device)]
            end += min([rates.seconds(node.call, device) for device in able], default=0.0)
        ready.update(dict.fromkeys(node.writes, end))
    return max(ready.values(), default=0.0)


class _Facts:
    """What all placements of a graph share."""

    def __init__(self, graph: Graph, devices: Sequence[Device]) -> None:
        self.graph, self.devices = graph, devices
        self.room = {device: memory.room(device, USABLE) for device in devices}
        self.uses: defaultdict[Buffer, list[int]] = defaultdict(list)
        for position, buffer in graph.touches():
            self.uses[buffer].append(position)
        self.runs = cache(lambda call, device: _runs(_moved(call, device, None)))


class _Placement:
    def __init__(self, facts: _Facts, strategy: Strategy) -> None:
        self._facts, self._strategy = facts, strategy
        self.nodes: list[Node] = []
        self.devices: set[Strategy] = set()
        self.clocks = Clocks(timed=len(facts.devices) > 1)
        self.holdings = Holdings(facts.room, self._emit)
        self.overflow = 0
        """The bytes that did not fit."""
        for position, node in enumerate(facts.graph.nodes):
            self._add(node, position)
            self.holdings.release(b for b in set(node.buffers) if facts.uses[b][-1] == position)
        self.results = [self._result(ref) for ref in facts.graph.results]

    def _emit(self, node: Node) -> None:
        self.nodes.append(node)
        self.devices.add(node.device)
        self.clocks.add(node)

    def _add(self, node: Node, position: int) -> None:
        if not isinstance(node, Compute):
            # The user's own copy: the source is brought over like any input.
            local = node.inputs[0]._replace(spec=on(node.inputs[0].spec, node.device))
            node = assignment(node.outputs[0], local, source=node.source, pinned=True)
        device, why = self._choose(node)
        self._make_room(node, device, position)
        inputs = tuple([self.holdings.read(x, device, node.source) for x in node.inputs])
        outputs = tuple([self.holdings.write(out, device) for out in node.outputs])
        placed = node.with_operands(inputs, outputs)
        placed.call, placed.why = _moved(node.call, device, tuple([x.spec for x in inputs])), why
        self._emit(placed)

    def _choose(self, node: Compute) -> tuple[Device, str]:
        facts, holdings, call = self._facts, self.holdings, node.call
        if written := sorted(filter(holdings.exists, node.writes), key=lambda b: not b.external):
            device = holdings.home(written[0])
            for buffer in written[1:]:
                if buffer.external and holdings.home(buffer) is not device:
                    raise DeviceMismatchError(
                        f"{call.op} writes arrays of {device} and of {holdings.home(buffer)}"
                    )
                holdings.read(buffer.whole, device, node.source)
            return device, "it writes an array there"
        wanted, why = self._wish(node)
        if wanted and not facts.runs(call, wanted):
            why = f"{wanted} lacks it"
        elif wanted and (node.pinned or not holdings.shortfall(node, wanted)):
            return wanted, why
        elif wanted:
            why = f"{wanted} has no room"
        order = [device for device in facts.devices if _holds_dtypes(call, device)]
        if len(order) > 1:
            order.sort(key=lambda d: (bool(holdings.shortfall(node, d)), self._finish(node, d)))
        for device in order:
            if facts.runs(call, device):
                return device, why
        return order[0] if order else node.device, "no device has it"

    def _wish(self, node: Compute) -> tuple[Device | None, str]:
        if node.pinned:
            return node.device, "to_device"
        allowed, reads = self._facts.devices, sorted(node.reads, key=lambda b: -b.spec.nbytes)
        for buffer in reads:
            if buffer.kind == "captured" and buffer.spec.size > 1 and buffer.spec.device in allowed:
                return buffer.spec.device, "a captured array is there"
        if isinstance(self._strategy, Device):
            return self._strategy, "the program is fastest there"
        if self._strategy == "stay":
            for device in self.holdings.of(reads[0]) if reads else [node.device]:
                if device in allowed:
                    return device, "its data is there"
        return None, "it finishes first there"

    def _finish(self, node: Compute, device: Device) -> float:
        holdings, start = self.holdings, self.clocks.free(device)
        for buffer in node.reads:
            held = holdings.of(buffer)
            start = max(start, self.clocks.ready[held.get(device) or held[holdings.home(buffer)]])
        for ref in holdings.missing(node, device):
            start += rates.copy_seconds(ref.spec.nbytes, holdings.home(ref.buffer), device)
        return start + rates.seconds(node.call, device)

    def _make_room(self, node: Node, device: Device, position: int) -> None:
        """Send the values that are needed last to other devices, until a node fits."""
        holdings, uses = self.holdings, self._facts.uses
        if not holdings.shortfall(node, device):
            return
        idle = [buffer for buffer in holdings.held_on(device) if buffer not in node.buffers]
        idle.sort(key=lambda buffer: uses[buffer][bisect_left(uses[buffer], position)])
        while idle and holdings.shortfall(node, device):
            holdings.evict(idle.pop(), device)
        self.overflow += holdings.shortfall(node, device)

    def _result(self, ref: Ref) -> Ref:
        """A result goes where eager code leaves it, if that device is allowed and has room."""
        if ref.buffer.external:
            return ref
        holdings, device = self.holdings, ref.spec.device
        if (
            device not in holdings.of(ref.buffer)
            and holdings.spare(device) < ref.buffer.spec.nbytes
        ):
            device = holdings.home(ref.buffer)
        holdings.read(ref.buffer.whole, device, why="a result")
        return Ref(holdings.of(ref.buffer)[device], on(ref.spec, device), ref.offset)


@lru_cache(maxsize=SIGNATURES_KEPT)
def _moved(call: Call, device: Device, inputs: tuple[Spec, ...] | None) -> Call:
    """Equal calls are one object, so that each one's kernel is looked for once."""
    inputs = inputs or tuple([on(spec, device) for spec in call.inputs])
    if device is call.device and inputs == call.inputs:
        return call
    outputs = tuple([on(spec, device) for spec in call.outputs])
    return replace(call, device=device, inputs=inputs, outputs=outputs)


@lru_cache(maxsize=1024)
def _holds_dtypes(call: Call, device: Device) -> bool:
    inner = call.program.dtypes if call.program else ()
    return {*inner, *[s.dtype for s in (*call.inputs, *call.outputs)]} <= set(device.info.dtypes)


def _runs(call: Call) -> bool:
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
