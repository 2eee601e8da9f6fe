"""An index out of range, found by a device after the call, is raised to those whom it concerns."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosswire as cw
from crosswire.plugin import journal

MESSAGE = "index 7 is out of range for an axis of length 5"
ENOUGH_TO_RECORD = 6


@pytest.fixture
def x(device):
    """0 to 4, on a device that finds bad indices after the call."""
    if journal.of(device) is None:
        pytest.skip("this device raises at the call")
    return cw.arange(5, dtype=cw.float32)


@pytest.fixture
def good(x):
    return cw.asarray([1, 3])


@pytest.fixture
def bad(x):
    return cw.asarray([1, 7])


@pytest.fixture
def other(device):
    """Runs a function in one other thread, which lives on afterwards."""

    def run(function):
        with cw.use(device):
            return function()

    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(run, function).result()


def raises():
    return pytest.raises(IndexError, match=MESSAGE)


def scattered(x, indices):
    target = x * 1
    target[indices] = 9
    return target


@pytest.mark.parametrize(
    "op", [lambda x, i: x[i], scattered, lambda x, i: cw.segment_sum(x[:2], i, 5)]
)
def test_a_thread_that_waits_first_does_not_take_the_error_of_another(x, good, bad, other, op):
    result = other(lambda: op(x, bad))
    cw.synchronize()
    assert (x[good] + 1).tolist() == [2, 4]
    with raises():
        other(result.tolist)
    assert other(x.tolist) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("wait_between", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        pytest.param(lambda r: r, id="itself"),
        pytest.param(lambda r: r[1:], id="a view"),
        pytest.param(lambda r: cw.sum(r * 2), id="own kernels"),
        pytest.param(lambda r: cw.sqrt(cw.astype(r, cw.complex64)), id="the library"),
        pytest.param(lambda r: cw.stack([r * 0, cw.ones_like(r)], axis=1), id="strided writes"),
        pytest.param(lambda r: r.to_device("reference"), id="another device"),
        pytest.param(lambda r: r.__dlpack__(), id="DLPack"),
        pytest.param(lambda r: cw.jit(lambda r: cw.sum(r) * r)(r), id="jit"),
    ],
)
def test_a_result_that_is_handed_over_raises_for_its_reader(x, bad, other, use, wait_between):
    result = other(lambda: x[bad])
    if wait_between:
        cw.synchronize()
    with raises():
        cw.to_numpy(use(result))
    assert other(x.tolist) == [0, 1, 2, 3, 4]


def test_a_result_raises_at_every_read_and_its_neighbours_never(x, good, bad, other):
    before, result, after = x[good], x[bad], x[good]
    with raises():
        cw.synchronize()
    for read in (result.tolist, lambda: other(result.tolist), lambda: float(cw.sum(result))):
        with raises():
            read()
    assert before.tolist() == after.tolist() == [1, 3]
    result[...] = 6
    assert result.tolist() == [6, 6]


def test_an_array_that_was_used_beside_a_bad_result_is_unharmed(x, bad, other):
    weights = cw.ones((2, 2), dtype=cw.float32)
    product = other(lambda: x[bad] @ weights)
    assert cw.sum(weights, axis=0).tolist() == [2, 2]
    with raises():
        product.tolist()


def test_the_memory_of_a_dropped_result_is_harmless_to_its_next_array(x, bad, other):
    one = cw.ones(1, dtype=cw.float32)
    other(lambda: x[bad].size)
    stacks = [cw.stack([x[:2], x[1:3]], axis=1) for _ in range(30)]
    joined = [cw.concat([one, one]) for _ in range(30)]
    assert all(stack.tolist() == [[0, 1], [1, 2]] for stack in stacks)
    assert all(pair.tolist() == [1, 1] for pair in joined)
    with raises():
        other(cw.synchronize)


@pytest.mark.parametrize("key", [lambda: slice(2, 4), lambda: cw.asarray([2, 3])])
def test_a_table_of_which_a_part_was_spoiled_is_usable_once_the_error_is_raised(x, bad, other, key):
    table = cw.zeros(8, dtype=cw.float32)
    other(lambda: table.__setitem__(key(), x[bad]))
    with raises():
        table.tolist()
    assert (table + 1).tolist()[4:] == [1] * 4


def test_a_replay_raises_for_its_own_caller_alone(x, good, other):
    picked = cw.jit(lambda x, rows: cw.cumulative_sum((x + 1)[rows]) * 2)
    rows = cw.asarray([1, 3])
    for _ in range(ENOUGH_TO_RECORD):
        assert picked(x, rows).tolist() == [4, 12]
    for _ in range(ENOUGH_TO_RECORD):
        rows[1] = 7
        result = other(lambda: picked(x, rows) + 0)
        rows[1] = 3
        assert picked(x, rows).tolist() == [4, 12]
        with raises():
            result.tolist()


def test_a_replay_passes_on_what_its_argument_depends_on(x, bad, other):
    scaled, argument = cw.jit(lambda r: cw.cumulative_sum(r + 1) * 2), x[:2] * 1
    for _ in range(ENOUGH_TO_RECORD):
        assert scaled(argument).tolist() == [2, 6]
    other(lambda: argument.__setitem__(..., x[bad]))
    with raises():
        scaled(argument).tolist()
    argument[...] = 0
    assert scaled(argument).tolist() == [2, 4]


def test_a_launch_on_behalf_of_a_thread_raises_at_that_threads_wait(x, bad, other):
    other(journal.for_this_thread(lambda: x[bad]))
    other(cw.synchronize)
    with raises():
        cw.synchronize()


def test_the_notes_stay_bounded_and_a_fault_outlasts_them(device, x, bad):
    result = x[bad]
    for _ in range(journal.MOST_NOTES):
        result = result + 1
    assert len(journal.of(device).notes) <= journal.MOST_NOTES + 1
    with raises():
        result.tolist()


def test_a_raised_fault_is_followed_no_more_when_it_is_old(device, x, bad, monkeypatch):
    monkeypatch.setattr(journal, "OLDEST_FAULT", 10)
    result = x[bad]
    with raises():
        result.tolist()
    assert journal.of(device).spoiled
    for _ in range(10):
        (x + 1).tolist()
    assert not journal.of(device).spoiled


def test_of_threads_that_gather_at_once_those_with_bad_indices_raise(device, x):
    picked = cw.jit(lambda x, rows: cw.sum((x + 1)[rows]))

    def work(seed):
        for index in np.random.default_rng(seed).choice([2, 3, 7], 60):
            rows = cw.asarray([0, index], device=device)
            total = picked(x, rows) if seed % 2 else cw.sum(x[rows] + 1)
            if index == 7:
                with raises():
                    float(total)
            else:
                assert float(total) == index + 2

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
