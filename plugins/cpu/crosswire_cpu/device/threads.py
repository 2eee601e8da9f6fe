"""The pool: native threads that share out the chunks of one job at a time.

Each thread starts on its own share of the chunks, which keeps its cache warm from call to call,
and then helps with the others. A caller that finds the pool taken works alone.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import llvmlite.binding as llvm

from crosswire.plugin.dtypes import int32, int64
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire_cpu.common.code import Code, Variable, symbol
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, minimum, where
from crosswire_cpu.device import devices, target
from crosswire_cpu.device.compile import compiled, new_module

SPINS = 4096
"""Pauses before an idle thread sleeps: about 0.1 ms, which outlasts the gap between two calls."""
LINE = 16
"""Words between counters that different threads write: a pair of cache lines."""
LINUX = sys.platform == "linux"
MASK_WORDS = 16
"""The size of the C library's set of cores."""
CLOSING = 1
"""In place of a job: it takes no more helpers, but some are still at work on it."""


class Shared(IntEnum):
    """The words of the pool. A seat for each thread follows them, the caller's first."""

    THREADS = 0
    EPOCH = LINE
    """How many jobs have been offered."""
    JOB = LINE + 1
    HELPERS = 2 * LINE
    SEATS = 3 * LINE


class Seat(IntEnum):
    """The words of one thread of the pool."""

    ASLEEP = 0
    LOCK = 1
    THREAD = 2
    CORE = 3
    """Where the thread last ran, counted from 1, or 0 where that is unknown."""


class Job(IntEnum):
    """The words of a job. A counter of chunks for each share follows them."""

    FUNCTION = 0
    ITEMS = 1
    GRAIN = 2
    """The items in a chunk."""
    CHUNKS = 3
    LINGER = 4
    """How many more pauses than `SPINS` its helpers then make before they sleep."""
    WORKSPACE = 5
    """Bytes, for each thread."""
    WORDS = 6
    """The address of the function's arguments."""
    SHARES = 7
    STATUS = 8
    COUNTERS = LINE


STATUS_WORD = -1
"""Ahead of a function's arguments lies the address of its job's status."""
WATCH_US = 100_000
"""How long a caller that waits for the pool sleeps between two looks for Ctrl-C."""
NO_MEMORY = -1
"""What ``work`` returns in place of whether it finished."""


def pool(code: Code) -> Pointer:
    """The pool's words. `Shared.THREADS` is 0 until `start` has run in this process."""
    return symbol(code.builder, "crosswire_pool")


def write_work(module: Any) -> None:
    """``work(job, share, quota)`` does up to ``quota`` chunks, and says whether none is left."""
    code = Code(module, "work", 3)
    job, first, quota = Pointer.at(code.args[0], int64), code.args[1], Variable(code.args[2])
    items, grain, shares = job[Job.ITEMS], job[Job.GRAIN], job[Job.SHARES]
    block = Variable(code.number(0))
    with code.when(job[Job.WORKSPACE] > 0):
        block.value = code.call("PyMem_RawMalloc", job[Job.WORKSPACE] + CACHE_LINE)
        with code.when(block.value == 0):
            code.leave(NO_MEMORY)
    with code.loop(first, first + shares) as turn:
        share = where(turn < shares, turn, turn - shares)
        begin, end = (job[Job.CHUNKS] * (share + n) // shares for n in (0, 1))
        with code.repeat() as until:
            until((quota.value == 0) | (read(job + Job.STATUS) != 0))
            chunk = begin + _change("add", job + Job.COUNTERS + share * LINE, code.number(1))
            until(chunk >= end)
            stop = minimum((chunk + 1) * grain, items)
            workspace = (block.value + (CACHE_LINE - 1)) & -CACHE_LINE
            status = code.call_address(
                job[Job.FUNCTION], job[Job.WORDS], chunk * grain, stop, workspace
            )
            with code.when(status != 0):
                _change("xchg", job + Job.STATUS, status)
            quota.value -= 1
    with code.when(block.value != 0):
        code.call("PyMem_RawFree", block.value, returns=None)
    code.leave((quota.value != 0).to(int64))


def offer(code: Code, job: Pointer) -> Value:
    """Give a job to the pool's threads, if they are free. Says whether they were."""
    shared, builder = pool(code), code.builder
    slot = builder.bitcast((shared + Shared.JOB).raw, job.address.raw.type.as_pointer())
    exchange = builder.cmpxchg(slot, code.number(0).raw, job.address.raw, "seq_cst")
    taken = (job.address != 0).made(builder.extract_value(exchange, 1))
    with code.when(taken):
        _change("add", shared + Shared.EPOCH, code.number(1))
        with code.loop(1, job[Job.SHARES]) as index:
            seat = shared + Shared.SEATS + index * LINE
            _steer_away(code, seat)
            _wake(code, seat)
    return taken


def withdraw(code: Code, meanwhile: Callable[[], None]) -> None:
    """Wait until no thread works on the job that was offered, and free the pool.

    ``meanwhile`` writes what is done now and then during a long wait.
    """
    shared, spins = pool(code), Variable(code.number(0))
    _change("xchg", shared + Shared.JOB, code.number(CLOSING))
    with code.repeat() as until:
        until(read(shared + Shared.HELPERS) == 0)
        _pause(code)
        spins.value += 1
        # The helper may be waiting for this very core.
        with code.when(spins.value > SPINS):
            _sleep(
                code, shared + Shared.SEATS, lambda: read(shared + Shared.HELPERS) == 0, meanwhile
            )
    _change("xchg", shared + Shared.JOB, code.number(0))


def cancel(code: Code, job: Pointer) -> None:
    """Let no more of a job's chunks begin."""
    _change("xchg", job + Job.STATUS, code.number(1))


def _write_worker(name: str) -> Any:
    module = new_module()
    write_work(module)
    code = Code(module, name, 1)
    (index,), shared = code.args, pool(code)
    seat = shared + Shared.SEATS + index * LINE
    seen, spins = Variable(code.number(0)), Variable(code.number(0))
    with code.repeat():
        with code.repeat() as until:
            until(read(shared + Shared.EPOCH) != seen.value)
            _pause(code)
            spins.value += 1
            with code.when(spins.value > SPINS):
                _sleep(code, seat, lambda: read(shared + Shared.EPOCH) != seen.value)
                spins.value = code.number(0)
        seen.value = read(shared + Shared.EPOCH)
        _note_core(code, seat)
        _change("add", shared + Shared.HELPERS, code.number(1))
        job = Pointer.at(read(shared + Shared.JOB), int64)
        with code.when(job.address > CLOSING), code.when(index < job[Job.SHARES]):
            code.call("work", job.address, index, -1)
            spins.value = minimum(spins.value, -job[Job.LINGER])
        with code.when(_change("sub", shared + Shared.HELPERS, code.number(1)) == 1):
            _wake(code, shared + Shared.SEATS)
    code.leave()
    return module


def _note_core(code: Code, seat: Pointer) -> None:
    if LINUX:
        core = code.call("sched_getcpu", returns=int32).to(int64) + 1
        with code.when(read(seat + Seat.CORE) != core):
            _change("xchg", seat + Seat.CORE, core)


def _steer_away(code: Code, seat: Pointer) -> None:
    """Bar a thread from the caller's core, if it was last seen there.

    Linux may wake a thread beside its waker, and leave both on one core for seconds.
    """
    if not LINUX:
        return
    core = code.call("sched_getcpu", returns=int32).to(int64)
    with code.when((core >= 0) & (read(seat + Seat.CORE) == core + 1)):
        _change("xchg", seat + Seat.CORE, code.number(0))
        allowed, size, own = code.stack(MASK_WORDS), 8 * MASK_WORDS, code.number(0, int32)
        with code.when(
            code.call("sched_getaffinity", own, size, allowed.address, returns=int32) == 0
        ):
            allowed[core >> 6] &= ~(code.number(1) << (core & 63))
            thread = seat[Seat.THREAD]
            code.call("pthread_setaffinity_np", thread, size, allowed.address, returns=int32)


def _sleep(
    code: Code,
    seat: Pointer,
    ready: Callable[[], Value],
    meanwhile: Callable[[], None] | None = None,
) -> None:
    """Block until `_wake`, which whoever makes ``ready()`` true calls afterwards.

    No wait relies on a time limit, as the shortest lasts up to 16 ms on Windows.
    """
    _change("xchg", seat + Seat.ASLEEP, code.number(1))
    awake = Variable(ready())
    with code.when(awake.value):
        # If a waker has cleared the flag first, its release of the lock must be consumed.
        awake.value = _rouse(code, seat)
    with code.repeat() as until:
        until(awake.value)
        how = WATCH_US if meanwhile else -1, code.number(0, int32)
        awake.value = (
            code.call("PyThread_acquire_lock_timed", seat[Seat.LOCK], *how, returns=int32) == 1
        )
        until(awake.value)
        if meanwhile:
            meanwhile()


def _wake(code: Code, seat: Pointer) -> None:
    with code.when(read(seat + Seat.ASLEEP) != 0), code.when(_rouse(code, seat)):
        code.call("PyThread_release_lock", seat[Seat.LOCK], returns=None)


def _rouse(code: Code, seat: Pointer) -> Value:
    return _change("xchg", seat + Seat.ASLEEP, code.number(0)) != 0


def _pause(code: Code) -> None:
    if target.X86:
        code.call("llvm.x86.sse2.pause", returns=None)
    elif target.ARM:
        code.call("llvm.aarch64.isb", code.number(15, int32), returns=None)


def read(place: Pointer) -> Value:
    """A word that other threads may change."""
    kind = place.address.raw.type
    raw = place.builder.load_atomic(place.raw, "seq_cst", 8, typ=kind)
    return Value(place.builder, raw, int64)


def _change(how: str, place: Pointer, operand: Value) -> Value:
    """Change a word atomically, and give what it was."""
    return operand.made(place.builder.atomic_rmw(how, place.raw, operand.raw, "seq_cst"))


def _python(name: str, *args: int) -> int:
    """Call a function of Python's C API that takes and returns words."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(args))
    return prototype((name, ctypes.pythonapi))(*args)


def lasting(count: int) -> int:
    """The address of zeroed words that start a line, and outlive the interpreter."""
    block = _python("PyMem_RawCalloc", count + LINE, 8)
    return block + -block % (8 * LINE)


def start() -> None:
    """Start the threads. If the system refuses one, the others take its share."""
    shared, worker = _WORDS, compiled(_write_worker)
    if shared[Shared.THREADS]:
        return
    shared[Shared.THREADS] = 1
    seats = range(Shared.SEATS, len(shared), LINE)
    for seat in seats:
        shared[seat + Seat.LOCK] = _held_lock()
    for index in range(1, len(seats)):
        shared[seats[index] + Seat.THREAD] = _python("PyThread_start_new_thread", worker, index)
    shared[Shared.THREADS] = len(seats)


def _held_lock() -> int:
    lock = _python("PyThread_allocate_lock")
    _python("PyThread_acquire_lock", lock, 1)
    return lock


_COUNT = Shared.SEATS + LINE * devices.thread_count()
_WORDS = (ctypes.c_int64 * _COUNT).from_address(lasting(_COUNT))
llvm.add_symbol("crosswire_pool", ctypes.addressof(_WORDS))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: ctypes.memset(_WORDS, 0, ctypes.sizeof(_WORDS)))
