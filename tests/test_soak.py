"""Long runs with ever-changing shapes: right results, and flat memory. Run by ``make soak``."""

import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import crosswire as cw

pytestmark = [pytest.mark.soak, pytest.mark.filterwarnings("ignore::crosswire.RetraceWarning")]
SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
CALLS = int(os.environ.get("SOAK_CALLS", 1_000_000))
MIB = 2**20


def memory_in_use():
    """Mebibytes of this process, and of arrays on each device."""
    gc.collect()
    cw.synchronize()
    taken = {str(d): (m := d.memory()).total - m.free for d in cw.devices() if d.backend != "cpu"}
    return {k: v / MIB for k, v in (taken | {"host": psutil.Process().memory_info().rss}).items()}


def assert_flat(before, after, allowance):
    print(f"\nMiB before {before}, after {after}")
    assert all(after[name] < before[name] + allowance for name in before)


centred = cw.jit(lambda x, scale: cw.tanh(x * scale) - cw.mean(x, axis=1, keepdims=True))


def one_round(rng, devices):
    """Every workload, a copy between devices and a jitted call, at a new shape."""
    first, second = (devices[i] for i in rng.integers(len(devices), size=2))
    rows, width = (int(2 ** rng.uniform(0, 9)) for _ in range(2))
    host = rng.standard_normal((rows, width), np.float32)
    wide, x = host.astype(np.float64), cw.asarray(host, device=first, copy=True)

    def check(result, truth):
        assert_allclose(cw.to_numpy(result), truth, atol=2e-5 * max(np.abs(truth).max(), 1))

    axis = int(rng.integers(2))
    check(cw.sum(x, axis=axis), wide.sum(axis))
    assert_array_equal(cw.to_numpy(cw.argmax(x, axis=axis)), host.argmax(axis))
    check(cw.nn.softmax(x.to_device(second)), special.softmax(wide, axis=1))
    check(x @ x.mT, wide @ wide.T)
    check(centred(x[:8, :4], 0.5), np.tanh(wide[:8, :4] / 2) - wide[:8, :4].mean(1, keepdims=True))
    matrix = sparse.csr_array(host * (host > 1))
    check(cw.sparse.csr_array(matrix, device=first) @ x[0], matrix @ wide[0])
    squares = rng.standard_normal((rows, 3, 3), np.float32)
    check(cw.linalg.eigvalsh(cw.asarray(squares, device=second)), np.linalg.eigvalsh(squares))
    x[1:] += x[:-1]
    check(x[1:], wide[1:] + wide[:-1]) if rows > 1 else check(x, wide)


def test_eight_threads_on_all_devices_get_right_results_in_flat_memory():
    def work(seed):
        rng, end, rounds = np.random.default_rng(seed), time.monotonic() + SECONDS / 2, 0
        while time.monotonic() < end:
            one_round(rng, cw.devices())
            rounds += 1
        return rounds

    marks = []
    with ThreadPoolExecutor(8) as threads:
        for half in range(2):  # The first half fills the caches and pools.
            print(f"\n{sum(threads.map(work, range(8 * half, 8 * half + 8)))} rounds")
            marks.append(memory_in_use())
    assert_flat(*marks, allowance=128)


def test_a_million_calls_with_ever_changing_shapes_stay_in_flat_memory(device):
    base, rng, marks = cw.ones((1024, 1024), dtype=cw.float32), np.random.default_rng(0), []
    for _ in range(2):
        for turn, (rows, width) in enumerate(rng.integers(1, 300, (CALLS // 4, 2)).tolist()):
            totals = cw.sum(base[:rows, :width] + 1, axis=1)
            if turn % 100 == 0:
                assert totals.tolist() == [2 * width] * rows
        marks.append(memory_in_use())
    assert_flat(*marks, allowance=32)
