"""What the passes may share and join, and that their work grows in step with the program."""

import gc
import sys

import numpy as np
import pytest

import crosswire as cw


def chain(x, ps, n):
    y = x
    for _ in range(n):
        y = (y * x + 0.5) * x
    return y


def updates(x, ps, n):
    steps = [p * 0.5 for p in ps[:n]]
    for p, step in zip(ps[:n], steps, strict=True):
        p -= step


def sums(x, ps, n):
    total = x
    for p in ps[:n]:
        total = total + cw.tanh(p)
    return total


def lines_run(function, *args):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*args)
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("program", [chain, updates, sums])
def test_a_first_call_does_work_in_proportion_to_its_ops(program, jit):
    x, *ps = (cw.ones(8, dtype=cw.float32, device="cpu") * 0.1 for _ in range(161))
    work = []
    for n in 20, 160:
        jit(program)(x, ps[:n], n)  # It compiles the kernels.
        work.append(lines_run(jit(program), x, ps[:n], n))
    assert work[1] < 9 * work[0]


def test_a_repeated_op_is_done_again_after_a_write_to_its_input_or_its_result(device, jit):
    def repeats(xp, x):
        first = xp.exp(x)
        x[:2] = 0
        second = xp.exp(x)
        second[2:] = 5
        return first + 2 * second + 4 * xp.exp(x)

    host = np.arange(1, 5, dtype=np.float32)
    result = jit(lambda x: repeats(cw, x))(cw.asarray(host, device=device, copy=True))
    np.testing.assert_allclose(cw.to_numpy(result), repeats(np, host), rtol=1e-5)


def test_a_region_made_of_two_runs_before_a_write_to_what_either_read(device, jit):
    def joins(x, y):
        z = (x + 1) * (y + 2)
        x[1:] = 0
        return z

    x, y = (cw.asarray([1, 2, 3], dtype=cw.float32, device=device) for _ in range(2))
    assert cw.to_numpy(jit(joins)(x, y)).tolist() == [6, 12, 20]


def test_captured_kernels_keep_their_numbers(device):
    @cw.jit
    def scale(ps):
        for i, p in enumerate(ps):
            p *= i + 1.0

    ps = [cw.ones(4, dtype=cw.float32, device=device) for _ in range(5)]
    for _ in range(5):
        scale(ps)
        gc.collect()
        litter = [np.float32(-1) for _ in range(100)]  # noqa: F841 - it takes any freed memory
    assert [float(p[0]) for p in ps] == [n**5 for n in range(1, 6)]


@pytest.mark.parametrize("kind", [tuple, list])
def test_a_sequence_of_results_keeps_its_type_order_and_repeats(device, kind, jit):
    x = cw.asarray([1, 2], dtype=cw.float32, device=device)
    distinct = jit(lambda x: kind((cw.sum(x), x + 1)))
    repeated = jit(lambda x: kind((y := x + 1, y)))
    for _ in range(3):
        total, more = results = distinct(x)
        assert type(results) is kind
        assert (float(total), cw.to_numpy(more).tolist()) == (3, [2, 3])
        first, second = repeated(x)
        assert first is second
