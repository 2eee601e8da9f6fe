"""What ``jit`` promises on one device, however it runs the function."""

import gc
import math
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import crosswire as cw

SCALE = 2.0


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@cw.jit
def scaled(x):
    return x * SCALE


def test_a_softmax_and_a_norm_written_by_hand_are_one_kernel(device, jit, kernels):
    @jit
    def both(x):
        x = (x - cw.mean(x, axis=1, keepdims=True)) / cw.sqrt(cw.var(x, axis=1) + 1e-5)[:, None]
        weights = cw.exp(x - cw.max(x, axis=1, keepdims=True))
        return weights / cw.sum(weights, axis=1, keepdims=True)

    host = floats(5, 33)
    weights = np.exp((host - host.mean(1)[:, None]) / np.sqrt(host.var(1) + 1e-5)[:, None])
    x = cw.asarray(host)
    assert_allclose(cw.to_numpy(both(x)), weights / weights.sum(1)[:, None], rtol=1e-5)
    assert len(kernels(both, x)) == 1


def test_dead_and_repeated_work_is_dropped(device, jit, kernels):
    @jit
    def wasteful(x):
        cw.sort(x)
        return x @ x, (x @ x)[0]

    x = cw.asarray(floats(4, 4))
    assert kernels(jit(lambda x: wasteful(x)[0] @ wasteful(x)[0]), x) == ["matmul"] * 2
    whole, row = wasteful(x)
    whole[...] = 0
    assert cw.to_numpy(row).any(), "two results must not share memory"


def test_a_dot_product_is_fused_with_what_follows_it(device, jit, kernels):
    project = jit(lambda x, y: x - (x @ y) / (y @ y) * y)
    x, y = floats(2, 50)
    args = cw.asarray(x), cw.asarray(y)
    assert_allclose(cw.to_numpy(project(*args)), x - (x @ y) / (y @ y) * y, atol=1e-6)
    assert len(kernels(project, *args)) == 1


def test_a_filled_array_keeps_its_dtype_when_it_becomes_a_number(device, jit):
    squared = jit(lambda x: x ** cw.full(2, 2, dtype=cw.int8))
    assert squared(cw.asarray([1.5, 300], dtype=cw.float32)).tolist() == [2.25, 90000]


def test_fused_integers_wrap_at_each_step(device, jit):
    x = cw.full(3, 100, dtype=cw.int8)
    assert jit(lambda x: (x + x) // x)(x).tolist() == [-1] * 3


def test_a_float_argument_is_a_run_time_value(device, jit):
    @jit
    def advance(x, dt):
        for _ in range(3):
            x = cw.cumulative_sum(x * (1 - dt / 2)) + np.sqrt(dt)
        return x, dt * 2

    x = cw.asarray(floats(4))
    for dt in (0.5, 0.25, 0.125, 1.5):
        expected = floats(4)
        for _ in range(3):
            expected = np.cumsum(expected * (1 - dt / 2)) + np.sqrt(dt)
        result, doubled = advance(x, dt)
        assert_allclose(cw.to_numpy(result), expected, rtol=1e-5)
        assert doubled == 2 * dt
    assert advance.traces == 1


def test_each_kind_of_number_keeps_its_dtype_and_sign(jit):
    add, times = jit(lambda x, y: x + y), jit(lambda x, y: x * y)
    x = cw.asarray([True])
    assert [add(x, y).dtype for y in (1, 1.0, True)] == [(x + y).dtype for y in (1, 1.0, True)]
    assert [bool(cw.signbit(times(cw.ones(1), y))) for y in (0.0, -0.0)] == [False, True]


def test_arguments_and_results_may_be_nested_and_sparse(jit):
    class Pair(NamedTuple):
        first: object
        second: object

    @jit
    def products(given, *, name):
        matrix, (x, y) = given["matrix"], given["vectors"]
        return {name: Pair(matrix @ x, [y + 1, None])}, matrix

    matrix = cw.sparse.csr_array(([2.0, 3.0], [1, 0], [0, 1, 2]))
    found, same = products({"matrix": matrix, "vectors": [cw.ones(2), cw.zeros(1)]}, name="out")
    assert found["out"].first.tolist() == [2, 3]
    assert (found["out"].second[0].tolist(), found["out"].second[1]) == ([1], None)
    assert same.to_scipy().toarray().tolist() == [[0, 2], [3, 0]]


def test_writes_are_seen_and_captured_arrays_are_read_anew(device, jit):
    cache, position = cw.zeros((4, 2), dtype=cw.float32), cw.zeros(1, dtype=cw.int32)

    @jit
    def append(row):
        row += 1
        cache[position] = row
        position[...] += 1
        return position + 0, cw.sum(cache)

    row = cw.zeros(2, dtype=cw.float32)
    results = [append(row) for _ in range(3)]
    cache[0] = 100
    results.append(append(row))
    assert [(int(p[0]), float(s)) for p, s in results] == [(1, 2), (2, 6), (3, 12), (4, 218)]
    assert row.tolist() == [4, 4]


def test_no_result_is_overwritten_whether_results_are_kept_or_fed_back(device, jit):
    step = jit(lambda x: cw.cumulative_sum(cw.cumulative_sum(x % 5) % 7) + 1)
    x, expected, kept = cw.arange(6), np.arange(6), []
    for turn in range(60):
        x, expected = step(x), np.cumsum(np.cumsum(expected % 5) % 7) + 1
        kept += [(x, expected)] * (turn > 20)
    for result, truth in kept:
        assert_array_equal(cw.to_numpy(result), truth)


def test_an_array_made_inside_is_new_at_each_call(jit):
    @jit
    def bumped(x):
        counts = cw.asarray([1.0, 2.0])
        counts += x
        return counts, cw.asarray([5.0])

    bumped(cw.ones(2))[1][...] = 0
    assert [y.tolist() for y in bumped(cw.ones(2))] == [[2, 3], [5]]


def test_arguments_that_share_memory_behave_as_in_eager_code(device, jit):
    state = cw.zeros(4)

    @jit
    def update(a, b):
        before = b * 1
        a += 1
        state[...] += 10
        return b - before

    x = cw.zeros(4)
    assert update(x, cw.zeros(4)).tolist() == [0] * 4
    assert update(x, x).tolist() == [1] * 4
    assert update(x, state).tolist() == [10] * 4
    assert update(x[:2], x[1:3]).tolist() == [1, 0]


def test_two_arrays_over_one_numpy_array_are_known_to_share_it(jit):
    host = np.zeros(3)
    a, b = (cw.asarray(host, device="reference") for _ in range(2))

    def update(a, b):
        before = b * 1
        a += 1
        return b - before

    assert jit(update)(a, b).tolist() == [1] * 3
    assert jit(lambda a: update(a, b))(a).tolist() == [1] * 3
    assert jit(lambda: update(a, b))().tolist() == [1] * 3
    host.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jit(update)(cw.from_dlpack(host, device="reference"), a * 1)


def test_a_rebound_variable_is_seen(monkeypatch):
    x, offset = cw.ones(1), cw.ones(1)
    assert float(scaled(x)[0]) == 2
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert float(scaled(x)[0]) == 3

    def helper(x):
        return x + offset

    shifted = cw.jit(lambda x: helper(x))
    assert float(shifted(x)[0]) == 2
    kept, offset = offset, offset * 5
    assert (float(shifted(x)[0]), float(kept[0])) == (6, 1)


def test_changed_attributes_items_and_numpy_arrays_are_seen():
    class Model:
        def __init__(self):
            self.layers, self.options = [{"w": cw.ones(1)} for _ in range(300)], {"gain": 1}
            self.table = np.zeros(1)

        @cw.jit
        def __call__(self, x):
            return x * self.layers[-1]["w"] * self.options["gain"] + cw.asarray(self.table)

    model, x = Model(), cw.ones(1)
    assert float(model(x)[0]) == 1
    old, model.layers[-1]["w"] = model.layers[-1]["w"], x * 2
    assert float(model(x)[0]) == 2 * float(old[0])
    model.options["gain"] = 3
    assert float(model(x)[0]) == 6
    model.table += 1
    assert float(model(x)[0]) == 7
    weight = weakref.ref(model.layers[0]["w"])
    del model
    gc.collect()
    assert weight() is None


def test_a_random_stream_advances_on_each_replay(jit):
    jitted, eager = cw.random.default_rng(5), cw.random.default_rng(5)
    draw = jit(lambda: jitted.random(3))
    assert [draw().tolist() for _ in range(4)] == [eager.random(3).tolist() for _ in range(4)]
    assert draw.traces == 1


def test_threads_share_one_trace(device, jit):
    step = jit(lambda x: cw.cumulative_sum(cw.cumulative_sum(x % 5) % 7) + 1)
    hosts = [np.arange(6) * seed for seed in range(4)]

    def many(host):
        x = cw.asarray(host, device=device)
        return {tuple(step(x).tolist()) for _ in range(50)}

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(many, hosts))
    assert found == [{(*np.cumsum(np.cumsum(host % 5) % 7) + 1,)} for host in hosts]
    assert step.traces == 1


def test_a_chain_that_cannot_be_fused_needs_room_for_three_arrays(leave_free, jit):
    @jit
    def chain(x):
        for _ in range(50):
            x = cw.roll(x + 1, 1)
        return x

    nbytes = 1 << 21
    gc.collect()
    leave_free(3 * nbytes + 4096)
    assert float(chain(cw.zeros(nbytes // 4, dtype=cw.float32))[0]) == 50


def test_a_jitted_function_pickles():
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    assert pickle.loads(pickle.dumps(cw.jit(cw.negative)))(cw.ones(1)).tolist() == [-1]


def test_a_jitted_function_of_a_script_pickles_for_a_process_that_lacks_the_script(monkeypatch):
    cloudpickle, script = pytest.importorskip("cloudpickle"), ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    exec("import crosswire as cw\n@cw.jit\ndef double(x): return x * 2", vars(script))
    assert pickle.loads(pickle.dumps(script.double))(cw.ones(1)).tolist() == [2]
    sent = cloudpickle.dumps(script.double)
    del script.double
    assert pickle.loads(sent)(cw.ones(1)).tolist() == [2]


def test_a_plan_of_one_kernel_takes_any_operands_and_gives_new_arrays(device, jit):
    host = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x, row, offset = cw.asarray(host), cw.asarray(host[0, 0]), cw.ones(4, dtype=cw.float32)
    for program in (
        lambda x, row, by: cw.sum(x * row + offset, axis=-1, keepdims=True),
        lambda x, row, by: (x[1, ::-1] * (1 - by) + row[2]).T[1:],
    ):
        jitted, fixed = jit(program), jit(partial(program, by=0.25))
        pairs = []
        for by in (0.5, 2.0, 3.0):
            offset[...] += 1
            pairs += [(jitted(x, row, by), program(x, row, by))]
            pairs += [(fixed(x, row), program(x, row, 0.25))]
        with cw.profile() as profile:
            fixed(x, row)
        assert [ours.tolist() for ours, _ in pairs] == [right.tolist() for _, right in pairs]
        assert (jitted.traces, fixed.traces) == (1, 1)
        assert len(profile.events) == 1 or device.backend == "reference"


def test_a_single_element_is_read_before_a_write_changes_it(device, jit):
    @jit
    def swap(x):
        first = x[0]
        x[0], x[1] = x[1], x[0]
        return first * x[2]

    x = cw.asarray([1, 2, 3])
    assert [int(swap(x)) for _ in range(3)] == [3, 6, 3]
    assert x.tolist() == [2, 1, 3]


def test_bad_arguments_of_jit_are_named():
    with pytest.raises(ValueError, match="at least one device"):
        cw.jit(devices=[])
    with pytest.raises(cw.DeviceNotFoundError):
        cw.jit(lambda x: x, devices=["nowhere"])(cw.ones(1))


def test_results_are_the_objects_and_views_that_eager_code_gives(device, jit):
    def parts(x, total):
        y = x * 2
        total += cw.sum(y)
        return x, x[1:], y, y, y.T, cw.sum(y), cw.zeros((), dtype=x.dtype)

    jitted = jit(parts)
    for _ in range(3):
        x, created, computed = cw.ones((2, 2)), cw.zeros(()), cw.sum(cw.zeros(1))
        jitted(x, computed)
        results = same, tail, y, twin, turned, summed, zero = jitted(x, created)
        assert {type(result) for result in results} == {cw.Array}
        assert (same is x, twin is y, float(created), float(computed)) == (True, True, 8, 0)
        tail[...], turned[0, 1] = 5, 7
        assert (x.tolist(), y.tolist()) == ([[1, 1], [5, 5]], [[2, 2], [7, 2]])
        before = summed, zero
        summed += 1
        zero += 1
        assert (summed is before[0], zero is before[1]) == (False, True)


def test_a_matrix_without_an_answer_raises_under_the_policy_of_each_call(device, jit):
    invert = jit(lambda x: cw.linalg.inv(x) * 2)
    for _ in range(2):
        assert invert(cw.eye(2)).tolist() == [[2, 0], [0, 2]]
        with pytest.raises(cw.LinAlgError, match="Singular"):
            invert(cw.zeros((2, 2)))
        with cw.linalg.errors("nan"):
            assert math.isnan(invert(cw.zeros((2, 2)))[0, 0])


def test_no_draw_repeats_when_threads_share_a_generator(device, jit):
    rng = cw.random.default_rng(3, device=device)
    draw = jit(lambda: rng.integers(0, 2**62, size=2) + 0)
    with ThreadPoolExecutor(4) as pool:
        draws = [n for pair in pool.map(lambda _: draw().tolist(), range(200)) for n in pair]
    eager = cw.random.default_rng(3, device=device).integers(0, 2**62, size=400)
    assert sorted(draws) == sorted(eager.tolist())


def test_a_thousand_arguments_are_updated_in_place_even_if_two_are_one(jit):
    def decay(params):
        for p in params:
            p *= 0.5

    hosts = [np.ones(2) for _ in range(500)]
    params = [*map(cw.asarray, hosts), *[cw.ones(2) for _ in range(500)]]
    jitted = jit(decay)
    jitted(params)
    jitted([*params[:-1], params[0]])
    assert [float(params[i][0]) for i in (0, 1, -2, -1)] == [0.125, 0.25, 0.25, 0.5]
