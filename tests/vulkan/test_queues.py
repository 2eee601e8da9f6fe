"""Memory, order, replay, faults and the life of the process, on a real driver."""

import gc
import itertools
import os
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosswire as cw

MIB = 1 << 20
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


@pytest.fixture
def queues(vulkan):
    from crosswire_vulkan import queues

    return queues


def queue_of(device):
    return device.runtime._queues[device]


def turns(x):
    for _ in range(5):
        x = x[::-1] + x[:1] + cw.sum(x, dtype=x.dtype)
    return x


def test_a_replay_records_nothing_and_keeps_no_memory_alive(card, queues, monkeypatch):
    host, program = np.arange(100_000, dtype=np.int32), cw.jit(turns)
    x, right = cw.asarray(host), cw.to_numpy(turns(cw.asarray(host, device="reference")))
    for _ in range(4):
        assert np.array_equal(cw.to_numpy(program(x)), right)
    with monkeypatch.context() as patch:
        patch.setattr(queues, "_dispatch", None)
        for _ in range(3):  # The same command buffer is in flight several times.
            program(x)
        assert np.array_equal(cw.to_numpy(program(x)), right)
    memory = weakref.ref(x._handle.block.memory)
    del x
    gc.collect()
    card.runtime._memories[card].pool.trim()
    assert memory() is None
    for _ in range(4):
        assert np.array_equal(cw.to_numpy(program(cw.asarray(host))), right)


def test_a_barrier_parts_each_kernel_from_the_last(card, queues, monkeypatch):
    """The validation layer cannot see this, as kernels reach their arrays by address."""
    x, order = cw.asarray([1]) + 1, []
    for name in "_barrier", "_dispatch":
        plain = getattr(queues, name)
        monkeypatch.setattr(queues, name, lambda *a, f=plain, n=name[1]: (order.append(n), f(*a)))
    x + 1 + 1 + 1, cw.synchronize(card)
    recorded = "".join(order)
    assert recorded.count("bd") == recorded.count("d") == 3 and recorded.endswith("b")


def test_the_validation_layer_would_report_a_missing_barrier(card, queues, monkeypatch, capfd):
    if "validation" not in os.environ.get("VK_INSTANCE_LAYERS", ""):
        pytest.skip("the layer is not asked for")
    queue = queue_of(card)
    a, b = [queue.allocate(64, queue.heap) for _ in range(2)]
    with monkeypatch.context() as patch:
        patch.setattr(queues, "_barrier", lambda *_: None)
        patch.setattr(queue, "flush", lambda: 0)
        queue.copy(a, 0, b, 0, 64), queue.copy(b, 0, a, 0, 64)
    queue.wait()
    assert "SYNC-HAZARD" in "".join(capfd.readouterr())


def test_launches_are_submitted_together_and_without_a_wait(card, queues, monkeypatch):
    x, queue = cw.asarray([1]) + 1, queue_of(card)
    cw.synchronize(card)
    with monkeypatch.context() as patch:
        patch.setattr(queue, "flush", lambda: 0)
        before = queue.submitted
        for _ in range(160):
            x = x + 1
        assert 0 < queue.submitted - before <= 10
    cw.synchronize(card)
    x, deadline = x + 1, time.monotonic() + 30
    while not queue.is_idle():
        assert time.monotonic() < deadline
        time.sleep(0.001)
    assert int(x[0]) == 163


def test_a_large_launch_is_cut_into_short_submissions(card, queues, monkeypatch):
    monkeypatch.setattr(queues, "MOST_WORK_PER_UNIT", 1 << 17)
    host = np.arange(8 * MIB, dtype=np.int32)
    x = cw.asarray(host)
    cw.synchronize(card)
    before, y = queue_of(card).submitted, x + 1
    assert queue_of(card).submitted - before >= 2
    assert np.array_equal(cw.to_numpy(y), host + 1)


def test_the_pieces_of_a_grid_cover_it_once_within_the_limits(queues):
    rng = random.Random(0)
    for _ in range(200):
        groups, most = [tuple(rng.randint(1, 12) for _ in range(3)) for _ in range(2)]
        work, seen = rng.randint(1, 600), np.zeros(groups, int)
        for piece in queues._pieces(groups, 3, most, work):
            first, whole = np.frombuffer(piece.place, np.uint32).reshape(2, 3)
            assert tuple(whole) == groups and all(np.less_equal(piece.groups, most))
            assert np.prod(piece.groups) <= max(1, work // 3)
            seen[tuple(map(slice, first, first + piece.groups))] += 1
        assert (seen == 1).all()


def test_arguments_beyond_the_push_constants_arrive_in_a_replay_too(each_model):
    arrays = [cw.asarray(np.full(5, k, np.int32)) for k in range(40)]
    program = cw.jit(lambda arrays, n: turns(sum(arrays) + n))
    right = [cw.to_numpy(turns(cw.full(5, 780 + n, dtype=cw.int32))) for n in range(5)]
    assert np.array_equal([cw.to_numpy(program(arrays, n)) for n in range(5)], right)


def test_threads_that_share_a_queue_each_get_their_own_results(card):
    def count(step):
        x = cw.asarray(np.zeros(4, np.int32), device=card)
        for turn in range(1, 301):
            x = x + step
            assert turn % 50 or int(x[0]) == turn * step
        return int(x[3])

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(8))) == list(range(0, 2400, 300))


@pytest.mark.parametrize("count", [3, MIB + 3])
def test_an_upload_takes_the_values_at_the_call_and_follows_earlier_work(
    each_model, count, monkeypatch
):
    monkeypatch.setattr("crosswire_vulkan.copies.PIECE_BYTES", MIB - 4)
    host, results = np.arange(count, dtype=np.int32), []
    for _ in range(4):  # Each upload takes the block that the last kernel still reads.
        results.append(cw.asarray(host) + 1)
        host += 1
    for k, result in enumerate(results):
        assert np.array_equal(cw.to_numpy(result[1:]), np.arange(1, count) + k + 1)


def test_an_integrated_gpu_needs_no_staging(model, monkeypatch):
    device, host = model("bare"), np.arange(MIB, dtype=np.int32)
    if not queue_of(device).heap.flags & 8:
        pytest.skip("the host cannot cache this device's memory")
    monkeypatch.setattr(queue_of(device), "copy", None)
    assert np.array_equal(cw.to_numpy(cw.asarray(host, device=device) + 1), host + 1)


def test_arrays_share_large_blocks_which_are_freed_when_empty(card):
    arrays = [cw.empty(50_000 + k, dtype=cw.int8) for k in range(3000)]
    places = sorted((x._handle.block.memory.address, x.size) for x in arrays)
    assert all(a + size <= b for (a, size), (b, _) in itertools.pairwise(places))
    assert len(queue_of(card).heap._shared) == 3
    del arrays
    card.runtime._memories[card].pool.trim()
    cw.synchronize(card)
    assert len(queue_of(card).heap._shared) == 1


def test_a_block_lends_no_byte_twice_and_joins_what_comes_back(vulkan):
    from crosswire_vulkan.memory import Block

    rng, block, lent, used = random.Random(0), Block(None, 1000), [], np.zeros(1000, bool)
    for _ in range(3000):
        if lent and rng.random() < 0.5:
            start, end = lent.pop(rng.randrange(len(lent)))
            block.give_back(start, end)
            used[start:end] = False
        elif (start := block.take(size := rng.randint(1, 90))) is not None:
            assert not used[start : start + size].any()
            used[start : start + size] = True
            lent.append((start, start + size))
        edges = np.flatnonzero(np.diff(used, prepend=True, append=True))
        assert block.gaps == list(zip(edges[::2], edges[1::2], strict=True))


def test_memory_that_the_driver_refuses_is_an_error_and_the_device_stays_usable(card, monkeypatch):
    x = cw.asarray([1])
    with monkeypatch.context() as patch:
        patch.setattr("crosswire_vulkan.api.waiting.vkAllocateMemory", lambda *_: -2)
        with pytest.raises(cw.OutOfMemoryError, match=r"cannot allocate 100\.0 MiB"):
            cw.empty(100 * MIB, dtype=cw.int8)
    assert int((x + 1)[0]) == 2 and cw.empty(100 * MIB, dtype=cw.int8).size == 100 * MIB


def test_an_array_past_the_largest_allocation_is_explained(disguised):
    with pytest.raises(cw.OutOfMemoryError, match=r"11\.0 MiB: its driver allows 10\.0 MiB in one"):
        cw.empty(11 * MIB, dtype=cw.int8, device=disguised(maxMemoryAllocationSize=10 * MIB))


@pytest.mark.parametrize("call", ["queues._submit", "api.quick.vkGetSemaphoreCounterValue"])
def test_a_lost_device_says_so_at_every_call_and_the_others_go_on(card, vulkan, call, monkeypatch):
    x, other = cw.asarray([1]), cw.asarray([1], device=vulkan)
    cw.synchronize(vulkan)
    lost = pytest.raises(cw.PluginError, match=f"{card} could not .* DEVICE_LOST .*a new process")
    with monkeypatch.context() as patch, lost:
        patch.setattr(f"crosswire_vulkan.{call}", lambda *_: -4)
        int((x + 1)[0])
    for again in lambda: x + 1, lambda: int(x[0]), lambda: cw.asarray([2]):
        with lost:
            again()
    assert int((other + 1)[0]) == 2


@pytest.mark.parametrize("call", ["_push", "_barrier", "_submit"])
def test_ctrl_c_after_a_call_of_the_driver_leaves_the_queue_in_order(card, queues, call):
    x, plain = cw.asarray([1]) + 1, getattr(queues, call)
    cw.synchronize(card)

    def interrupted(*args):
        setattr(queues, call, plain)
        plain(*args)
        raise KeyboardInterrupt

    queue = queue_of(card)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(queue, "flush", lambda: 0)
        patch.setattr(queues, call, interrupted)
        x + 5, type(queue).flush(queue)
    assert int((x + 1)[0]) == 3


@posix
def test_a_forked_child_is_refused_and_both_exit_cleanly_with_work_in_flight(python):
    script = """
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x = cw.asarray(bytearray(1 << 22)) + 1
        if not os.fork():
            for call in (lambda: x + 1, lambda: cw.empty(999), lambda: int(x[0])):
                try:
                    call()
                except cw.UnsupportedError as error:
                    print("spawn" in str(error))
            sys.exit()
        print(os.wait()[1])
        for _ in range(20):
            x = x + 1
    """
    # The validation layer's own exit would hang in the child.
    assert python(script, VK_INSTANCE_LAYERS="") == ["True"] * 3 + ["0"]
