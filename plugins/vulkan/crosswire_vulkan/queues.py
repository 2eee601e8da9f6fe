"""One logical device and one queue for each device in use, and the commands recorded for it.

A submission costs as much as many launches, so launches gather in an open command buffer. That is
submitted when the device is about to run dry, when it holds as much work as a watchdog may be
trusted to allow, at a wait, or after a millisecond. A replay submits buffers that it recorded once.

Barriers keep all commands in order. Submissions are numbered, and a timeline semaphore holds the
number of the last that has ended. Ctrl-C can land after any call, so where a call of the driver
and a change of state belong together, the change is in a ``finally`` that makes no call.
"""

import itertools
import math
import struct
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import addressof, byref, c_uint32, c_uint64
from functools import lru_cache, partial
from typing import Any, NamedTuple

from crosswire.errors import CrosswireError, OutOfMemoryError, UnsupportedError
from crosswire.gpu import Dispatch, Region
from crosswire.gpu.stream import POLL_SECONDS
from crosswire.plugin import Device, Shape
from crosswire_vulkan import api, devices
from crosswire_vulkan.memory import ON_A_CARD, SHARED, STAGING, Heap, Memory
from crosswire_vulkan.spirv import arguments

# Work is counted in work-items.
LAUNCH_WORK = 1 << 14
"""What a launch or a copy counts for by itself."""
WORTH_SUBMITTING = 1 << 18
MOST_WORK_PER_UNIT = 1 << 20
"""A submission ends once it has this much for each compute unit. A larger launch is cut."""
PAUSE_SECONDS = 150e-6
"""Between looks at a device that may run dry. Submitting to an H200 takes the host 10 to 30 µs."""
LINGER_SECONDS = 1e-3
MARKS_PER_POOL = 256

_COMPUTE, _TRANSFER, _HOST = 0x800, 0x1000, 0x4000
_ONCE, _MANY_AT_ONCE = 1, 4
_vk = api.quick
_bind, _push, _dispatch = _vk.vkCmdBindPipeline, _vk.vkCmdPushConstants, _vk.vkCmdDispatch
_barrier, _submit = _vk.vkCmdPipelineBarrier, api.waiting.vkQueueSubmit


def _between(stages: int, later: int, writes: int, accesses: int) -> tuple[Any, ...]:
    memory = api.new("MemoryBarrier", srcAccessMask=writes, dstAccessMask=accesses)
    return stages, later, 0, 1, byref(memory), 0, None, 0, None


_AMONG_KERNELS = _between(_COMPUTE, _COMPUTE, 0x40, 0x60)
_AMONG_ALL = _between(_COMPUTE | _TRANSFER, _COMPUTE | _TRANSFER | _HOST, 0x1040, 0x7860)


class Function:
    """A pipeline. Each of its work-groups counts as so much ``work``."""

    def __init__(self, queue: "Queue", pipeline: api.Handle, work: int, pack: Any) -> None:
        self.queue, self.pipeline, self.work, self._pack = queue, pipeline, work, pack
        queue.after(self, _vk.vkDestroyPipeline, queue.handle, pipeline, None)

    def packed(self, buffers: Sequence[Region], numbers: bytes) -> bytes:
        return self._pack(*[each.memory.address + each.offset for each in buffers], numbers)


class Piece(NamedTuple):
    """The work-groups of one dispatch, and what tells the kernel where they lie in its grid."""

    groups: Shape
    place: bytes
    work: int


class Marks:
    """A pool of timestamps, which lasts as long as any mark in it."""

    def __init__(self, queue: "Queue") -> None:
        self.queue, self.used, how = queue, 0, {"queryType": 2, "queryCount": MARKS_PER_POOL}
        self.pool = api.create(queue.device, queue.handle, "QueryPool", **how)
        queue.after(self, _vk.vkDestroyQueryPool, queue.handle, self.pool, None)

    def ticks(self, number: int) -> int:
        ticks, size, wide_and_waiting = c_uint64(), c_uint64(8), 3
        where = self.queue.handle, self.pool, number, 1
        status = api.waiting.vkGetQueryPoolResults(
            *where, size, byref(ticks), size, wide_and_waiting
        )
        api.check(status, self.queue.device, "read its clock")
        return ticks.value


class Queue:
    def __init__(self, device: Device, found: devices.Found) -> None:
        self.device, self.facts, self.handle = device, found.facts, devices.opened(device, found)
        facts, create = found.facts, partial(api.create, device, self.handle)
        self._queue, family = api.Handle(), facts["queueFamily"]
        _vk.vkGetDeviceQueue(self.handle, family, 0, byref(self._queue))
        self._pool = create("CommandPool", flags=2, queueFamilyIndex=family)
        self._timeline = create("Semaphore", api.new("SemaphoreTypeCreateInfo", semaphoreType=1))
        self._room = arguments.room(facts["maxPushConstantsSize"])
        pushed = (c_uint32 * 3)(api.COMPUTE_STAGE, 0, self._room)
        self.layout = create("PipelineLayout", pushConstantRangeCount=1, pPushConstantRanges=pushed)
        heap = partial(Heap, device, self.handle, facts["memoryTypes"])
        shares = facts["deviceType"] in (devices.INTEGRATED, devices.SOFTWARE)
        self.heap, self.staging = heap(SHARED if shares else ON_A_CARD), heap(STAGING)
        self._spilled = self.heap.allocate(arguments.MOST_SPILLED)
        self._most_work = MOST_WORK_PER_UNIT * device.info.compute_units
        self._most_groups = facts["maxComputeWorkGroupCount"]
        self._lock, self._lingering = threading.Lock(), threading.Event()
        self._open: api.Handle | None = None
        self._ready: list[api.Handle] = []
        self._spare: list[api.Handle] = []
        self._retired = deque[tuple[int, Callable[[], object]]]()
        self._marks: Marks | None = None
        self._work = self._failure = self.submitted = 0
        self._next_look = 0.0
        self._signal = c_uint64()
        value = {"signalSemaphoreValueCount": 1, "pSignalSemaphoreValues": self._signal}
        signals = {"signalSemaphoreCount": 1, "pSignalSemaphores": self._timeline}
        values = api.new("TimelineSemaphoreSubmitInfo", **value)
        self._submission = api.new("SubmitInfo", values, **signals)
        threading.Thread(target=self._submit_late, name=f"crosswire-{device}", daemon=True).start()

    def after(self, owner: object, release: Callable[..., object], *args: object) -> None:
        """Call ``release`` once ``owner`` is gone, and the device is past the work until then."""
        weakref.finalize(owner, self._retire, partial(release, *args)).atexit = False

    def allocate(self, nbytes: int, heap: Heap) -> Memory:
        with self._lock:
            self._collect()
            try:
                memory = heap.allocate(nbytes)
            except OutOfMemoryError:
                memory = None
        if memory is None:
            self.wait()
            with self._lock:
                memory = heap.allocate(nbytes)
        self.after(memory, heap.free, memory.block, memory.start, memory.end)
        return memory

    def launch(self, function: Function, groups: Shape, packed: bytes) -> None:
        with self._lock:
            for piece in _pieces(groups, function.work, self._most_groups, self._most_work):
                self._record(self._open or self._start(), function, piece, packed)
                self._count(piece.work)

    def copy(self, source: Memory, start: int, target: Memory, offset: int, nbytes: int) -> None:
        region = struct.pack("3Q", source.start + start, target.start + offset, nbytes)
        ends = source.block.buffer, target.block.buffer
        with self._lock:
            _transfer(self._open or self._start(), _vk.vkCmdCopyBuffer, *ends, 1, region)
            self._count(LAUNCH_WORK)

    def batch(self, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        """The commands hold addresses, and so keep no memory alive."""
        launches = [(f, groups, f.packed(*given)) for f, groups, *given in dispatches]
        parts: list[list[Any]] = []
        replay = partial(self._replay, parts, launches)
        with self._lock:
            for function, groups, packed in launches:
                for piece in _pieces(groups, function.work, self._most_groups, self._most_work):
                    if not parts or parts[-1][1] >= self._most_work:
                        parts.append([self._begin(_MANY_AT_ONCE), 0])
                    self._record(parts[-1][0], function, piece, packed)
                    parts[-1][1] += piece.work
            for commands, _ in parts:
                api.check(_vk.vkEndCommandBuffer(commands), self.device, "record a replay")
                self.after(replay, self._spare.append, commands)
        return replay

    def mark(self) -> tuple[Marks, int]:
        """The place of a timestamp, which is taken when the work so far has ended."""
        if not self.facts["timestampValidBits"]:
            raise UnsupportedError(f"{self.device} has no clock, so its work cannot be profiled")
        with self._lock:
            if not self._marks or self._marks.used == MARKS_PER_POOL:
                self._marks = Marks(self)
            marks, commands, at_the_end = self._marks, self._open or self._start(), 0x2000
            marks.used += 1
            _vk.vkCmdResetQueryPool(commands, marks.pool, marks.used - 1, 1)
            _vk.vkCmdWriteTimestamp(commands, at_the_end, marks.pool, marks.used - 1)
            self._submit()  # Left in the open buffer, it would be taken up to a millisecond late.
            return marks, marks.used - 1

    def flush(self) -> int:
        """Submit the work so far, and give the number of the last submission."""
        with self._lock:
            self._submit()
            return self.submitted

    def is_idle(self) -> bool:
        with self._lock:
            return not (self._open or self._ready) and self._ended() == self.submitted

    def poller(self) -> Callable[[], bool] | None:
        last, self._next_look = self.flush(), 0.0
        # Polling would take one of a software device's cores.
        if self.device.info.kind == "emulator" and self._ended() < last:
            return None
        return partial(self._has_ended, last)

    def wait(self, submission: int | None = None) -> None:
        last, self._next_look = c_uint64(submission or self.flush()), 0.0
        # Waking from the driver's wait takes longer than a small copy does.
        deadline = time.perf_counter() + POLL_SECONDS * (self.device.info.kind == "gpu")
        while not (ended := self._has_ended(last.value)) and time.perf_counter() < deadline:
            pass
        if not ended:
            info = api.new(
                "SemaphoreWaitInfo", semaphoreCount=1, pSemaphores=self._timeline, pValues=last
            )
            self._check(api.waiting.vkWaitSemaphores(self.handle, byref(info), c_uint64(-1)))
            self._has_ended(last.value)

    def _replay(self, parts: list[list[Any]], kept_alive: object) -> None:
        with self._lock:
            self._close()
            for commands, work in parts:
                self._ready.append(commands)
                self._count(work)
            if self._ready and not self._lingering.is_set():
                self._lingering.set()

    def _record(
        self, commands: api.Handle, function: Function, piece: Piece, packed: bytes
    ) -> None:
        pushed = piece.place + packed
        if len(pushed) > self._room:
            spilled = self._spilled
            pushed, rest = arguments.spill(pushed, self._room, spilled.address)
            where = spilled.block.buffer, c_uint64(spilled.start), c_uint64(len(rest))
            _transfer(commands, _vk.vkCmdUpdateBuffer, *where, rest)
        else:
            _barrier(commands, *_AMONG_KERNELS)
        _bind(commands, 1, function.pipeline)
        _push(commands, self.layout, api.COMPUTE_STAGE, 0, len(pushed), pushed)
        _dispatch(commands, *piece.groups)

    def _count(self, work: int) -> None:
        """With two submissions in flight, the device is not left idle while the next is made."""
        self._work += work
        if self._work >= self._most_work:
            self._submit()
        elif self._work >= WORTH_SUBMITTING and (now := time.perf_counter()) > self._next_look:
            self._next_look = now + PAUSE_SECONDS
            if self.submitted - self._ended() < 2:
                self._submit()

    def _begin(self, usage: int) -> api.Handle:
        self._collect()
        commands = self._spare.pop() if self._spare else api.Handle()
        if not commands:
            info = api.new(
                "CommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1
            )
            status = _vk.vkAllocateCommandBuffers(self.handle, byref(info), byref(commands))
            api.check(status, self.device, "record its work")
        status = _vk.vkBeginCommandBuffer(commands, _beginning(usage))
        api.check(status, self.device, "record its work")
        return commands

    def _start(self) -> api.Handle:
        commands = self._begin(_ONCE)
        if not self._lingering.is_set():
            self._lingering.set()
        self._open = commands
        return commands

    def _close(self) -> None:
        self._check(self._failure)
        if commands := self._open:
            try:
                status = _vk.vkEndCommandBuffer(commands)
            finally:
                self._open = None
                self._ready += [commands]
            self._retire(partial(self._spare.append, commands))
            self._check(status)

    def _submit(self) -> None:
        self._check(self._failure)
        if not (self._open or self._ready):
            return
        _barrier(self._open or self._start(), *_AMONG_ALL)  # This lets the host read the results.
        self._close()
        buffers, info = (api.Handle * len(self._ready))(*self._ready), self._submission
        info.commandBufferCount, info.pCommandBuffers = len(buffers), addressof(buffers)
        self._signal.value, given = self.submitted + 1, byref(info)
        try:
            status = _submit(self._queue, 1, given, None)
        finally:
            self._ready, self._work = [], 0
            self.submitted += 1
        self._check(status)

    def _submit_late(self) -> None:
        while self._lingering.wait():
            time.sleep(LINGER_SECONDS)
            self._lingering.clear()
            with suppress(CrosswireError):  # The next call raises it again.
                self.flush()

    def _ended(self) -> int:
        self._check(self._failure)
        value = c_uint64()
        status = _vk.vkGetSemaphoreCounterValue(self.handle, self._timeline, byref(value))
        # After a reset, a driver may report success with the greatest value.
        self._check(status or api.DEVICE_LOST * (value.value > self.submitted + 1))
        return value.value

    def _has_ended(self, submission: int) -> bool:
        if ended := self._ended() >= submission:
            with self._lock:
                self._collect()
        return ended

    def _check(self, status: int) -> None:
        """After such a failure, some work has not been done. So every later call fails too."""
        if status < 0:
            self._failure, self._open = status, None
            raise api.failure(status, self.device, "finish its work")

    def _retire(self, release: Callable[[], object]) -> None:
        """A finaliser calls this in any thread, and in a forked child. So it only takes a note."""
        self._retired.append((self.submitted + 1, release))

    def _collect(self) -> None:
        ended, retired = self._ended(), self._retired
        if ended == self.submitted and not (self._open or self._ready):
            ended += 1
        while retired and retired[0][0] <= ended:
            retired.popleft()[1]()


@lru_cache
def _beginning(usage: int) -> Any:
    return byref(api.new("CommandBufferBeginInfo", flags=usage))


def _transfer(commands: api.Handle, command: Callable[..., object], *args: object) -> None:
    _barrier(commands, *_AMONG_ALL)
    try:
        command(commands, *args)
    finally:
        _barrier(commands, *_AMONG_ALL)


@lru_cache(maxsize=4096)
def _pieces(groups: Shape, work: int, most_groups: Shape, most_work: int) -> tuple[Piece, ...]:
    """A grid, cut so that each piece is within the device's limits and fits one submission."""
    left, sides = max(1, most_work // work), []
    for count, most in zip(groups, most_groups, strict=True):
        sides.append(min(count, most, left))
        left //= sides[-1]
    pieces = []
    for first in itertools.product(*map(range, (0, 0, 0), groups, sides)):
        own = tuple([min(side, n - k) for side, n, k in zip(sides, groups, first, strict=True)])
        pieces.append(
            Piece(own, arguments.place(first, groups), LAUNCH_WORK + work * math.prod(own))
        )
    return tuple(pieces)
