"""Deferring ops must not show: to reads, exceptions, other libraries, or other threads."""

import contextvars
import gc
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import crosswire as cw
from crosswire.schedule.deferring import pacing, pieces
from crosswire.schedule.recording.record import local


@pytest.fixture(params=["as shipped", "always planned"], autouse=True)
def planning(request, monkeypatch):
    """Small records go op by op, so each test also runs as one with larger ones would."""
    if request.param == "always planned":
        monkeypatch.setattr(pieces, "SLIGHT", 0)


@pytest.fixture(params=[4, 1 << 16], ids=["small", "large"])
def size(request):
    return request.param


class Solver:
    """Conjugate gradients, as people write it."""

    def __init__(self, matrix, b):
        self.matrix, self.x, self.r, self.p, self.history = matrix, cw.zeros_like(b), b, b, []

    def solve(self, tolerance):
        squared = self.r @ self.r
        while squared > tolerance**2:
            pushed = self.matrix @ self.p
            alpha = squared / (self.p @ pushed)
            self.x += alpha * self.p
            self.r = self.r - alpha * pushed
            squared, before = self.r @ self.r, squared
            self.p = self.r + squared / before * self.p
            self.history.append(float(squared))
        return self.x


def test_a_solver_with_a_convergence_test_and_state_runs_unchanged(device, kernels):
    rng = np.random.default_rng(0)
    root, b = rng.standard_normal((40, 40), np.float32), rng.standard_normal(40, np.float32)
    matrix = root @ root.T / 40 + np.eye(40, dtype=np.float32)
    eager, ours, again = (Solver(cw.asarray(matrix), cw.asarray(b)) for _ in range(3))
    solve = cw.jit(Solver.solve)
    launched = len(kernels(eager.solve, 1e-3))
    assert solve(ours, 1e-3) is ours.x
    assert_allclose(cw.to_numpy(ours.x), np.linalg.solve(matrix, b), atol=1e-3)
    assert_allclose(ours.history, eager.history, rtol=1e-2)
    assert solve.traces <= 4, "the turns of the loop share their plans"
    assert len(kernels(solve, again, 1e-3)) < 0.7 * launched


def test_masks_prints_and_kept_arrays_work(device, capsys):
    kept = []

    @cw.jit
    def positive(x):
        y = x * 2
        kept.append(y[1:])
        print(y)
        return y[y > 0] + 1

    assert positive(cw.asarray([1, -2, 3])).tolist() == [3, 7]
    assert positive(cw.asarray([-1, -2, 4])).tolist() == [9]
    assert capsys.readouterr().out == "[ 2 -4  6]\n[-2 -4  8]\n"
    assert [(type(x), x.tolist()) for x in kept] == [(cw.Array, [-4, 6]), (cw.Array, [-4, 8])]


def test_errors_are_raised_at_their_line_and_can_be_caught(device):
    @cw.jit
    def careful(x, matrix, rows):
        doubled, caught = x * 2, []
        attempts = [
            lambda: cw.linalg.cholesky(matrix),
            lambda: cw.astype(x, cw.uint8) + 300,
            lambda: x + cw.ones(7),
            lambda: cw.to_numpy(doubled[rows]),
        ]
        for attempt in attempts:
            x += 1
            try:
                attempt()
            except (cw.LinAlgError, OverflowError, ValueError, IndexError) as error:
                caught.append(type(error))
        return doubled, caught

    for _ in range(3):
        x = cw.ones(2)
        doubled, caught = careful(x, -cw.eye(2), cw.asarray([2]))
        assert caught == [cw.LinAlgError, OverflowError, ValueError, IndexError]
        assert (doubled.tolist(), x.tolist()) == ([2, 2], [5, 5])


def test_a_bad_index_raises_at_its_line_where_eager_code_does(host):
    @cw.jit
    def pick(x, rows):
        try:
            (x + 1)[rows]
        except IndexError:
            return -x
        return x

    assert [pick(cw.ones(2), cw.asarray([i])).tolist() for i in (1, 2)] == [[1, 1], [-1, -1]]


def test_the_fallback_policy_is_that_of_the_line(stranger):
    x = cw.ones((2, 2), device=stranger(lacks=["matmul"]))

    @cw.jit
    def square(x, policy):
        with cw.fallback(policy):
            y = (x + 1) @ x
        return y + 1

    with warnings.catch_warnings(action="error"), cw.fallback("error"):
        assert square(x, "allow").tolist() == [[5, 5]] * 2
    with pytest.raises(cw.UnsupportedError, match="matmul"):
        square(x, "error")


def test_a_write_through_numpy_keeps_its_place(host, size):
    buffer = np.zeros(2 * size)

    @cw.jit
    def interleave(x, strided):
        first = x + strided
        buffer[...] += 1
        second = x * 10 + strided
        x += 100
        seen = buffer[0]
        buffer[...] = 0
        return first, second, seen, x - 1

    x, strided = cw.asarray(buffer[:size]), cw.asarray(buffer)[::-2]
    for _ in range(3):
        first, second, seen, last = interleave(x, strided)
        assert [float(cw.max(cw.abs(y))) for y in (first, second, last)] == [0, 11, 1]
        assert seen == 101


def test_an_array_that_numpy_has_been_given_is_shared_from_then_on(host, size):
    state = cw.zeros(size)
    earlier = np.asarray(state)

    @cw.jit
    def interleave():
        made = state + 1
        before = made * 2
        view = np.asarray(made)
        view += 1
        earlier[...] += 5
        after = made + state
        view[...] = earlier[...] = 0
        state[...] += 3
        seen = earlier[0]
        earlier[...] = 0
        return float(before[0]), float(after[0]), seen

    assert [interleave() for _ in range(3)] == [(2, 7, 3)] * 3


def test_a_numpy_array_that_a_known_function_makes_is_shared_too(host):
    lent = np.ones(2)

    @cw.jit
    def interleave(x):
        made = np.exp([0.0, 0.0])
        before = cw.asarray(made) * x + 1 - 1
        made += 1
        return before

    assert [interleave(cw.asarray(lent)).tolist() for _ in range(2)] == [[1, 1]] * 2


def test_an_upload_copies_at_its_line(device):
    @cw.jit
    def total(chunks):
        scratch, result = np.zeros(3, np.float32), 0
        for chunk in range(chunks):
            scratch[...] = chunk
            result = result + cw.asarray(scratch) * 2
        return result

    assert [total(4).tolist() for _ in range(2)] == [[12] * 3] * 2


def test_inputs_from_numpy_fuse_in_a_function_with_side_effects(host, size, kernels):
    if host.backend != "cpu":
        pytest.skip("needs a device that fuses")
    state, log = SimpleNamespace(calls=0), []

    def chain(x):
        state.calls += 1
        log.append(x.shape)
        return cw.sum(cw.tanh(x * 2 + 1) * x)

    def opaque(x):
        time.time()
        return chain(x)

    held, alone = np.ones(size), cw.asarray(np.ones(size))
    assert len(kernels(cw.jit(chain), cw.asarray(held))) == 1
    assert len(kernels(cw.jit(opaque), alone)) == 1
    assert len(kernels(cw.jit(opaque), cw.asarray(held[:4]))) == 1


@pytest.mark.parametrize("other", ["eager", "recorded", "static"])
def test_another_thread_sees_pending_reads_and_writes_in_order(device, other, recorded):
    source, target, state = cw.ones(3), cw.zeros(3), SimpleNamespace()
    tail = target[1:]

    def meddle(made):
        source[...] += 10
        return tail * 1, made + 0

    meddle = {"eager": meddle, "recorded": recorded(meddle), "static": cw.jit(meddle, static=True)}

    @cw.jit
    def work(pool):
        before, state.made = source * 2, source + 5
        target[...] += 1
        seen = pool.submit(meddle[other], state.made).result()
        return before, *seen, source * 1

    with ThreadPoolExecutor(1) as pool:
        for turn in range(3):
            start = 1 + 10 * turn
            found = [float(x[0]) for x in work(pool)]
            assert found == [2 * start, turn + 1, start + 5, start + 10]


def test_threads_that_take_turns_on_one_array_lose_no_update(device):
    counter, turn = cw.zeros(2), threading.Lock()

    @cw.jit
    def count(_):
        for _ in range(100):
            with turn:
                counter[...] = counter * 1 + 1
            time.sleep(0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(8)))
    assert counter.tolist() == [800, 800]


def test_a_copied_context_records_nothing_in_another_thread_or_after_the_call(device):
    @cw.jit
    def start(x, pool):
        context = contextvars.copy_context()
        return context, pool.submit(context.run, cw.negative, x + 1).result()

    with ThreadPoolExecutor(1) as pool:
        context, result = start(cw.ones(1), pool)
    assert (result.tolist(), context.run(lambda: cw.ones(1) * 3).tolist()) == ([-2], [3])


def test_a_print_does_not_store_a_huge_array_that_has_a_name(leave_free):
    @cw.jit
    def spread(x):
        gaps = x[:, None] - x
        print(cw.max(cw.max(gaps, axis=1)))
        weights = cw.exp(-gaps * gaps)
        print(cw.min(cw.min(gaps, axis=1)))
        return cw.sum(weights, axis=1)

    x = cw.zeros(4096, dtype=cw.float32)
    gc.collect()
    leave_free(32 << 20)
    assert float(spread(x)[0]) == 4096


def test_a_large_array_that_stays_deferred_is_computed_before_its_input_changes(device):
    @cw.jit
    def keep(x):
        doubled = x * 2
        total = float(cw.max(doubled))
        x += 1
        return doubled, total, float(x[0])

    doubled, total, changed = keep(cw.ones(1 << 21, dtype=cw.float32))
    assert (float(cw.max(doubled)), total, changed) == (2, 2, 2)


def test_a_long_loop_is_cut_into_a_few_equal_pieces(device, recorded):
    def walk(x, turns):
        longest = 0
        for _ in range(turns):
            x = (x * 3 + 1) % 1000
            longest = max(longest, len(local.record.entries))
        return x, longest

    jitted, expected = recorded(walk), 1
    for _ in range(3000):
        expected = (expected * 3 + 1) % 1000
    x, longest = jitted(cw.ones(2, dtype=cw.int32), 3000)
    assert x.tolist() == [expected] * 2
    assert longest <= 2 * pacing.LONG and jitted.traces <= 4


def test_the_same_call_gives_the_same_bits_from_the_first_on(device):
    x = cw.random.default_rng(0).standard_normal(1000, cw.float32)
    for ops in (1, 5, 40):

        @cw.jit
        def mix(x, ops=ops):
            time.time()
            for _ in range(ops):
                x = cw.sin(x) - cw.mean(x)
            return x

        assert len({cw.to_numpy(mix(x)).tobytes() for _ in range(12)}) == 1


def test_numbers_are_operands_of_one_plan(device, recorded):
    scale, x = recorded(lambda x, a, b: 1 / ((x * a) * 1 * b)), cw.ones(1)
    pairs = [(2.0, 2.0), (4.0, 4.0), (4.0, 0.5), (0.0, 1.0), (-0.0, 1.0), (0.0, -0.0), (8.0, 2.0)]
    found = [scale(x, a, b).item() for a, b in pairs]
    assert found == [0.25, 0.0625, 0.5, np.inf, -np.inf, -np.inf, 0.0625]
    assert scale.traces == 1


def test_offsets_are_operands_of_one_plan(device, recorded):
    def fill(out, x, i):
        out[i] = cw.tanh(x[i] * 0) + x[i] + 1

    jitted, out, x = recorded(fill), cw.zeros((50, 2)), cw.reshape(cw.arange(100.0), (50, 2))
    for i in range(50):
        jitted(out, x, i)
    assert (out.tolist(), jitted.traces) == ((x + 1).tolist(), 1)


def test_endless_new_shapes_stop_getting_plans_but_a_frequent_one_gets_its_own(host, recorded):
    total, x = recorded(lambda x, n: cw.sum(x[:n] * 2 + 1)), cw.ones(600)
    assert [float(total(x, n)) for n in range(1, 500)] == [3 * n for n in range(1, 500)]
    before = total.traces
    assert before < 50
    assert {float(total(x, 555)) for _ in range(800)} == {1665}
    assert total.traces > before


def test_a_plan_shows_its_cuts_and_runs_only_a_function_that_reads(device, recorded):
    def bump(x):
        x += 1
        return x * 2

    def settle(x):
        while cw.sum(x) < 9:
            x += 1
        return x * 2

    x = cw.zeros(3)
    plan = recorded(bump).plan(x)
    assert (plan.cuts, plan.skips_python, x.tolist()) == ([], False, [0] * 3)
    assert plan.entries
    plan = cw.jit(settle).plan(x)
    assert x.tolist() == [3] * 3
    assert sum(cut.times for cut in plan.cuts) == 4
    line = settle.__code__.co_firstlineno + 1
    assert f"-- cut at test_deferring.py:{line}, 3 times: a value is read" in str(plan)


def test_synchronize_runs_what_is_pending(device):
    @cw.jit
    def timed(x):
        y = x + 1
        cw.synchronize()
        return type(y)

    assert timed(cw.ones(1)) is cw.Array


def test_a_profile_and_a_placed_function_work_inside_a_jitted_one(pair):
    a, b = (cw.ones(2, dtype=cw.float32, device=device) for device in pair)
    add = cw.jit(cw.add, devices=pair)

    @cw.jit
    def outer(a):
        a += 1
        with cw.profile() as profile:
            doubled = a * 2
        return add(doubled + 1, b), [event.name for event in profile.events]

    total, names = outer(a)
    assert (total.tolist(), names) == ([6, 6], ["multiply"])
