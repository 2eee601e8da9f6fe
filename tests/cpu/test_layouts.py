"""Random shapes and strides, so that every way of walking an array meets NumPy."""

import math
import os
import random

import numpy as np
import pytest
import scipy.special

import crosswire as cw
from crosswire.testing import fused

SEEDS = [*range(12), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 150)]]
LENGTHS = (1, 2, 3, 7, 8, 16, 17, 33, 64, 100, 257, 2100, 9001, 70_001)


def draw_shape(draw):
    while True:
        shape = tuple(draw.choice(LENGTHS) for _ in range(draw.randint(1, 4)))
        if 9000 < math.prod(shape) < 400_000:
            return shape


def draw_view(draw, shape, dtype="float32", broadcast=False):
    """The same random view of whole numbers, in NumPy and in Crosswire."""
    if broadcast:
        shape = tuple(draw.choice([n, n, 1]) for n in shape)
    order = list(range(len(shape)))
    if draw.random() < 0.4:
        draw.shuffle(order)
    steps = [draw.choice([1] * 10 + [-1, 2, 3, -3]) for _ in shape]
    size = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    host = np.random.default_rng(draw.getrandbits(32)).integers(-9, 10, size).astype(dtype)
    key, back = tuple(slice(None, None, s) for s in steps), tuple(map(int, np.argsort(order)))
    return host[key].transpose(back), cw.permute_dims(cw.asarray(host, copy=True)[key], back)


def assert_same(got, expected):
    np.testing.assert_array_equal(cw.to_numpy(got), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_elementwise_ops_read_and_write_any_view(seed):
    draw = random.Random(seed)
    shape, dtype = draw_shape(draw), draw.choice(["int8", "float16", "float32", "float64"])
    (a, x), (b, y) = draw_view(draw, shape, dtype), draw_view(draw, shape, dtype, broadcast=True)
    assert_same(x - y, a - b)
    x += y
    assert_same(x, a + b)


@pytest.mark.parametrize("seed", SEEDS)
def test_reductions_take_each_element_once(seed):
    draw = random.Random(seed)
    shape = draw_shape(draw)
    a, x = draw_view(draw, shape, draw.choice(["int8", "float32", "float32", "float64"]))
    axes = tuple(draw.sample(range(len(shape)), draw.randint(1, len(shape))))
    axis = draw.choice([None, *axes])
    assert_same(cw.sum(x, axis=axes), a.sum(axes))
    assert_same(cw.argmin(x, axis=axis), a.argmin(axis))
    assert_same(cw.any(x > 8, axis=axes), (a > 8).any(axes))
    assert_same(cw.all(x < 9, axis=axes), (a < 9).all(axes))
    np.testing.assert_allclose(cw.var(x, axis=axes), a.var(axes, float), rtol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_row_programs_give_every_output_along_any_axis(seed):
    draw = random.Random(seed)
    shape = draw_shape(draw)
    axis = draw.randrange(len(shape))
    (a, x), (b, y) = draw_view(draw, shape), draw_view(draw, shape, broadcast=True)

    def formula(f, x, y):
        product = f("multiply", x, y)
        weights = f("exp", f("subtract", product, top := f("max", product)))
        return product, top, f("divide", weights, f("sum", weights))

    product, top, weights = fused(formula, x, y, axis=axis)
    assert_same(product, a * b)
    assert_same(top, (a * b).max(axis, keepdims=True))
    expected = scipy.special.softmax((a * b).astype(float), axis)
    np.testing.assert_allclose(weights, expected, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_on_small_shapes_give_what_their_ops_give(seed):
    draw = random.Random(seed)
    shape = tuple(draw.choice([1, 2, 5, 9, 40]) for _ in range(draw.randint(1, 3)))
    axis = draw.randrange(len(shape))
    views = [draw_view(draw, shape, "float64", broadcast=number > 0) for number in range(3)]
    ops = ["add", "maximum", "subtract", "tanh", "sin", "mean", "max"]
    steps = [(draw.choice(ops), n + 2, draw.randrange(n + 3)) for n in range(draw.randint(2, 14))]
    outputs = sorted({len(steps) + 2, draw.randrange(3, len(steps) + 3)})

    def formula(f, *values):
        for op, a, b in steps:
            f(op, a, b) if op in ops[:3] else f(op, a)
        return tuple(outputs)

    values = [np.broadcast_to(host, shape) for host, _ in views]
    for op, a, b in steps:
        args = (values[b],) if op in ops[:3] else ()
        along = {"axis": axis, "keepdims": True} if op in ops[5:] else {}
        values.append(np.broadcast_to(getattr(np, op)(values[a], *args, **along), shape))
    results = fused(formula, *[x for _, x in views], axis=axis)
    for got, number in zip(results if len(outputs) > 1 else [results], outputs, strict=True):
        np.testing.assert_allclose(np.broadcast_to(got, shape), values[number], atol=1e-11)


@pytest.mark.parametrize("seed", SEEDS)
def test_scans_and_indexing_follow_any_axis(seed):
    draw = random.Random(seed)
    shape = draw_shape(draw)
    axis = draw.randrange(len(shape))
    a, x = draw_view(draw, shape, draw.choice(["int16", "float32", "complex128"]))
    assert_same(cw.cumulative_sum(x, axis=axis), a.cumsum(axis))
    index = np.random.default_rng(seed).integers(-shape[axis], shape[axis], shape[axis])
    key = (slice(None),) * axis
    assert_same(x[(*key, cw.asarray(index))], a[(*key, index)])
    b, y = draw_view(draw, shape, a.dtype)
    x[(*key, cw.asarray(index))] = y
    last = list({int(place) % shape[axis]: k for k, place in enumerate(index)}.values())
    a[(*key, index[last])] = b[(*key, last)]
    assert_same(x, a)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1000,), 0), ((40, 70), 1), ((70, 40), 0), ((99, 3), 1)]
)
def test_a_program_of_many_walks_keeps_its_values_apart(shape, axis):
    host = np.random.default_rng(0).normal(size=shape)

    def formula(f, x):
        first = f("exp", x)
        for _ in range(6):
            x = f("tanh", x)
            x = f("subtract", x, f("mean", x))
        return f("add", x, first)

    expected = host
    for _ in range(6):
        expected = np.tanh(expected) - np.tanh(expected).mean(axis, keepdims=True)
    got = fused(formula, cw.asarray(host), axis=axis)
    np.testing.assert_allclose(got, expected + np.exp(host), atol=1e-13)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_results_of_a_transposed_array_come_back_in_row_major_order(dtype):
    host = np.random.default_rng(0).integers(-9, 10, (2, 900, 37, 6)).astype(dtype)
    host *= 1 + 2j if dtype == "complex64" else 1
    x = cw.permute_dims(cw.asarray(host), (3, 2, 1, 0))
    assert_same(cw.sum(x, axis=2), host.T.sum(2))


@pytest.mark.parametrize("columns", [3, 8, 11, 21])
def test_a_few_columns_are_transposed_in_both_directions(columns):
    host = np.arange(4099 * columns, dtype=np.float32)
    for stored in (host.reshape(columns, -1), host.reshape(-1, columns)):
        assert_same(-cw.asarray(stored).T, -stored.T)


@pytest.mark.parametrize(
    ("shape", "axis", "transposed"),
    [
        pytest.param((3, 300_001), 1, False, id="few long rows take turns"),
        pytest.param((100_003, 3), 0, False, id="rows interleave"),
        pytest.param((2, 20_011), 0, True, id="only the output's rows interleave"),
        pytest.param((3, 5003), 0, False, id="a few columns"),
        pytest.param((700, 43), 1, False, id="rows of a few vectors"),
        pytest.param((35, 342), 1, True, id="the output holds the transposed input"),
    ],
)
def test_softmax_is_right_however_its_rows_are_cut(shape, axis, transposed):
    host = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    a, x = (host.T, cw.asarray(host).T) if transposed else (host, cw.asarray(host))
    expected = scipy.special.softmax(a.astype(float), axis)
    np.testing.assert_allclose(cw.nn.softmax(x, axis=axis), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 3_000_001), (3, 1_000_003)])
def test_any_and_all_of_long_rows_forget_where_the_last_call_ended(shape):
    for place in (0, None, shape[1] // 2, None, -1):
        host = np.zeros(shape, bool)
        if place is not None:
            host[-1, place] = True
        assert_same(cw.any(cw.asarray(host), axis=1), host.any(1))
        assert_same(cw.all(cw.asarray(~host), axis=1), ~host.any(1))


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_a_strided_view_is_not_read_past_its_last_element(python):
    script = """
        import ctypes, mmap
        size = 128 * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
        end, no_access = ctypes.c_void_p(memory.ctypes.data + size), 0
        assert ctypes.CDLL(None).mprotect(end, mmap.PAGESIZE, no_access) == 0
        host = memory[:size].view(np.int32)
        host[:] = range(host.size)
        for step in (2, 3, 6):
            key = slice(host.size - 1 - step * (2**14 - 1), None, step)
            np.testing.assert_array_equal(-cw.asarray(host, copy=False)[key], -host[key])
    """
    python(script)


@pytest.mark.parametrize("transposed", [False, True])
def test_isin_looks_up_a_large_array_slab_by_slab(transposed):
    host, table = np.random.default_rng(0).integers(0, 900, (1000, 301)), np.arange(0, 900, 7)
    a, x = (host.T, cw.asarray(host).T) if transposed else (host, cw.asarray(host))
    assert_same(cw.isin(x, cw.asarray(table), invert=True), (a % 7) != 0)


def test_a_bad_index_leaves_the_array_as_it_was():
    x, index = cw.zeros(100_000), cw.arange(100_000)
    index[-1] = 100_000
    with pytest.raises(IndexError, match="100000 is out of range"):
        x[index] = 1.0
    assert not cw.any(x)
