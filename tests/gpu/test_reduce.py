"""Each schedule of the streaming reduction, and map-reduces beyond a plain sum."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu import reduce
from crosswire.gpu.common.map_reduce import MapReduce, Reduction, map_reduce_call, plain
from crosswire.gpu.reduce.schedules import schedule
from crosswire.plugin import Program
from crosswire.plugin.dtypes import float32, int64
from crosswire.plugin.program import Builder, Step
from crosswire.testing.calls import fused

on_one_model = pytest.mark.parametrize("gpu_model", ["narrow"], indirect=True)
# A CPU's caches are coherent, so there this orders accesses for all groups.
FENCE = {"fence": "mem_fence(CLK_GLOBAL_MEM_FENCE)"}


def whole(*shape, seed=0):
    """Whole numbers add up exactly, so one element that is missed or taken twice shows."""
    return np.random.default_rng(seed).integers(-99, 100, shape).astype(float32)


def routed(name, function, x, **params):
    (route,) = cw.explain(function, x, **params).routes
    assert route.kernel.name == name
    return cw.to_numpy(function(x, **params))


@on_one_model
@pytest.mark.parametrize(
    ("shape", "axis", "facts"),
    [
        ((9001, 3), 1, {"team_size": 1, "batch": 3, "tasks": 2}),
        ((2100, 16), 1, {"team_size": 4, "width": 4, "tasks": 2}),
        ((70, 1021), 1, {"peels": True, "width": 4}),
        ((2100, 35), 1, {"peels": True, "team_size": 4}),
        ((3, 9004), 0, {"by_columns": True, "team_size": 1, "width": 4}),
        ((301, 70), 0, {"by_columns": True, "team_size": 16, "width": 2}),
        ((700, 50, 3), 1, {"by_columns": True, "width": 1}),
    ],
)
def test_a_schedule_takes_each_element_once_at_any_alignment(small_gpu, shape, axis, facts):
    small_gpu()
    flat = whole(np.prod(shape) + 1)
    for skip in (0, 1):
        part = slice(skip, flat.size - 1 + skip)
        x = cw.reshape(cw.asarray(flat)[part], shape)
        (route,) = cw.explain(cw.sum, x, axis=axis).routes
        plan, _ = schedule(
            map_reduce_call(route.call, plain("sum", float32, float32), shape, [axis]), 4
        )
        assert {key: getattr(plan, key) for key in facts} == facts
        got = routed(plan.name, cw.sum, x, axis=axis)
        np.testing.assert_array_equal(got, flat[part].reshape(shape).sum(axis))


@pytest.mark.parametrize("operations", [{}, FENCE], ids=["second launch", "last group"])
def test_the_parts_of_a_split_are_joined_at_every_call(small_gpu, operations):
    if small_gpu(operations).info.kind == "gpu" and operations:
        pytest.skip("this fence does not reach the other groups of a GPU")
    for seed in range(3):
        x = whole(100_003, seed=seed)
        assert routed("reduce by rows, split", cw.argmax, cw.asarray(x)) == x.argmax()
        x = whole(30_001, 6, seed=seed)
        got = routed("reduce by columns, split", cw.var, cw.asarray(x), axis=0)
        np.testing.assert_allclose(got, x.astype(float).var(0), 1e-6)


@on_one_model
def test_many_results_across_the_inputs_memory_are_transposed(gpu_model):
    x = whole(2, 700, 800)
    given = cw.permute_dims(cw.asarray(x), (0, 2, 1))
    got = routed("reduce by columns, transposed", cw.sum, given, axis=0)
    np.testing.assert_array_equal(got, x.sum(0).T)


@on_one_model
def test_a_spread_follows_values_that_outgrow_its_unit(small_gpu):
    small_gpu()
    rng, steps = np.random.default_rng(0), np.arange(400)[:, None]
    # The columns stay constant for a while, and then grow by a factor of up to 10^60.
    growth = 10.0 ** (steps * rng.uniform(0, 0.15, 6400) - 30)
    x = (rng.normal(size=(400, 6400)) * growth * (steps > rng.integers(0, 99, 6400))).astype(
        float32
    )
    got = routed("reduce by columns", cw.std, cw.asarray(x), axis=0)
    np.testing.assert_allclose(got, x.astype(float).std(0), 2e-6)


@on_one_model
def test_a_complex_product_may_overflow_to_nan_on_the_way(gpu_model):
    large, small = 2.0**90 * (1 + 1j), 2.0**-90
    x = np.tile(np.array([large, large, small, small], np.complex64), (50, 1))
    np.testing.assert_array_equal(routed("reduce by rows", cw.prod, cw.asarray(x), axis=1), 2j)


@on_one_model
def test_new_sizes_of_a_whole_reduction_are_not_planned_from_the_start(gpu_model, monkeypatch):
    x = whole(9000)
    given = cw.asarray(x)
    cw.sum(given[:4001]), cw.sum(given[:40:2]), cw.var(given[:1001], correction=1)
    monkeypatch.setattr(reduce, "kernel", None)
    for size in (1001, 1003, 1005, 4003, 8999):
        assert float(cw.sum(given[:size])) == x[:size].sum()
    assert float(cw.sum(given[:44:2])) == x[:44:2].sum()
    for size in (1003, 1005):
        got = float(cw.var(given[:size], correction=1))
        assert got == pytest.approx(x[:size].astype(float).var(ddof=1), 1e-6)


def squared_distances(*reductions):
    f = Builder([float32, float32])
    square = f("square", f("subtract", 0, 1))
    return f.finish(*[square] * len(reductions)), reductions


def test_two_totals_of_broadcast_inputs_over_two_axes_feed_an_epilogue(gpu_model, run_loops):
    a, b = whole(7, 1, 20, 12), whole(1, 9, 1, 12, seed=1)
    before = squared_distances(Reduction("sum", float32), Reduction("max", float32))
    f = Builder([float32] * 4)
    program = MapReduce(*before, f.finish(f("subtract", 2, 3), f("add", 3, 1)))
    _, (rest, shifted) = run_loops(reduce.of_loops, program, [a, b], (2, 3), (7, 9))
    squares = (a - b) ** 2
    np.testing.assert_array_equal(rest, squares.sum((2, 3)) - squares.max((2, 3)))
    np.testing.assert_array_equal(shifted, squares.max((2, 3)) + b[:, :, 0, 0])


@on_one_model
@pytest.mark.parametrize(
    ("shapes", "axes", "name"),
    [
        ([(50, 1), (1, 333)], (1,), "reduce by rows"),
        ([(173, 48), (173, 1)], (0,), "reduce by columns"),
        ([(100_003,), (100_003,)], (0,), "reduce by rows, split"),
    ],
)
def test_a_search_finds_the_first_least_computed_value(small_gpu, run_loops, shapes, axes, name):
    small_gpu()
    a, b = whole(*shapes[0]), whole(*shapes[1], seed=1)
    before = squared_distances(Reduction("argmin", int64), Reduction("std", float32))
    program = MapReduce(*before, Program((float32, float32, int64, float32), (), (2, 3)))
    squares = (a - b).astype(float) ** 2
    right = squares.argmin(axes[0])
    found, (places, spread) = run_loops(
        reduce.of_loops, program, [a, b], axes, right.shape, correction=1
    )
    assert found == name
    np.testing.assert_array_equal(places, right)
    np.testing.assert_allclose(spread, squares.std(axes[0], ddof=1), 1e-6)


@on_one_model
@pytest.mark.parametrize("axis", [0, 1])
def test_a_fused_program_of_row_totals_streams_and_counts_positions(gpu_model, axis):
    def weighted(f, x, scale):
        scaled = f.cast(f("multiply", x, scale), int64)
        return f("sum", f("multiply", scaled, f.add(Step("index", (), int64))))

    def total(x):
        return fused(weighted, x, 3, axis=axis)

    x = whole(60, 44)
    got = routed("reduce by rows" if axis else "reduce by columns", total, cw.asarray(x))
    right = (x.astype(int) * np.arange(x.size).reshape(x.shape) * 3).sum(axis, keepdims=True)
    np.testing.assert_array_equal(got, right)


@on_one_model
@pytest.mark.parametrize("shape", [(100_003,), (40, 2, 70)])
def test_wide_indices_give_the_same_positions(small_gpu, run_loops, shape):
    def of_loops(work):
        return reduce.of_loops(work._replace(index_dtype=int64))

    small_gpu()
    x, axes = whole(*shape), tuple(range(0, len(shape), 2))
    right = x.argmax() if x.ndim == 1 else x.swapaxes(0, 1).reshape(2, -1).argmax(1)
    _, (got,) = run_loops(of_loops, plain("argmax", float32, int64), [x], axes, right.shape)
    np.testing.assert_array_equal(got, right)
