"""Memory, copies, threads, graphs, Ctrl-C and exit, on a real card."""

import signal
import struct
import subprocess
import sys
import threading
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu import Source

MIB = 1 << 20

_KERNEL = 'extern "C" __global__ void'
_SLEEP = "for (long long i = 0; i < ms * 10; i++) __nanosleep(100000);"
NAP = Source("nap", f"{_KERNEL} nap(long long ms) {{ {_SLEEP} }}", 1, 0, 8, 0, 0, False)
LATE = NAP._replace(
    name="late",
    text=f"{_KERNEL} late(long long* x, long long ms) {{ {_SLEEP} *x = 5; }}",
    buffers=1,
)


def built(card, source):
    """A function that no cache holds, and what launches one thread of it."""
    backend = card.runtime
    loaded = backend.load(card, backend.compile(card, source), source)
    return loaded[0], backend.launcher(card, loaded, (1, 1, 1))


@pytest.fixture
def limited(card):
    """The card, with room for 64 MiB more."""
    card.limit_memory(1 << 30)
    free, total = card.memory()
    card.limit_memory(total - free + 64 * MIB)
    yield card
    card.limit_memory(None)


@pytest.fixture
def keep_busy(card):
    """Enqueues a kernel that runs for about as many seconds."""
    _, nap = built(card, NAP)
    return lambda seconds: nap([], struct.pack("q", int(seconds * 1000)))


def test_the_uuid_is_written_as_other_drivers_write_it(card):
    assert card.info.uuid == str(uuid.UUID(card.info.uuid))


@pytest.mark.parametrize("nbytes", [1, 64 << 10, (64 << 10) + 1, 3 * MIB + 5, 70 * MIB + 3])
def test_copies_of_any_size_come_back_whole_and_free_their_source(card, keep_busy, nbytes):
    host = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)
    source = host.copy()
    keep_busy(0.02)
    x = cw.asarray(source)
    source[:] = 0
    np.testing.assert_array_equal(cw.to_numpy(x), host)


@pytest.mark.parametrize("nbytes", [4096, 8 * MIB])
def test_pinned_memory_has_been_read_when_asarray_returns(card, keep_busy, nbytes):
    host = np.ones(nbytes, np.uint8)
    unpin = card.runtime.pin(card, host.ctypes.data, nbytes)
    card.runtime.pin(card, host.ctypes.data, nbytes)()  # The driver refuses this one.
    keep_busy(0.02)
    x = cw.asarray(host)
    host[:] = 0
    card.runtime.download(x._handle, x._spec, host)
    unpin()
    assert host.all()


def test_cached_blocks_make_way_for_a_larger_array(limited):
    blocks = [cw.ones(12 * MIB, dtype=cw.int8) for _ in range(4)]
    del blocks
    assert int(cw.sum(cw.ones(50 * MIB, dtype=cw.int8))) == 50 * MIB


def test_an_array_past_the_limit_is_refused_with_the_sizes_and_the_card_still_works(limited):
    import cupy

    x = cw.ones(3 * MIB, dtype=cw.complex128)
    with pytest.raises(cw.OutOfMemoryError, match=r"cuda:\d cannot allocate 900\.0 MiB"):
        cw.empty(900 * MIB, dtype=cw.int8)
    with pytest.raises(cw.OutOfMemoryError, match="cannot allocate"):
        limited.runtime.bind(cupy.empty, limited)(100 * MIB)
    assert complex(cw.sum(x)) == x.size


def test_an_array_larger_than_the_card_is_refused(card):
    with pytest.raises(cw.OutOfMemoryError):
        cw.empty(2 * card.info.memory, dtype=cw.int8)
    assert int(cw.sum(cw.arange(4))) == 6


def test_a_bad_index_is_raised_once_by_the_next_wait(card):
    cw.arange(5)[cw.asarray([1, 7])]
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of length 5"):
        cw.synchronize(card)
    cw.synchronize(card)


def test_the_pool_never_grows_past_the_card(card):
    from crosswire_cuda.device.card import STARTED, on

    cw.ones(1)
    for nbytes in (2 * card.info.memory, None):
        card.limit_memory(nbytes)
        assert on(card, STARTED[card].pool.get_limit)() == card.info.memory


def test_a_kernel_that_is_dropped_in_flight_ends_first(card):
    x, (function, late) = cw.zeros(1, dtype=cw.int64), built(card, LATE)
    late([x._handle], struct.pack("q", 50))
    dropped = weakref.ref(function)
    del function, late
    assert dropped() is None
    assert x.tolist() == [5]


def test_the_way_of_selecting_one_of_several_cards_works_on_this_one(card):
    """In a thread that has no context, and which is left with none."""
    import cupy

    from crosswire_cuda.device import contexts

    x = cw.arange(4)

    def work():
        total = contexts.on_card(card.index, lambda: int(cw.sum(x + x)))()
        inside = contexts.on_card(card.index, cupy.cuda.runtime.getDevice)()
        return total, inside, contexts.card_of(x._handle.ptr), contexts.current()

    with ThreadPoolExecutor(1) as thread, pytest.MonkeyPatch.context() as patch:
        patch.delenv("CROSSWIRE_DEVICES", raising=False)
        assert thread.submit(work).result() == (12, card.index, card.index, 0)


def test_threads_that_launch_copy_and_replay_at_once_get_their_own_results(card):
    start = threading.Barrier(8)

    def work(number):
        centre = cw.jit(lambda x: x * 2 - cw.sum(cw.reshape(x, (10, -1))))
        start.wait()
        for size in (10, 50_000, 900_000, 10, 10, 10):
            x = cw.asarray(np.full(size, number), device=card)
            assert (cw.to_numpy(centre(x + 1)) == (number + 1) * (2 - size)).all()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_work_stays_in_order_under_a_stream_of_the_callers(card, keep_busy):
    import cupy

    cw.exp(cw.zeros(4, dtype=cw.complex64))
    with cupy.cuda.Stream(non_blocking=True):
        keep_busy(0.05)
        result = cw.exp(cw.full(4, 1j * np.pi, dtype=cw.complex64))
        np.testing.assert_allclose(cw.to_numpy(result), -1, atol=1e-6)


@pytest.mark.parametrize("wait", [cw.synchronize, cw.to_numpy])
def test_ctrl_c_ends_a_long_wait_before_the_work_ends(card, keep_busy, wait):
    import cupy

    x = cw.arange(3)
    keep_busy(0.8)
    threading.Timer(0.15, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        wait(x)
    assert not cupy.cuda.Stream.null.done
    assert cw.to_numpy(x + 1).tolist() == [1, 2, 3]


def test_exit_with_work_in_flight_is_clean(card):
    script = f"""
import atexit, numpy, crosswire as cw
x = cw.asarray(numpy.ones(1 << 24), device="{card}")
atexit.register(lambda: [print(cw.to_numpy(x).min()), [cw.exp(x) for _ in range(20)]])
for _ in range(500):
    x += 1
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "501.0\n", "")
