"""Memory, order, replay and the life of the process, on a real driver."""

import gc
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu import memory, stream

cl = pytest.importorskip("pyopencl")
from crosswire_opencl import queues  # noqa: E402

MIB = 1 << 20
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


def turns(x):
    for _ in range(5):
        x = x[::-1] + x[:1]
    return x


def test_a_replay_sets_no_argument_and_keeps_no_memory_alive(fresh, monkeypatch):
    host, program = np.arange(1000, dtype=np.int32), cw.jit(turns)
    x = cw.asarray(host)
    for _ in range(4):
        assert np.array_equal(cw.to_numpy(program(x)), turns(host))
    with monkeypatch.context() as patch:
        patch.setattr(queues.Function, "prepared", None)
        assert np.array_equal(cw.to_numpy(program(x)), turns(host))
    buffer, region = x._handle.block.memory.buffer, weakref.ref(x._handle.block)
    del x
    gc.collect()
    fresh.runtime._memories[fresh].pool.trim()
    assert region() is None and buffer.reference_count == 1
    del buffer
    for start in range(4):
        assert np.array_equal(cw.to_numpy(program(cw.asarray(host + start))), turns(host + start))


def test_jit_fuses_a_chain_into_one_launch(fresh):
    x, chain = cw.ones(8, dtype=cw.float32), cw.jit(lambda x: (x + 1) * x - 3)
    with cw.profile() as timeline:
        y = chain(x)
    assert cw.to_numpy(y).tolist() == [-1] * 8
    (event,) = timeline.events
    assert 0 < event.seconds < 5


def test_threads_that_share_a_kernel_each_launch_it_with_their_own_arguments(fresh):
    def count(step):
        x = cw.asarray(np.zeros(4, np.int32), device=fresh)
        for _ in range(2000):
            x = x + step
        return int(x[3])

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(8))) == list(range(0, 16_000, 2000))


def test_an_upload_takes_the_values_at_the_call_and_its_copy_is_dropped_at_a_wait(fresh):
    queue, host = fresh.runtime._queues[fresh], np.ones(100, np.int32)
    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue._queue, wait_for=[gate])
    try:
        x = cw.asarray(host)
        host[:] = 2
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert (cw.to_numpy(x) == 1).all()
    assert not queue._staged


def test_large_copies_go_in_pieces(fresh, monkeypatch):
    monkeypatch.setattr(memory, "LARGEST_COPY", MIB + 4)
    host = np.arange(MIB, dtype=np.int32)
    assert np.array_equal(cw.to_numpy(cw.asarray(host)[5:]), host[5:])


def test_the_work_in_flight_is_bounded(fresh, monkeypatch):
    monkeypatch.setattr(stream, "MOST_PENDING", 50)
    x, queue = cw.asarray([1]), fresh.runtime._queues[fresh]
    for _ in range(500):
        x = x + 1
        assert queue.enqueued - queue._ended <= 55
    assert int(x[0]) == 501


def test_the_largest_allocation_can_be_had_and_a_larger_one_is_explained(fresh, monkeypatch):
    largest = 10 * MIB + 4
    monkeypatch.setattr(fresh.runtime, "largest_allocation", lambda _: largest)
    assert cw.empty(largest, dtype=cw.int8)._handle.block.memory.buffer.size == largest
    with pytest.raises(cw.OutOfMemoryError, match=r"11\.0 MiB: its driver allows 10\.0 MiB in one"):
        cw.empty(11 * MIB, dtype=cw.int8)


def test_memory_that_a_driver_refuses_at_its_first_use_is_taken_from_the_pool(fresh, monkeypatch):
    idle = weakref.ref(cw.empty(MIB, dtype=cw.int8)._handle.block)
    refusal = cl.MemoryError(cl._cl._ErrorRecord(msg="full", code=-4, routine="migrate"))

    def migrate(queue, buffers, flags):
        if idle() or buffers[0].size > 2 * MIB:
            raise refusal

    monkeypatch.setattr(cl, "enqueue_migrate_mem_objects", migrate)
    assert idle() is not None
    assert cw.empty(2 * MIB, dtype=cw.int8).size == 2 * MIB
    with pytest.raises(cw.OutOfMemoryError, match=r"cannot allocate 3\.0 MiB"):
        cw.empty(3 * MIB, dtype=cw.int8)


def test_a_launch_that_runs_out_of_memory_says_so_and_the_next_works(fresh, monkeypatch):
    x = cw.asarray([1])
    with monkeypatch.context() as patch:
        patch.setattr(queues, "_enqueue", lambda *_: -4)
        with pytest.raises(cw.OutOfMemoryError, match="opencl:0 could not launch a kernel"):
            x + 1
    assert int((x + 1)[0]) == 2


def test_ctrl_c_while_arguments_are_set_leaves_none_stale(fresh, monkeypatch):
    x, y, plain = cw.asarray([1]), cw.asarray([10]), queues._set_argument

    def interrupted(*args):
        plain(*args)
        raise KeyboardInterrupt

    x + x
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(queues, "_set_argument", interrupted)
        y + x
    assert int((x + x)[0]) == 2


def test_other_libraries_get_a_copy_or_a_refusal(opencl):
    x = cw.asarray([1, 2, 3], device=opencl)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2, 3]
    with pytest.raises(BufferError, match="opencl:0"):
        np.from_dlpack(x, copy=False)
    with pytest.raises(ValueError, match="cop"):
        np.asarray(x, copy=False)
    again = pickle.loads(pickle.dumps(x[::-1]))
    assert (again.device, cw.to_numpy(again).tolist()) == (opencl, [3, 2, 1])


SLOW = """
        import os, signal, time
        from crosswire import gpu, lang

        def spin(out, turns):
            x = out[0]
            for _ in range(turns):
                x = lang.apply("sin", x) + 1
            out[0] = x

        x = cw.zeros(1, dtype=cw.float32)

        def busy(turns):
            gpu.launch(x.device, spin, 1, 1, gpu.Operand(0, x.dtype), turns)(x._handle)

        def seconds(turns):
            start = time.perf_counter()
            busy(turns), cw.synchronize()
            return time.perf_counter() - start

        seconds(1), float((x + 1)[0])
        a_second = int(1e6 / min(seconds(10**6) for _ in range(3)))
"""


@posix
@pytest.mark.parametrize(
    "waits", ["cw.synchronize()", "float(x[0])", "cw.asarray(bytearray(2**21))"]
)
def test_ctrl_c_ends_a_wait_within_half_a_second_and_the_next_call_works(python, waits):
    script = f"""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        busy(3 * a_second // 2)
        start = time.perf_counter()
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            {waits}
        except KeyboardInterrupt:
            print(time.perf_counter() - start < 0.6)
        print(round(float((x + 1)[0]), 3))
    """
    assert python(SLOW + script) == ["True", "2.935"]


@posix
def test_a_forked_child_is_refused_and_both_exit_cleanly_with_work_in_flight(python):
    script = """
        import sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        program = cw.jit(lambda x: (x + 1)[::-1] + x, static=True)
        for _ in range(4):
            program(x)
        busy(a_second // 2)
        if not os.fork():
            for call in (lambda: x + 1, lambda: program(x), lambda: float(x[0])):
                try:
                    call()
                except cw.UnsupportedError as error:
                    print("spawn" in str(error))
            sys.exit()
        print(os.wait()[1])
        busy(a_second // 4)
    """
    assert python(SLOW + script) == ["True"] * 3 + ["0"]
