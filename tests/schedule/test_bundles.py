"""On a GPU, independent small kernels share a launch, and give what they give one by one."""

import dataclasses
import random
from functools import partial

import numpy as np
import pytest

import crosswire as cw
from crosswire.fusion import costs, schedules, timing
from crosswire.plugin import Device
from crosswire.schedule.passes import merging
from crosswire.schedule.passes.merging.bundles import _form_of_op
from crosswire.schedule.passes.merging.kernels import _call

GPUS = [str(device) for device in cw.devices() if device.info.kind == "gpu"]


@pytest.fixture(params=[*GPUS, "wide", "bare"], autouse=True)
def gpu(request, described_gpu):
    with cw.use(request.param if request.param in GPUS else described_gpu(request.param)) as device:
        yield device


@pytest.fixture
def by_lot(monkeypatch):
    """Seeds the lots that choose the schedules, and makes every bundle pay."""

    def forget():
        schedules.quickest.cache_clear()
        _call.cache_clear()
        _form_of_op.cache_clear()

    def seed(number):
        rng = random.Random(number)
        monkeypatch.setattr(timing, "microseconds", lambda *_: 1 + rng.random())
        forget()

    monkeypatch.setattr(costs, "unfused", lambda *_: 100)
    monkeypatch.setattr(schedules, "GOOD_ENOUGH", 0)
    monkeypatch.setattr(merging, "FEWEST_BUNDLED", 2)
    yield seed
    forget()


def normal(*shapes):
    rng = np.random.default_rng(len(shapes))
    return [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


def check(function, *hosts):
    """The names of its kernels. Its results and its arguments must end as they do under NumPy."""
    arrays, wide = [cw.asarray(x, copy=True) for x in hosts], [x.astype(np.float64) for x in hosts]
    jitted = cw.jit(partial(function, cw), static=True)
    pairs = [
        *zip(jitted(*arrays), function(np, *wide), strict=True),
        *zip(arrays, wide, strict=True),
    ]
    for got, truth in pairs:
        np.testing.assert_allclose(cw.to_numpy(got), truth, rtol=2e-5, atol=2e-5)
    return [entry.kernel for entry in jitted.plan(*arrays).entries]


SHAPES = [(40, 33), (7,), (3, 100), (1000,), (1,), (64, 8), (300, 2), (257,), (5, 5, 5), (12,)]


def test_an_optimiser_updates_all_its_arrays_in_one_launch():
    def step(xp, *state):
        for weight, gradient in zip(state[::2], state[1::2], strict=True):
            weight -= 0.1 * gradient
        return []

    assert check(step, *normal(*[s for s in SHAPES for _ in "wg"])) == ["loops, bundle of 10"]


def test_the_parts_of_a_concatenation_are_copied_in_one_launch():
    def joined(xp, *parts):
        return [xp.concat([xp.reshape(x, (-1,)) for x in parts])]

    assert check(joined, *normal(*SHAPES)) == ["loops, bundle of 10"]


def test_writes_to_one_array_share_a_launch_only_if_they_do_not_overlap(by_lot):
    def filled(xp, x):
        x[:, :4], x[:, 4:6] = 1, 2
        x[2:, 5:] = 3
        return []

    by_lot(0)
    assert check(filled, *normal((5, 9))) == ["loops, bundle of 2", "elementwise"]


def test_no_schedule_updates_an_element_twice(by_lot):
    def halved(xp, *arrays):
        for x in arrays:
            x[..., 1:] *= 0.5
        return []

    for seed in range(2):
        by_lot(seed)
        assert len(check(halved, *normal((302,), (19, 134), (1000,), (35, 8)))) == 1


def test_a_few_small_kernels_are_not_worth_planning():
    names = check(lambda xp, *xs: [x * 2 for x in xs], *normal(*SHAPES[:4]))
    assert len(names) == 4


def test_reductions_of_one_and_of_two_launches_share_a_bundle(by_lot, gpu):
    def norms(xp, a, b, c, d):
        return xp.sum(a * a), xp.max(b, axis=0), xp.mean(c, axis=1), xp.cumulative_sum(d), -b

    if gpu.info.kind == "cpu":  # It would get no bundle with a barrier.
        gpu = Device(gpu.runtime, gpu.index, dataclasses.replace(gpu.info, kind="gpu"))
    by_lot(0)
    with cw.use(gpu):
        names = check(norms, *normal((5000,), (300, 20), (9, 700), (90,)))
    assert names == ["loops, bundle of 5"]


def test_numbers_that_change_reach_each_member(by_lot, recorded):
    by_lot(0)
    hosts = normal(*SHAPES[:3])
    jitted = recorded(lambda xs, rate, flag: [cw.where(flag & (x > 0), x * rate, x) for x in xs])
    arrays = [cw.asarray(x, copy=True) for x in hosts]
    for rate, flag in (2.0, True), (3.0, True), (4.0, False), (5.0, True):
        for got, x in zip(jitted(arrays, rate, flag), hosts, strict=True):
            np.testing.assert_array_equal(cw.to_numpy(got), np.where(flag & (x > 0), x * rate, x))
    assert any("bundle" in entry.kernel for entry in jitted.plan(arrays, 6.0, True).entries)


def test_a_bad_index_is_not_blamed_on_a_neighbour(by_lot):
    by_lot(0)
    x, y = map(cw.asarray, normal((20,), (30,)))
    jitted = cw.jit(lambda x, y, i: (cw.take(x, i), x * 2, y * 2), static=True)
    names = [entry.kernel for entry in jitted.plan(x, y, cw.asarray([1, 2])).entries]
    assert len(names) == 2 and "loops, bundle of 2" in names


def shuffled_writes(seed, xp, *arrays):
    """Reads and writes of windows, many of which depend on each other."""
    rng, live, results = random.Random(seed), [*arrays], []

    def window(length):
        x = rng.choice([x for x in live if x.shape[0] >= length])
        start = rng.randint(0, x.shape[0] - length)
        return x[start : start + length][:: rng.choice([1, 1, 1, -1])]

    for _ in range(14):
        length, kind = rng.choice([1, 4, 33, 64, 70]), rng.randrange(6)
        a, b = window(length), window(length)
        if kind == 0:
            a *= 0.5
        elif kind == 1:
            a += b * 0.25
        elif kind == 2:
            a[...] = rng.random()
        elif kind == 3:
            a[...] = xp.tanh(b)
        elif kind == 4:
            live.append(xp.concat([a, b, window(4)]))
        else:
            results.append(xp.sum(a * b))
    return *results, *live[len(arrays) :]


def check_shuffled(seed, by_lot):
    by_lot(seed)
    return check(partial(shuffled_writes, seed), *normal((300,), (70,), (128,), (75,), (1100,)))


def test_random_reads_and_writes_keep_their_order(by_lot, gpu):
    first = gpu.info.sub_group_size * 10
    names = [name for seed in range(first, first + 4) for name in check_shuffled(seed, by_lot)]
    assert any("bundle" in name for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1100))
def test_many_more_do(by_lot, seed):
    check_shuffled(seed, by_lot)
