"""One context and one in-order queue for each device in use, and what is enqueued there.

Arguments belong to a kernel object and not to a launch, so they are set under the queue's lock, and
only where they have changed. Launches are flushed at once, as a driver may hold work back until
then. NVIDIA's driver for Linux does not, and a flush would add a quarter to the cost of a launch.
"""

import struct
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from ctypes import c_size_t
from functools import partial
from typing import Any, NamedTuple

import pyopencl as cl

from crosswire.gpu import Dispatch, Region, Source
from crosswire.plugin import Device, HostArray, Shape
from crosswire_opencl import api, devices

STAGED_BYTES = 1 << 20
"""Smaller uploads go through a copy on the host, so that they need not wait for the device."""
FLUSH_EVERY = 64
"""Launches of a replay. It was chosen by reasoning: the device starts while the rest are queued."""

_set_argument, _enqueue = api.quick.clSetKernelArg, api.quick.clEnqueueNDRangeKernel
_flush = api.quick.clFlush
_POINTER_BYTES, _sizes = c_size_t(struct.calcsize("P")), struct.Struct("3N").pack


class Memory(NamedTuple):
    buffer: cl.Buffer
    argument: bytes
    """The buffer's handle. A later buffer may get an equal one, but never this very object."""


class Queue:
    """Hold ``lock`` to enqueue anything, and count it in ``enqueued``."""

    def __init__(self, device: Device, native: cl.Device) -> None:
        self.device, self.context, self.lock = device, cl.Context([native]), threading.Lock()
        self._queue = self._plain = cl.CommandQueue(self.context)
        self.handle = api.pointer(self._queue)
        self.enqueued = self._ended = 0
        self._flushes = not (devices.maker(native) == "nvidia" and sys.platform == "linux")
        self._staged: deque[tuple[int, cl.Event]] = deque()

    def allocate(self, nbytes: int) -> Memory:
        try:
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
            # Drivers allocate at a buffer's first use, when the pool could no longer make room.
            with self.lock:
                self.enqueued += 1
                unwritten = cl.mem_migration_flags.CONTENT_UNDEFINED
                cl.enqueue_migrate_mem_objects(self._queue, [buffer], unwritten)
        except cl.Error as error:
            if error.code in (*api.OUT_OF_MEMORY, cl.status_code.OUT_OF_RESOURCES):
                raise MemoryError(str(error)) from None
            raise api.failure(error.code, self.device, f"allocate {nbytes} bytes") from None
        return Memory(buffer, struct.pack("P", buffer.int_ptr))

    def copy_in(self, host: HostArray, memory: Memory, offset: int) -> None:
        if host.nbytes >= STAGED_BYTES:
            self._copy(memory.buffer, host, dst_offset=offset)
            return
        with self.lock:
            self.enqueued += 1
            # The event keeps the copy alive, and waits if it is dropped before it has ended.
            event = self._copy(memory.buffer, host.copy(), dst_offset=offset, is_blocking=False)
            self._staged.append((self.enqueued, event))
            _flush(self.handle)

    def copy_out(self, memory: Memory, offset: int, host: HostArray) -> None:
        self._copy(host, memory.buffer, src_offset=offset)

    def wait(self) -> None:
        with self.lock:
            count, handle = self.enqueued, self.handle
        if count > self._ended and (status := api.waiting.clFinish(handle)):
            raise api.failure(status, self.device, "finish its work")
        self._retire(count)

    def poller(self) -> Callable[[], bool] | None:
        with self.lock:
            if self.enqueued == self._ended:
                return lambda: True
            if self.device.info.kind == "emulator":  # Polling would take one of its cores.
                return None
            return partial(self._has_ended, self._marker(), self.enqueued)

    def mark(self) -> cl.Event:
        """An event that has the time at which the work so far ended."""
        with self.lock:
            # A queue that takes times may be slower, so there is none until one is asked for.
            if self._queue is self._plain:
                timed = cl.command_queue_properties.PROFILING_ENABLE
                queue = cl.CommandQueue(self.context, properties=timed)
                cl.enqueue_barrier(queue, wait_for=[self._marker()])
                self._queue, self.handle = queue, api.pointer(queue)
            self.enqueued += 1
            return self._marker()

    def submit(self, launches: Sequence[tuple[Any, ...]]) -> None:
        """Each launch has a kernel object, and the packed sizes of its range and of a group."""
        self.enqueued += 1
        for kernel, items, group in launches:
            if status := _enqueue(self.handle, kernel, 3, None, items, group, 0, None, None):
                raise api.failure(status, self.device, "launch a kernel")
        if self._flushes:
            _flush(self.handle)

    def batch(self, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        """Each launch gets a kernel object with all its arguments, which retains no buffer."""
        own = [Function(self, each.function.program, each.function.source) for each in dispatches]
        launches = [function.prepared(*d[1:]) for function, d in zip(own, dispatches, strict=True)]
        parts = [launches[k : k + FLUSH_EVERY] for k in range(0, len(launches), FLUSH_EVERY)]
        return partial(self._replay, parts, own)

    def _replay(self, parts: list[list[tuple[Any, ...]]], kept_alive: object) -> None:
        with self.lock:
            for part in parts:
                self.submit(part)

    def _copy(self, target: Any, source: Any, **how: Any) -> cl.Event:
        try:
            return cl.enqueue_copy(self._queue, target, source, **how)
        except cl.Error as error:
            raise api.failure(error.code, self.device, "copy an array") from None

    def _marker(self) -> cl.Event:
        try:
            event = cl.enqueue_marker(self._queue)
        except cl.Error as error:
            raise api.failure(error.code, self.device, "finish its work") from None
        _flush(self.handle)
        return event

    def _has_ended(self, marker: cl.Event, count: int) -> bool:
        status = marker.command_execution_status
        if status < 0:
            raise api.failure(status, self.device, "finish its work")
        if ended := status == cl.command_execution_status.COMPLETE:
            self._retire(count)
        return ended

    def _retire(self, count: int) -> None:
        with self.lock:
            self._ended = max(self._ended, count)
            while self._staged and self._staged[0][0] <= count:
                self._staged.popleft()


class Function:
    """A kernel object, and the arguments that it has now."""

    def __init__(self, queue: Queue, program: api.Object, source: Source) -> None:
        self.queue, self.program, self.source = queue, program, source
        self.kernel = api.Object(queue.device, "Kernel", "", program.handle, source.name.encode())
        self._size, self._group = source.group_size, _sizes(source.group_size, 1, 1)
        self._number_bytes = c_size_t(source.number_bytes)
        self._given: list[bytes | None] = [None] * (source.buffers + 1)

    def prepared(self, groups: Shape, buffers: Sequence[Region], numbers: bytes) -> tuple[Any, ...]:
        """Set the arguments, and give what `Queue.submit` takes."""
        kernel, given, place, status = self.kernel.handle, self._given, 0, 0
        # Each is forgotten before it is set, as Ctrl-C may land between any two of these steps.
        for region in buffers:
            if given[place] is not (argument := region.memory.argument):
                given[place] = None
                status = status or _set_argument(kernel, place, _POINTER_BYTES, argument)
                given[place] = None if status else argument
            place += 1
        if given[place] != numbers:
            given[place] = None
            status = status or _set_argument(kernel, place, self._number_bytes, numbers)
            given[place] = None if status else numbers
        if status:
            raise api.failure(status, self.queue.device, f"pass arguments to {self.source.name}")
        x, y, z = groups
        return kernel, _sizes(x * self._size, y, z), self._group
