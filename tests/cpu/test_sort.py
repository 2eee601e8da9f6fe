"""Sorts and partitions that several threads share."""

import os
import threading
from functools import partial

import numpy as np
import pytest

import crosswire as cw
import crosswire.numpy as cnp
from crosswire_cpu.device import library_threads
from crosswire_cpu.sort import lines

SHAPES = [((4001,), 0), ((3, 2000), 1), ((700, 3), 0), ((600, 5), 1), ((7, 30, 11), 1)]
SHAPES += [((5, 6, 7, 9), 3)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Small arrays are then cut as large ones are, for seven threads."""
    monkeypatch.setattr(lines, "BLOCK", 200)
    monkeypatch.setattr(lines, "SPLIT_FROM", 100)
    monkeypatch.setattr(library_threads, "COUNT", 7)


def with_ties(shape, dtype):
    rng = np.random.default_rng(0)
    x = (rng.integers(0, 100, shape) - (0 if dtype in "?u1" else 50)).astype(dtype)
    if x.dtype.kind == "f":
        special = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
        x = np.where(rng.random(shape) < 0.2, special, x).astype(dtype)
    return x


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8", "f4", "f8"])
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_shared_sorts_are_stable_in_both_directions(shape, axis, dtype):
    x = with_ties(shape, dtype)
    rising = x.argsort(axis, stable=True)
    falling = shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, stable=True), axis)
    for descending, order in (False, rising), (True, falling):
        options = {"axis": axis, "descending": descending}
        np.testing.assert_array_equal(cw.to_numpy(cw.argsort(cw.asarray(x), **options)), order)
        got = cw.to_numpy(cw.sort(cw.asarray(x), **options))
        expected = np.take_along_axis(x, order, axis)
        np.testing.assert_array_equal(got, expected)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_a_partition_is_the_same_eagerly_and_at_each_jitted_call(shape, axis):
    x, kth = with_ties(shape, "f4"), shape[axis] // 3

    def both(x):
        return cnp.partition(x, kth, axis), cnp.argpartition(x, kth, axis)

    values, order = map(cw.to_numpy, both(cw.asarray(x)))
    for got in values, np.take_along_axis(x, order, axis):
        sides = [np.sort(side, axis) for side in np.split(got, [kth, kth + 1], axis)]
        np.testing.assert_array_equal(np.concatenate(sides, axis), np.sort(x, axis))
    jitted = cw.jit(both)
    for _ in range(4):
        again = jitted(cw.asarray(x))
        np.testing.assert_array_equal(cw.to_numpy(again[0]), values)
        np.testing.assert_array_equal(cw.to_numpy(again[1]), order)


def test_an_error_in_a_helper_reaches_the_caller():
    caller, met = threading.current_thread(), threading.Barrier(2)

    def task():
        met.wait(60)
        if threading.current_thread() is not caller:
            raise MemoryError

    with pytest.raises(MemoryError):
        library_threads.run_all([task, task])


def test_no_task_begins_after_ctrl_c(monkeypatch):
    monkeypatch.setattr(library_threads, "COUNT", 1)
    done = []

    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        library_threads.run_all([partial(done.append, 1), interrupted, partial(done.append, 2)])
    assert done == [1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_sort_works_in_a_forked_child_and_at_exit(python):
    script = """
        import atexit, multiprocessing, threading
        def in_order(_=None):
            x = cw.sort(cw.asarray(np.arange(2.0**20)[::-1].reshape(64, -1)))
            return bool(cw.all(x[:, 1:] > x[:, :-1])), threading.active_count() > 1
        in_order()
        with multiprocessing.get_context("fork").Pool(1) as child:
            print(*child.apply(in_order))
        atexit.register(lambda: print(in_order()[0]))
    """
    assert python(script, CROSSWIRE_THREADS=3).split() == ["True"] * 3
