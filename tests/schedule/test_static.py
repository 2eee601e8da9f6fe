"""``static=True``: the function runs once for each signature, and cannot depend on values."""

import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import crosswire as cw

static = cw.jit(static=True)


def test_python_values_are_fixed_and_captured_arrays_are_read_at_each_call(device):
    state, calls = SimpleNamespace(gain=2, offset=cw.zeros(1)), []

    @static
    def scale(x):
        calls.append(x.shape)
        return x * state.gain + state.offset

    assert scale(cw.ones(1)).item() == 2
    state.gain = 5
    state.offset += 1
    assert (scale(cw.ones(1)).item(), calls) == (3, [(1,)])


def test_state_that_is_written_and_returned_is_a_copy(device):
    position = cw.zeros(1, dtype=cw.int32)

    @static
    def advance():
        position[...] += 1
        return position

    assert [p.item() for p in [advance() for _ in range(3)]] == [1, 2, 3]


def test_what_is_asked_of_a_float_selects_the_trace():
    x = cw.ones(2)
    branch = static(lambda x, s: x * s if s > 0 else x)
    assert [float(branch(x, s)[0]) for s in (2.0, -1.0, 3.0, -2.0)] == [2, 1, 3, 1]
    assert branch.traces == 2
    root = static(lambda x, s: x * math.sqrt(s))
    assert [float(root(x, s)[0]) for s in (4.0, 9.0, 4.0)] == [2, 3, 2]
    spread = static(lambda x, s: cw.var(x * cw.arange(2), correction=s))
    assert [float(spread(x, s)) for s in (0.0, 1.0, 0.0)] == [0.25, 0.5, 0.25]


def test_shapes_integers_and_the_default_device_select_the_trace_and_much_of_that_warns():
    seen = []

    @static
    def made(n):
        seen.append(n)
        return cw.empty(n)

    assert [made(n).shape for n in (1, 2, 1, 2)] == [(1,), (2,)] * 2
    with cw.use("reference") as reference:
        assert made(1).device is reference
    assert seen == [1, 2, 1]
    with pytest.warns(cw.RetraceWarning, match="made"):
        for n in range(20):
            made(n)


@pytest.mark.parametrize(
    "function", [lambda x: x if x[0] > 0 else -x, lambda x: x[x > 0], lambda x: cw.to_numpy(x)]
)
def test_what_depends_on_data_is_a_clear_error(function):
    with pytest.raises(cw.TraceError, match="branch or shape"):
        static(function)(cw.ones(3))


def test_the_values_of_a_captured_array_cannot_be_read(device):
    captured = cw.ones(3)
    for read in (np.asarray, np.from_dlpack, cw.Array.tolist):
        with pytest.raises(cw.TraceError, match="branch or shape"):
            static(lambda read: read(captured))(read)


def test_keeping_an_array_is_an_error_that_loses_no_state(device):
    state = SimpleNamespace(pos=cw.zeros(2))

    @static
    def step(x):
        state.pos, state.seen = (state.pos + 1)[::-1], x[1:]

    for expected in (1, 2):
        with pytest.raises(cw.TraceError, match=r"kept an array.*pos \+= 1"):
            step(cw.arange(3))
        assert (state.pos.tolist(), state.seen.tolist()) == ([expected] * 2, [1, 2])


def test_bad_arguments_and_results_are_named():
    def replace(state):
        state["pos"] = state["pos"] + 1

    with pytest.raises(TypeError, match=r"ndarray.*asarray"):
        static(cw.negative)(np.ones(3))
    with pytest.raises(cw.TraceError, match="changed a list or dict"):
        static(replace)({"pos": cw.ones(1)})
    with pytest.raises(cw.TraceError, match="return it in a tuple"):
        static(lambda x: SimpleNamespace(x=x + 1))(cw.ones(1))


def test_inside_a_function_that_runs_its_python_it_still_runs_once(device):
    calls, total = [], cw.zeros(2)

    @static
    def accumulate(x):
        calls.append(1)
        total[...] += x

    @cw.jit
    def outer(x):
        total[...] *= 2
        accumulate(x + 1)
        return total * 1

    assert [outer(cw.ones(2)).tolist() for _ in range(3)] == [[2, 2], [6, 6], [14, 14]]
    assert calls == [1]


def test_a_pickle_keeps_the_option():
    assert pickle.loads(pickle.dumps(static(cw.negative))).plan(cw.ones(1)).why == "static=True"
