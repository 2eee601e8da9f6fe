"""A traced program: nodes in order, which read and write views of buffers."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from crosswire.ops.elementwise import ASTYPE
from crosswire.plugin import Backend, Call, Device, Kernel, Spec
from crosswire.plugin.abilities import CompilesLoops, Linking, Processor, Replayable
from crosswire.plugin.spec import RECENT_SPECS
from crosswire.runtime.array import Array
from crosswire.runtime.routing import Route
from crosswire.schedule.recording.numbers import Tape
from crosswire.schedule.tables import link

Kind: TypeAlias = Literal["temporary", "argument", "captured", "constant"]

_new_tuple = tuple.__new__  # It takes half the time of a named tuple's constructor.


class Buffer:
    """Memory. Only an argument's spec may have strides, and views count from its first element."""

    __slots__ = ("external", "kind", "spec")

    def __init__(self, spec: Spec, kind: Kind = "temporary") -> None:
        self.spec, self.kind = spec, kind
        self.external = kind != "temporary"
        """Whether it exists before the call and after it."""

    @property
    def whole(self) -> Ref:
        return _new_tuple(Ref, (self, self.spec, 0))


class Ref(NamedTuple):
    """A view of a buffer, or of a complex buffer's components. It counts in its own dtype."""

    buffer: Buffer
    spec: Spec
    offset: int

    @property
    def covers(self) -> bool:
        """Whether writing this view replaces everything in its buffer."""
        return self.spec.nbytes == self.buffer.spec.nbytes and self.buffer.spec.contiguous

    @property
    def narrowed(self) -> Ref:
        """The same elements, with length 1 on each axis that is broadcast."""
        return self if self.spec.contiguous else self.seen_as(narrowed(self.spec))

    def is_apart_from(self, other: Ref) -> bool:
        """Whether two views of a buffer plainly share no element, as two rows or two columns."""
        return are_apart(self.spec, other.spec, other.offset - self.offset)

    def at(self, spec: Spec, skip: int) -> Ref:
        """Another view, which starts so many of its own elements after this one."""
        start = self.offset * self.spec.itemsize // spec.itemsize
        return _new_tuple(Ref, (self.buffer, spec, start + skip))

    def seen_as(self, spec: Spec) -> Ref:
        """Another view that starts at the same element."""
        return _new_tuple(Ref, (self.buffer, spec, self.offset))


def are_apart(a: Spec, b: Spec, distance: int) -> bool:
    """`Ref.is_apart_from`, where the second view starts so many elements after the first."""
    if a.itemsize != b.itemsize:
        return False
    if a.extent[1] < distance + b.extent[0] or distance + b.extent[1] < a.extent[0]:
        return True
    steps = [s for x in (a, b) for n, s in zip(x.shape, x.strides, strict=True) if n > 1]
    return distance % (math.gcd(*steps) or 1) != 0


class Scalar(NamedTuple):
    """A number: the bytes of a constant, or the place on the `Tape` of one that changes."""

    spec: Spec
    value: bytes | int

    @property
    def changes(self) -> bool:
        return type(self.value) is int

    @property
    def constant(self) -> np.generic:
        assert isinstance(self.value, bytes)
        return np.frombuffer(self.value, self.spec.dtype)[0]


Operand: TypeAlias = Ref | Scalar


@dataclass(eq=False, slots=True)
class Node:
    """One step. The inputs that an op writes into are the last of its outputs too."""

    inputs: tuple[Operand, ...]
    outputs: tuple[Ref, ...]
    source: str
    """The user's file and line."""
    _: KW_ONLY
    scratch: tuple[Ref, ...] = ()
    why: str = ""
    """The reason for its device."""
    reads: list[Buffer] = field(init=False)
    writes: list[Buffer] = field(init=False)
    buffers: list[Buffer] = field(init=False)
    overwrites: bool = field(init=False)
    """Whether nothing is left of what its outputs' buffers held."""
    device: Device = field(init=False)

    def __post_init__(self) -> None:
        # This runs for every op, and on so few items a loop is quicker than a comprehension.
        reads, writes, overwrites = [], [], True
        for x in self.inputs:
            if type(x) is Ref:
                reads.append(x.buffer)
        for out in self.outputs:
            writes.append(out.buffer)
            overwrites = overwrites and out.covers
        self.reads, self.writes, self.buffers = reads, writes, reads + writes
        self.overwrites, self.device = overwrites, self.outputs[0].spec.device
        for ref in self.scratch:
            self.buffers.append(ref.buffer)

    @property
    def lane(self) -> str:
        """The device or link that it keeps busy."""
        return str(self.device)

    @property
    def name(self) -> str:
        raise NotImplementedError

    def renamed(self, names: dict[Buffer, Buffer]) -> Self:
        """This node on other buffers."""
        if names.keys().isdisjoint(self.buffers):
            return self
        inputs = tuple([rename(x, names) if type(x) is Ref else x for x in self.inputs])
        return self.with_operands(inputs, tuple([rename(x, names) for x in self.outputs]))

    def with_operands(self, inputs: tuple[Operand, ...], outputs: tuple[Ref, ...]) -> Self:
        return replace(self, inputs=inputs, outputs=outputs)


@dataclass(eq=False, slots=True)
class Compute(Node):
    """An op on one device."""

    call: Call
    pinned: bool = False
    """It follows a ``to_device``."""
    fused: tuple[str, ...] = ()
    """The ops that it stands for, if it is several."""
    route: Route | None = None

    def __post_init__(self) -> None:
        Node.__post_init__(self)
        if self.call.op.writes:
            self.overwrites = False

    def with_operands(self, inputs: tuple[Operand, ...], outputs: tuple[Ref, ...]) -> Self:
        # `replace` takes three times as long.
        node = type(self)(inputs, outputs, self.source, self.call, self.pinned, self.fused)
        node.why, node.route = self.why, self.route
        return node

    @property
    def kernel(self) -> Kernel:
        assert self.route is not None and self.route.kernel is not None
        return self.route.kernel

    @property
    def operands(self) -> tuple[Operand, ...]:
        """The arguments of its kernel."""
        return *self.inputs, *self.outputs[: len(self.call.outputs)], *self.scratch

    @property
    def name(self) -> str:
        names = list(dict.fromkeys(self.fused)) or [self.call.op.name]
        return "+".join(names if len(names) < 6 else [*names[:4], "...", names[-1]])


@dataclass(eq=False, slots=True)
class Copy(Node):
    """A contiguous array's way to another device."""

    @property
    def origin(self) -> Device:
        return self.inputs[0].spec.device

    @property
    def lane(self) -> str:
        return link(self.origin, self.device)

    @property
    def name(self) -> str:
        return "copy"


@dataclass(frozen=True)
class Graph:
    """Each pass gives a new graph, with other nodes and results."""

    tape: Tape
    arguments: Sequence[Buffer] = ()
    nodes: Sequence[Node] = ()
    results: Sequence[Ref] = ()
    captured: dict[Buffer, Array] = field(default_factory=dict)
    """The arrays behind captured and constant buffers."""
    fallbacks: list[Route] = field(default_factory=list)
    """The ops that leave their device for the host."""
    tight: bool = False
    """It fits in memory only if its nodes run one after another."""

    def touches(self) -> Iterator[tuple[int, Buffer]]:
        """Each use of a buffer with its node's position. Results are used after the last node."""
        for position, node in enumerate(self.nodes):
            for buffer in node.buffers:
                yield position, buffer
        for result in self.results:
            yield len(self.nodes), result.buffer

    def last_uses(self) -> dict[Buffer, int]:
        found = {b: position for position, node in enumerate(self.nodes) for b in node.buffers}
        return found | {result.buffer: len(self.nodes) for result in self.results}

    def last_writes(self) -> dict[Buffer, int]:
        return {b: position for position, node in enumerate(self.nodes) for b in node.writes}


@contextmanager
def uncollected(wanted: bool = True) -> Iterator[None]:
    """Graphs have many objects and no cycles. Looking for those would double the time of a pass."""
    paused = wanted and gc.isenabled()
    if paused:
        gc.disable()
    try:
        yield
    finally:
        if paused:
            gc.enable()


def rename(ref: Ref, names: dict[Buffer, Buffer]) -> Ref:
    buffer = names.get(ref.buffer)
    return _new_tuple(Ref, (buffer, ref.spec, ref.offset)) if buffer else ref


@lru_cache(maxsize=RECENT_SPECS)
def narrowed(spec: Spec) -> Spec:
    """The same elements, with length 1 on each axis that is broadcast."""
    shape = tuple([n if s else 1 for n, s in zip(spec.shape, spec.strides, strict=True)])
    return Spec(spec.device, spec.dtype, shape, spec.strides)


def on(spec: Spec, device: Device) -> Spec:
    """The same layout on another device."""
    if spec.device is device:
        return spec
    return Spec(
        device, spec.dtype, spec.shape, None if spec.contiguous else spec.strides, spec.scalar
    )


def queues(device: Device) -> bool:
    """Whether calls on a device return before it has done their work."""
    return type(device.runtime).synchronize is not Backend.synchronize


@lru_cache(maxsize=256)
def replays(device: Device) -> bool:
    """Whether a device can run several kernels as one unit. Asking a protocol is slow."""
    return isinstance(device.runtime, Replayable | Linking)


@lru_cache(maxsize=256)
def processor_of(device: Device) -> Processor | None:
    """What the scheduler of loop programs knows of a device, if that takes them."""
    backend = device.runtime
    return backend.processor(device) if isinstance(backend, CompilesLoops) else None


def linker(device: Device) -> Callable[[Kernel], bool] | None:
    """The backend's `Linking.can_link`, if it has that ability."""
    return getattr(device.runtime, "can_link", None)


def traffic(call: Call) -> int:
    """The bytes that a call moves. Of an indexed array, that is only what is picked."""
    if call.op.name in ("gather", "scatter"):
        return 2 * (call.nbytes - call.inputs[0].nbytes)
    if call.op.name == "quant_rows":
        return 2 * call.outputs[0].nbytes
    if call.params.get("product", call.op).name == "expert_linear":
        weights, picks = call.inputs[1:3]
        count = max(weights.shape[0], 1)
        return call.nbytes - weights.nbytes // count * max(count - picks.size, 0)
    return call.nbytes


def assignment(target: Ref, value: Operand, source: str = "", **details: Any) -> Compute:
    """The node for ``target[...] = value``, on one device."""
    return Compute((value,), (target,), source, _assigning(target.spec, value.spec), **details)


@lru_cache(maxsize=RECENT_SPECS)
def _assigning(target: Spec, value: Spec) -> Call:
    return ASTYPE.rule(ASTYPE, target.device, value, dtype=target.dtype, out=target)
