"""Merged kernels give what the ops give one by one, whatever is merged and however it is scheduled.

Most tests replace the cost model by seeded random numbers, so that small arrays reach every kind of
merger and schedule.
"""

import random
from functools import partial

import numpy as np
import pytest

import crosswire as cw
from crosswire.bench.suite import generated, running
from crosswire.fusion import costs, schedules, timing
from crosswire.schedule.deferring import piece, pieces
from crosswire.schedule.graph import processor_of
from crosswire.schedule.passes import merging
from crosswire.schedule.passes.merging import moves
from crosswire.schedule.passes.merging.kernels import _call

LENGTHS = [1, 2, 3, 4, 5, 8, 12, 16, 17, 33, 40, 64, 70, 130]


REAL = [str(d) for d in cw.devices() if d.backend == "cpu" or d.info.kind == "gpu"]


@pytest.fixture(params=[*REAL, "wide", "bare"])
def merger(request, described_gpu):
    """Each device that takes loop programs, and two kinds of GPU."""
    with cw.use(request.param if request.param in REAL else described_gpu(request.param)) as device:
        yield device


@pytest.fixture
def by_lot(monkeypatch):
    """Seeds the lots that choose schedules. Without ``always``, they choose the mergers too."""

    def forget():
        schedules.quickest.cache_clear()
        _call.cache_clear()

    def seed(number, always=True):
        rng = random.Random(number)
        monkeypatch.setattr(timing, "microseconds", lambda *_: 1 + rng.random())
        monkeypatch.setattr(costs, "unfused", lambda *_: 100 if always else 1 + 6 * rng.random())
        forget()

    monkeypatch.setattr(costs, "arithmetic", lambda *_: 0)
    monkeypatch.setattr(moves, "ROOM", (0, 0))
    for module, name in (merging, "SMALLEST"), (schedules, "GOOD_ENOUGH"):
        monkeypatch.setattr(module, name, 0)
    yield seed
    forget()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def launched(function, *arrays):
    """The results of a call under ``jit``, and the names of its kernels."""
    jitted = cw.jit(function, static=True)
    results = jitted(*arrays)
    names = [entry.kernel for entry in jitted.plan(*arrays).entries]
    return results, names


def check(function, *hosts, most_kernels=1):
    results, names = launched(partial(function, cw), *map(cw.asarray, hosts))
    assert len(names) <= most_kernels and any("loops" in name for name in names), names
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in hosts]
    np.testing.assert_allclose(cw.to_numpy(results), function(np, *wide), rtol=2e-5, atol=2e-5)


def check_generated(seed, by_lot):
    rng = random.Random(seed)
    shape = rng.choices(LENGTHS, k=2) if rng.random() < 0.6 else rng.choices(LENGTHS[:10], k=3)
    shape = [rng.choice([7, 1000, 4099])] if rng.random() < 0.2 else shape
    program = generated.generate(seed, rng.randint(3, 14), tuple(shape))
    hosts = program.inputs(program.tiny)
    # A view that starts one element in is not aligned.
    arrays = [
        cw.asarray(np.concat([x[..., :1], x], axis=-1))[..., 1:]
        if x.ndim and rng.random() < 0.2
        else cw.asarray(x)
        for x in hosts
    ]
    by_lot(seed, always=False)
    results, names = launched(partial(program.body, cw), *arrays)
    for got, truth in zip(results, running.by_numpy(program, hosts), strict=True):
        np.testing.assert_allclose(cw.to_numpy(got), truth, 0, 1e-4, err_msg=program.source)
    return names


def test_random_programs_are_right_under_random_schedules(merger, by_lot):
    first = 100 * merger.info.sub_group_size
    names = {name for seed in range(first, first + 8) for name in check_generated(seed, by_lot)}
    assert any("loops" in name for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30_000, 30_400))
def test_many_random_programs_are(merger, by_lot, seed):
    check_generated(seed, by_lot)


def windows_and_stacks(seed, xp, *arrays):
    """Reads and writes of random windows, and arrays that are put together from results."""
    rng, live = random.Random(seed), [*arrays]

    def window(*shape):
        x = rng.choice([x for x in live if x.shape[0] >= shape[0] and x.shape[1] >= shape[1]])
        starts = [rng.randint(0, have - n) for have, n in zip(x.shape, shape, strict=True)]
        x = x[starts[0] : starts[0] + shape[0], starts[1] : starts[1] + shape[1]]
        return x[:: rng.choice([1, 1, 1, -1])]

    for _ in range(10):
        shape, kind = (rng.choice([1, 4, 9]), rng.choice([3, 8, 20])), rng.randrange(7)
        a, b = window(*shape), window(*shape)
        if kind == 0:
            a -= b / 3
        elif kind == 1:
            a[...] = xp.tanh(b)
        elif kind == 2:
            live.append(xp.roll(a, 2, axis=1) * xp.mean(b, axis=0))
        elif kind == 3:
            live.append(a - xp.max(a, axis=1, keepdims=True) + b)
        else:
            parts = [xp.sin(a), b, *[window(*shape) * 0.5 for _ in range(rng.choice([1, 17]))]]
            live += [xp.concat(parts, axis=rng.choice([0, 0, 1])), parts[0]]
    return [x for x in live[len(arrays) :] if rng.random() < 0.6]


def check_windows_and_stacks(seed, by_lot):
    by_lot(seed, always=False)
    hosts = [normal(12, 24, seed=seed), normal(30, 37, seed=seed + 1)]
    arrays, wide = [cw.asarray(x, copy=True) for x in hosts], [x.astype(np.float64) for x in hosts]
    got = cw.jit(partial(windows_and_stacks, seed, cw), static=True)(*arrays)
    truths = windows_and_stacks(seed, np, *wide)
    for x, truth in zip([*got, *arrays], [*truths, *wide], strict=True):
        np.testing.assert_allclose(cw.to_numpy(x), truth, rtol=1e-4, atol=1e-4)


def test_random_windows_and_stacks_are_right(merger, by_lot):
    for seed in range(1 if merger.backend == "opencl" else 6):
        check_windows_and_stacks(seed + merger.info.sub_group_size, by_lot)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 250))
def test_many_random_windows_and_stacks_are(merger, by_lot, seed):
    check_windows_and_stacks(seed, by_lot)


PROGRAMS = {
    "roll": lambda xp, x: xp.roll(x, 3, axis=0) + xp.roll(x, (-1, 75), axis=(0, 1)) - x,
    "concat": lambda xp, x: xp.concat([x[:, :1] * 0, xp.tanh(x), -x[:, -2:]], axis=1)[:, 1:] * 2,
    "two axes": lambda xp, x: xp.max(xp.sum(xp.abs(x[:, None] - x[None]), axis=2), axis=1),
    "scan": lambda xp, x: xp.mean(xp.exp(xp.cumulative_sum(x * 0.1, axis=1)), axis=1),
    "running product": lambda xp, x: xp.sum(xp.cumulative_prod(1 + x * 0.1, axis=1) * x, axis=1),
    "complex": lambda xp, x: xp.abs(xp.sum(xp.exp(x * 1j) * x[0], axis=1)),
    "thin product": lambda xp, x: xp.sum(xp.tanh(x[:, :3] @ x[:3]), axis=1),
    "variance": lambda xp, x: xp.std(x[:, None, :9] * x[:, :9] + 5, axis=(0, 2), correction=1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_these_are_one_kernel(merger, by_lot, name):
    by_lot(name)
    check(PROGRAMS[name], normal(37, 70))


@pytest.mark.parametrize("axis", [None, 0, 2, (0, 2)])
def test_what_is_both_stored_and_reduced_takes_one_kernel(merger, by_lot, axis):
    def step(xp, x):
        y = xp.roll(x, 1, axis=2) * x - 1
        return y, xp.sum(y * y, axis=axis)

    x = normal(18, 5, 70)
    for seed in range(2 if merger.backend == "opencl" else 12):
        by_lot(seed)
        results, names = launched(partial(step, cw), cw.asarray(x))
        assert len(names) == 1
        for got, truth in zip(results, step(np, x.astype(np.float64)), strict=True):
            np.testing.assert_allclose(cw.to_numpy(got), truth, rtol=2e-5, atol=2e-5)


def test_a_stack_of_the_states_of_a_recurrence_is_right(merger, by_lot):
    def states(xp, x):
        found = [x[0]]
        for k in range(1, 6):
            found.append(xp.tanh(found[-1]) * x[k] + 1)
        return xp.stack([xp.sum(each, axis=-1) for each in found], axis=1)

    for seed in range(2 if merger.backend == "opencl" else 6):
        by_lot(seed)
        check(states, normal(6, 37, 20), most_kernels=7)


def trajectory(xp, x):
    states = [x[0] * 1]
    for row in x[1:]:
        states.append(xp.tanh(states[-1] - xp.mean(states[-1])) + row)
    return states


def test_the_steps_of_a_long_recurrence_are_stored_in_their_stack(merger):
    x = normal(20, 36)
    got, names = launched(lambda x: cw.stack(trajectory(cw, x)), cw.asarray(x))
    _, without = launched(lambda x: trajectory(cw, x), cw.asarray(x))
    assert len(names) == len(without)
    np.testing.assert_allclose(cw.to_numpy(got), np.stack(trajectory(np, x)), atol=1e-5)


@pytest.mark.parametrize("twist", ["written later", "returned", "twice", "complex", "unaligned"])
def test_a_part_of_a_stack_keeps_its_own_value(merger, twist):
    def parts(xp, x):
        x = x[:, 1:] if twist == "unaligned" else x * 1j if twist == "complex" else x
        a, b = xp.sin(x[0]), x[1] - xp.sum(x[1])
        whole = xp.stack([x[2], a, b, a] if twist == "twice" else [x[2], a, b])
        if twist == "written later":
            whole[1:] = 5
        return whole, a if twist == "returned" else xp.real(a)[::-1] + xp.real(b)

    x = normal(3, 36)
    (whole, other), _ = launched(partial(parts, cw), cw.asarray(x))
    true_whole, true_other = parts(np, x)
    np.testing.assert_allclose(cw.to_numpy(whole), true_whole, atol=1e-5)
    whole[...] = 0
    np.testing.assert_allclose(cw.to_numpy(other), true_other, atol=1e-5)


def test_the_turns_of_a_loop_over_windows_share_their_programs(merger, by_lot, monkeypatch):
    def convolved(xp, x, weights):
        turns = range(len(x) - 5)
        return [xp.sum(x[i : i + 5, 1:, None] * weights, axis=(0, 1)) for i in turns]

    by_lot(0)
    monkeypatch.setattr(moves, "NEAREST", 0)  # The lots would join all turns into one.
    scheduled = []
    for rows in 12, 24:
        hosts = normal(rows, 7), normal(5, 6, 20)
        got, names = launched(partial(convolved, cw), *map(cw.asarray, hosts))
        assert all("loops" in name for name in names)
        np.testing.assert_allclose([*map(cw.to_numpy, got)], convolved(np, *hosts), atol=1e-5)
        scheduled.append(schedules.quickest.cache_info().misses)
    assert scheduled[0] == scheduled[1]


def test_kernels_that_compute_the_same_temporary_are_joined(merger):
    def sums(t, w):
        waves = cw.cos(w[:, None] * t)
        return waves @ t, cw.sum(waves * waves, axis=1)

    _, names = launched(sums, cw.asarray(normal(2000)), cw.asarray(normal(300)))
    assert len(names) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_search_finds_the_first_of_equals_and_of_nans(merger, by_lot, seed):
    x = np.random.default_rng(seed).integers(0, 3, (6, 50, 40)).astype(np.float32)
    x[1, 30, 7] = x[1, 44, 2] = np.nan
    by_lot(seed)
    check(lambda xp, x: xp.argmin(xp.reshape((x * 2).mT, (6, -1)), axis=1), x)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_running_product_comes_back_from_beyond_the_range(merger, by_lot, axis):
    if not merger.info.subnormals:
        pytest.skip("a factor is subnormal")
    rng = np.random.default_rng(axis)
    powers = rng.integers(-120, 120, (36, 36))
    x = np.ldexp(rng.uniform(1, 1.3, (36, 72)), np.hstack([powers, -powers])).astype(np.float32)
    x[1, 40], x[2, 5], x[3, 9], x[4, :2] = 0, np.inf, np.nan, (1e-44, 1e38)
    x = x if axis else x.T.copy()
    with np.errstate(all="ignore"):
        truth = np.cumulative_prod(-x.astype(np.longdouble), axis=axis).astype(np.float32)
    for seed in range(2 if merger.backend == "opencl" else 6):
        by_lot(seed)
        got, names = launched(lambda x: cw.cumulative_prod(-x, axis=axis), cw.asarray(x))
        assert len(names) == 1 and "loops" in names[0]
        np.testing.assert_allclose(cw.to_numpy(got), truth, rtol=1e-5, atol=3e-45)


def test_a_long_sum_keeps_its_precision(merger, by_lot):
    by_lot(0)
    x = np.full(1500, 1.1, np.float32)
    check(lambda xp, x: xp.sum(x[:, None] * xp.roll(x, 1)), x, most_kernels=2)


def test_an_index_out_of_range_raises_though_its_row_is_not_used(merger, by_lot):
    by_lot(0)
    table, good = normal(20, 8), np.arange(-20, 20, dtype=np.int32)
    check(lambda xp, x, i: xp.sum(xp.take(x, i, axis=0) * 2, axis=1), table, good)
    bad = np.where(good == 19, 20, good).astype(np.int32)
    for rows in slice(None), slice(5):
        total = cw.jit(lambda x, i, rows=rows: cw.sum(cw.take(x, i, axis=0)[rows] * 2), static=True)
        with pytest.raises(IndexError, match="20"):
            cw.to_numpy(total(cw.asarray(table), cw.asarray(bad)))


def test_what_is_read_before_a_write_is_not_read_after_it(merger, by_lot):
    def step(xp, x):
        before = xp.roll(x, 1, axis=0) * 2
        x[1:] += before[:-1]
        x[0] = xp.sum(before, axis=0)
        return before + xp.roll(x, 1, axis=1)

    by_lot(0)
    host = normal(33, 40)
    array, truth = cw.asarray(host, copy=True), host.astype(np.float64)
    got, _ = launched(partial(step, cw), array)
    np.testing.assert_allclose(cw.to_numpy(got), step(np, truth), atol=1e-4)
    np.testing.assert_allclose(cw.to_numpy(array), truth, atol=1e-4)


def test_a_number_that_changes_is_not_compiled_in(merger, by_lot, recorded):
    by_lot(0)
    host = np.abs(normal(40, 33)) + 1
    jitted = recorded(lambda x, p: cw.sum(cw.roll(x, 1, axis=0) ** p / p, axis=1))
    for p in 2.0, 2.0, 4.0, 0.5, 2.0:
        truth = np.sum(np.roll(host, 1, axis=0) ** p / p, axis=1)
        np.testing.assert_allclose(cw.to_numpy(jitted(cw.asarray(host), p)), truth, rtol=1e-5)


def nearest(xp, points, centres):
    return xp.argmin(xp.sum((points[:, None] - centres[None]) ** 2, axis=2), axis=1)


def test_by_the_real_costs_distances_between_all_pairs_are_never_stored(merger):
    points, centres = normal(3000, 3), normal(1000, 3, seed=1)
    check(nearest, points, centres)


def test_by_the_real_costs_centred_rows_are_not_stored_for_their_transpose(merger):
    def symmetric(xp, x):
        centred = x - xp.mean(x, axis=1, keepdims=True)
        return centred + centred.mT

    side = 600 if merger.info.compute_units < 32 else 3000  # Launches must not be most of the time.
    x = normal(side, side)
    check(symmetric, x, most_kernels=2)
    totals, _ = cw.jit(partial(symmetric, cw), static=True).plan(cw.asarray(x)).entries
    assert f"{side}, {side}" not in totals.result


def test_by_the_real_costs_interleaved_pieces_are_written_in_one_pass(merger):
    check(lambda xp, x: xp.stack([x + 1, x * 2], axis=-1), normal(300, 1000))


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "tanh", "sin", "reciprocal"])
def test_by_the_real_costs_a_processor_computes_a_complex_function_in_vectors(host, name):
    if not processor_of(host):
        pytest.skip("it takes no loop programs")
    parts = [0, -0.0, 1e-30, -0.7, 3, 40, -1e4, 1e30, np.inf, -np.inf, np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts] * 200, np.complex64)
    z = z[np.isfinite(z) & (z != 0)] if name == "reciprocal" else z
    got, names = launched(getattr(cw, name), cw.asarray(z))
    assert names == ["loops across"]
    got, eager = cw.to_numpy(got), cw.to_numpy(getattr(cw, name)(cw.asarray(z)))
    finite = np.isfinite(eager)
    np.testing.assert_allclose(got[finite], eager[finite], rtol=2e-6, atol=1e-37)
    # The standard leaves the sign of some infinite parts open.
    np.testing.assert_allclose(abs(got[~finite].view("f")), abs(eager[~finite].view("f")), 2e-6)


@pytest.mark.parametrize("exponent", [2, 3, 5, 8, -1, -2, -7])
def test_a_small_power_is_right_at_the_ends_of_the_range(merger, by_lot, exponent):
    host = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -3e25, 1e-5, -1.7, 0.3], np.float32)
    by_lot(0)
    got, _ = launched(lambda x: cw.roll(x, 1) ** exponent / 4, cw.asarray(host))
    with np.errstate(all="ignore"):
        truth = np.roll(host, 1) ** np.float32(exponent) / 4
    np.testing.assert_allclose(cw.to_numpy(got), truth, rtol=1e-6, atol=1e-37)
    assert (np.signbit(cw.to_numpy(got)) == np.signbit(truth))[~np.isnan(truth)].all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_division_by_a_constant_gives_numpys_quotients(merger, by_lot, dtype):
    if dtype not in map(str, merger.info.dtypes):
        pytest.skip("the device has no float64")
    rng, divisors = np.random.default_rng(0), [255, -0.08, 3e-12, 1 - 2**-24, 1e30]
    host = np.ldexp(rng.uniform(-2, 2, 5000), rng.integers(-20, 127, 5000)).astype(dtype)
    host[:7] = 0, -0.0, np.inf, -np.inf, np.nan, 765, np.finfo(dtype).max
    by_lot(0)
    got, names = launched(
        lambda x: cw.stack([cw.roll(x, 1) / d for d in divisors]), cw.asarray(host)
    )
    with np.errstate(over="ignore"):
        truth = np.stack([np.roll(host, 1) / d for d in divisors])
    assert len(names) == 1 and "loops" in names[0]
    np.testing.assert_array_equal(cw.to_numpy(got), truth)
    assert (np.signbit(cw.to_numpy(got)) == np.signbit(truth))[~np.isnan(truth)].all()


@pytest.mark.parametrize("seed", range(3))
def test_a_sum_over_three_loops_may_be_cut_along_the_outer_ones(merger, by_lot, seed):
    def interactions(xp, x, rows, columns):
        return xp.sum((x - rows[:, None, None] - columns) ** 2)

    by_lot(seed)
    check(interactions, normal(5, 37, 24), normal(5), normal(24, seed=1))


@pytest.mark.parametrize("seed", range(3))
def test_a_stencil_down_the_columns_may_be_cut_into_rows(merger, by_lot, seed):
    by_lot(seed)
    check(lambda xp, x: x[:-4] - 2 * x[2:-2] + 3 * x[4:], normal(23, 132))


def test_windows_that_move_between_calls_are_read_where_they_are(merger, recorded):
    host, other = normal(200, 300), normal(200, 300, seed=1)
    jitted = recorded(lambda x, y, at: cw.sum(x[at : at + 150] * y[1:151], axis=1))
    x, y = cw.asarray(host, copy=True), cw.asarray(other, copy=True)
    for at, second, values in [(0, x, host), (0, x, host), (0, y, other), (7, x, host)] * 2:
        truth = np.sum(host[at : at + 150].astype(np.float64) * values[1:151], axis=1)
        np.testing.assert_allclose(cw.to_numpy(jitted(x, second, at)), truth, atol=1e-4)
    assert jitted.traces == 1


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex64", "int64"])
@pytest.mark.parametrize("width", [3, 8, 13])
def test_short_rows_are_transposed_whole_on_a_processor(host, by_lot, monkeypatch, dtype, width):
    def reversed_sums(xp, x):
        return xp.stack([x[:, k] + x[:, k - 1] for k in reversed(range(width))], axis=1)

    values = np.random.default_rng(width).integers(-50, 50, (1001, width + 5)).astype(dtype)
    by_lot(0)
    monkeypatch.setattr(timing, "microseconds", lambda s, *_: 2 - len(s.program.stores) / 1000)
    for x in values, values[:, :width].copy():
        got, _ = launched(partial(reversed_sums, cw), cw.asarray(x))
        np.testing.assert_array_equal(cw.to_numpy(got), reversed_sums(np, x))


@pytest.mark.parametrize("rows, others, width", [(70, 130, 33), (257, 40, 64)])
def test_an_operand_that_is_reused_may_be_transposed_first(
    host, by_lot, monkeypatch, rows, others, width
):
    def distances(xp, a, b):
        return xp.sum(xp.abs(a[:, None] - b), axis=-1)

    def transposed(*given, options=schedules.options):
        return [each for each in options(*given) if len(each.schedules) > 1]

    by_lot(0)
    monkeypatch.setattr(schedules, "_in_parts", lambda *_: ())
    monkeypatch.setattr(schedules, "options", transposed)
    a, b = normal(rows, width), normal(others, width, seed=1)
    got, names = launched(partial(distances, cw), cw.asarray(a), cw.asarray(b))
    assert len(names) == 1 and names[0].endswith("transposed")
    np.testing.assert_allclose(cw.to_numpy(got), distances(np, a, b), rtol=2e-5)


def test_among_endless_shapes_a_recurring_or_costly_one_is_merged(
    host, recorded, kernels, monkeypatch
):
    if not processor_of(host):
        pytest.skip("it takes no loop programs")
    monkeypatch.setattr(pieces, "BUDGET", 0)
    x = cw.asarray(normal(3000, 1000), copy=True)
    shifted = recorded(lambda x: cw.sum(cw.roll(x, 1, axis=1) * x, axis=1))
    calls = [kernels(shifted, x) for _ in range(piece.HASTY_REPLAYS + 2)]
    assert len(calls[0]) > 1 == len(calls[-1])
    points = cw.asarray(normal(30_000, 3), copy=True)
    assert len(recorded(partial(nearest, cw)).plan(points, points).entries) == 1
