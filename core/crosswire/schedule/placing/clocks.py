"""Predicts when each node of a placed graph ends."""

from collections import defaultdict
from collections.abc import Hashable

from crosswire.plugin import Device
from crosswire.schedule.graph import Buffer, Compute, Copy, Node
from crosswire.schedule.placing import rates


class Clocks:
    """Takes nodes in order. Unless ``timed``, they take no time and nothing is measured."""

    def __init__(self, timed: bool = True) -> None:
        self.end = 0.0
        self.ready: defaultdict[Buffer, float] = defaultdict(float)
        self._busy: defaultdict[Hashable, float] = defaultdict(float)
        self._timed = timed

    def free(self, device: Device) -> float:
        """When a device has done what it was given so far."""
        return self._busy[_processor(device)]

    def add(self, node: Node) -> float:
        """The seconds that the node itself takes."""
        if not self._timed:
            return 0.0
        resource = _processor(node.device)
        if isinstance(node, Compute):
            seconds = rates.seconds(node.call, node.device)
        else:
            assert isinstance(node, Copy)
            seconds = rates.copy_seconds(node.outputs[0].spec.nbytes, node.origin, node.device)
            if resource is not _processor(node.origin):
                resource = node.lane
        end = seconds + max(self._busy[resource], *[self.ready[b] for b in node.buffers])
        self._busy[resource], self.end = end, max(self.end, end)
        self.ready.update(dict.fromkeys(node.writes, end))
        return seconds


def _processor(device: Device) -> Hashable:
    """Devices that are the host's own cores under several drivers gain nothing by overlapping."""
    return "host" if device.info.kind == "cpu" else device
