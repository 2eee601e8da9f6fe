"""Which devices hold each value while a graph is placed, and the copies that bring it to others."""

from collections import Counter
from collections.abc import Callable, Iterable

from crosswire.plugin import Device, Spec
from crosswire.plugin.layout import broadcast_strides
from crosswire.schedule.graph import Buffer, Copy, Node, Operand, Ref, Scalar, assignment, on


class Holdings:
    """Maps the buffers of a graph to those of its placed form. Copies are passed to ``emit``."""

    def __init__(self, room: dict[Device, int], emit: Callable[[Node], None]) -> None:
        self.allocated: Counter[Device] = Counter()
        self._room, self._emit = room, emit
        self._used: Counter[Device] = Counter()
        self._on_host = [d for d in room if d.info.in_host_memory and d.info.memory]
        self._host_room = max([_uncapped(d, room[d]) for d in self._on_host], default=0)
        self._holders: dict[Buffer, dict[Device, Buffer]] = {}
        self._parts: list[Buffer] = []

    def exists(self, buffer: Buffer) -> bool:
        return buffer.external or buffer in self._holders

    def of(self, buffer: Buffer, device: Device | None = None) -> dict[Device, Buffer]:
        """What now holds a buffer's values, its home first. A new one is made on ``device``."""
        if buffer not in self._holders:
            spec = on(buffer.spec, device or buffer.spec.device)
            self._holders[buffer] = {spec.device: buffer if buffer.external else self._new(spec)}
        return self._holders[buffer]

    def home(self, buffer: Buffer) -> Device:
        return next(iter(self.of(buffer)))

    def held_on(self, device: Device) -> list[Buffer]:
        """The buffers whose memory on a device could be freed."""
        return [
            b for b, held in self._holders.items() if device in held and not held[device].external
        ]

    def spare(self, device: Device) -> int:
        """The bytes that are left. A CPU and an integrated GPU fill the same memory."""
        own = self._room.get(device, 0) - self._used[device]
        if device not in self._on_host:
            return own
        return min(own, self._host_room - sum([self._used[other] for other in self._on_host]))

    def missing(self, node: Node, device: Device) -> list[Ref]:
        """What must be copied for a node to run on a device."""
        refs = {x.buffer: x for x in node.inputs if type(x) is Ref}
        return [_travelling(x) for b, x in refs.items() if device not in self.of(b)]

    def shortfall(self, node: Node, device: Device) -> int:
        """The bytes by which a node does not fit on a device."""
        spare = self.spare(device)
        if device not in self._room or sum([b.spec.nbytes for b in node.buffers]) <= spare:
            return 0
        new = sum(buffer.spec.nbytes for buffer in node.writes if not self.exists(buffer))
        copied = sum(ref.spec.nbytes for ref in self.missing(node, device))
        return max(new + copied - spare, 0)

    def read(self, x: Operand, device: Device, source: str = "", why: str = "") -> Operand:
        """An operand on a device, after a copy if one is needed."""
        if isinstance(x, Scalar):
            return x if x.spec.device is device else Scalar(on(x.spec, device), x.value)
        held = self.of(x.buffer)
        if device not in held:
            part, origin = _travelling(x), self.home(x.buffer)
            sent = Ref(held[origin], on(part.spec, origin), part.offset)
            copy = self._copy(sent, device, source, why)
            if part != x.buffer.whole or not part.spec.contiguous:
                self._parts.append(copy)
                strides = broadcast_strides(copy.spec, x.spec.shape)
                return Ref(copy, Spec(device, x.spec.dtype, x.spec.shape, strides), 0)
            held[device] = copy
        return Ref(held[device], on(x.spec, device), x.offset)

    def write(self, out: Ref, device: Device) -> Ref:
        """An output on a device. What other devices hold of its buffer is then stale."""
        held = self.of(out.buffer, device)
        if len(held) > 1:
            self._free([held.pop(other) for other in list(held) if other is not device])
        return Ref(held[device], on(out.spec, device), out.offset)

    def evict(self, buffer: Buffer, device: Device) -> None:
        """Free a buffer's memory on a device, if another holds its values or has room for them."""
        held, spec = self._holders[buffer], buffer.spec
        others = [d for d in self._room if d is not device and spec.dtype in d.info.dtypes]
        roomiest = max(others, key=self.spare, default=None)
        if len(held) == 1 and roomiest and self.spare(roomiest) >= spec.nbytes:
            self.read(buffer.whole, roomiest, why=f"{device} has no room")
        if len(held) > 1:
            self._free([held.pop(device)])

    def release(self, dead: Iterable[Buffer]) -> None:
        """End a node: free these buffers, and the parts of others that were copied for it."""
        self._free([*self._parts, *[b for d in dead for b in self._holders.pop(d).values()]])
        self._parts.clear()

    def _copy(self, sent: Ref, device: Device, source: str, why: str) -> Buffer:
        if not sent.spec.contiguous:
            self._parts.append(dense := self._new(sent.spec.dense()))
            self._emit(assignment(dense.whole, sent, source=source, why="to be copied"))
            sent = dense.whole
        copy = self._new(on(sent.spec, device))
        if copy.spec.size:
            self._emit(Copy(inputs=(sent,), outputs=(copy.whole,), source=source, why=why))
        return copy

    def _new(self, spec: Spec) -> Buffer:
        self._used[spec.device] += spec.nbytes
        self.allocated[spec.device] += spec.nbytes
        return Buffer(spec)

    def _free(self, buffers: list[Buffer]) -> None:
        for buffer in buffers:
            if not buffer.external:
                self._used[buffer.spec.device] -= buffer.spec.nbytes


def _uncapped(device: Device, room: int) -> int:
    """What a device's room would be without a limit on its memory."""
    return room + max(device.info.memory - device.memory().total, 0)


def _travelling(ref: Ref) -> Ref:
    """What is copied for a view: its whole buffer, if it sees at least half of those elements."""
    part, whole = ref.narrowed, ref.buffer.whole
    most = part.spec.dtype == whole.spec.dtype and 2 * part.spec.size >= whole.spec.size
    return whole if most and whole.spec.contiguous else part
