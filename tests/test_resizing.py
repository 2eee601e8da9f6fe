"""Calls at new sizes, for which a kernel may be reused without asking the hooks again."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import crosswire as cw
from crosswire.plugin import Spec, spec
from crosswire.runtime import dispatch

N = 9000
CALLS = {
    "dot": lambda a, m, n: a[None, :n] @ a[-n:],  # Two vectors would be no op.
    "scale": lambda a, m, n: a[:n] * 2,
    "reversed": lambda a, m, n: 2 - a[:n][::-1],
    "compare": lambda a, m, n: a[:n] > a[1 : n + 1],
    "absolute": lambda a, m, n: abs(a[:n:2]),
    "outer": lambda a, m, n: a[: n % 90, None] * a[: n % 70],
    "transposed": lambda a, m, n: m[: n % 40, : n % 50].T + 1,
    "column": lambda a, m, n: m[: n % 60, 3] @ a[: n % 60],
    "matrix": lambda a, m, n: m[: n % 50, : n % 60] @ m[: n % 60, : n % 7],
    "sum": lambda a, m, n: a[:n].sum(),
    "mean": lambda a, m, n: a[:n:3].mean(),
    "max": lambda a, m, n: a[-n:].max(),
    "argmin": lambda a, m, n: a[:n].argmin(),
    "update": lambda a, m, n: m[n % 64, : n % 64].__iadd__(a[: n % 64]),
    "shift": lambda a, m, n: a.__setitem__(slice(1, n), a[: n - 1]) or a,
}


@pytest.fixture
def cpu():
    return next((d for d in cw.devices() if d.backend == "cpu"), None) or pytest.skip("needs cpu")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_size_gives_numpys_result_and_the_bits_of_a_first_call(cpu, call):
    rng = np.random.default_rng(0)
    hosts = rng.random(N + 1, np.float32), rng.random((64, 64), np.float32)
    for n in [*range(1, 70), *rng.integers(70, N, 40).tolist(), 8191, 8192, 8193]:
        ours, asked = ([cw.asarray(h, device=cpu, copy=True) for h in hosts] for _ in range(2))
        result = call(*ours, n)
        with dispatch.Dispatcher().installed():  # It has no runner, and asks the hooks.
            first = call(*asked, n)
        assert result._spec is first._spec
        assert cw.to_numpy(result).tobytes() == cw.to_numpy(first).tobytes()
        assert_allclose(cw.to_numpy(result), call(*[h.copy() for h in hosts], n), rtol=2e-5)


def test_new_sizes_do_not_ask_the_hooks(cpu, monkeypatch):
    a, asked, resolve = cw.ones(3000, dtype=cw.float32, device=cpu), [], dispatch.resolve
    monkeypatch.setattr(dispatch, "resolve", lambda call: asked.append(call) or resolve(call))
    for n in range(2100, 3000):
        a[:n] @ a[:n], a[:n] * 2, cw.sum(a[:n])
    assert len(asked) <= 3


def test_a_wrong_size_still_gets_its_error(cpu):
    a = cw.ones(9, device=cpu)
    a[:2] + a[:2], a[:2] @ a[:2]
    a[:2] += a[2:4]
    with pytest.raises(ValueError, match="do not broadcast"):
        a[:3] + a[:4]
    with pytest.raises(ValueError, match="inner lengths"):
        a[:3] @ a[:4]
    with pytest.raises(ValueError, match="do not fit"):
        a[:1] += a[3:7]
    assert float(a[:0] @ a[:0]) == 0


def test_equal_specs_stay_one_object_while_unused_ones_are_dropped():
    device, meeting = cw.device("reference"), threading.Barrier(4)

    def make(_):
        meeting.wait()
        return [Spec(device, cw.int8, (n, 7, 11)) for n in range(5 * spec.RECENT_SPECS)]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(make, range(4))
    assert all(other == first for other in others)
    kept, form = first[3], first[3].form
    del first, others
    gc.collect()
    for n in range(20 * spec.RECENT_SPECS):
        Spec(device, cw.int8, (n,))
    assert len(form.specs) < spec.RECENT_SPECS
    assert Spec(device, cw.int8, (3, 7, 11)) is kept


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 3, 37, 211])
def test_the_kernels_for_varying_lengths_take_any(device, n):
    rng = np.random.default_rng(n)
    a, b = rng.standard_normal((2, 3, 2, n, 24), np.float32)
    scores = a.astype(np.float64) @ b.mT / 4
    weights = np.exp(scores) / np.exp(scores).sum(axis=-1, keepdims=True)
    q, k = cw.asarray(a, device=device), cw.asarray(b, device=device)
    with cw.varying_lengths():
        apart = cw.nn.softmax(q @ k.mT / 4) @ k
        together = cw.nn.attention(q, k, k, scale=0.25)
    for found in apart, together:
        assert_allclose(cw.to_numpy(found), weights @ b, atol=2e-5)


def test_a_fused_function_is_traced_once_and_is_one_op_at_any_shape():
    traced, rng = [], np.random.default_rng(0)

    @cw.fuse
    def chain(x, scale):
        traced.append(x.shape)
        return cw.astype(cw.clip(x * scale - 0.5, -3, 3), cw.int8)

    for rows in 200, 301:
        x, scale = (
            rng.standard_normal((rows, 100), np.float32),
            np.float32(2) ** (np.arange(100) % 3),
        )
        with cw.profile() as profile:
            found = chain(cw.asarray(x, device="cpu"), cw.asarray(scale, device="cpu"))
        assert [event.name for event in profile.events if event.kind != "copy"] == ["fused"]
        assert (cw.to_numpy(found) == np.clip(x * scale - 0.5, -3, 3).astype(np.int8)).all()
    assert len(traced) == 1


@pytest.mark.parametrize(
    "function",
    [lambda x, y: x[::-1] * 2 + y, lambda x, y: (x - x.max()) * y, lambda x, y: y * 2 + 1],
    ids=["a view", "a reduction", "an unused argument"],
)
def test_a_function_that_cannot_be_fused_runs_op_by_op(function):
    x, y = np.arange(20_000.0), np.array([3.0])
    found = cw.fuse(function)(cw.asarray(x, device="cpu"), cw.asarray(y, device="cpu"))
    assert_allclose(cw.to_numpy(found), function(x, y), strict=True)
