"""What is particular to users' kernels on cpu: its own functions, threads, and Ctrl-C."""

import math
from importlib.util import find_spec

import numpy as np
import pytest

import crosswire as cw


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [math.sin, math.cos, math.erf], ids=lambda f: f.__name__)
def test_written_out_functions_are_within_two_units(function, dtype):
    @cw.kernel
    def each(x, out):
        for i in cw.parallel(len(x)):
            out[i] = function(x[i])

    turns = np.r_[1:3000, 10_000:11_000, 660_000:668_000] * (np.pi / 2)
    sizes = np.r_[np.geomspace(1e-36, 1e30, 30_000), np.linspace(0, 7, 60_000), turns]
    x = np.r_[sizes, -sizes].astype(dtype)
    each(cw.asarray(x), out := cw.empty(len(x), dtype=dtype))
    exact = np.array([function(v) for v in x.tolist()]).astype(dtype)
    np.testing.assert_array_max_ulp(cw.to_numpy(out), exact, 2)
    special = np.resize(np.array([0.0, -0.0, np.inf, -np.inf, np.nan], dtype), 80)
    each(cw.asarray(special), out[:80])
    ends = [1, -1] if function is math.erf else [np.nan] * 2
    expected = [function(0.0), function(-0.0), *ends, np.nan]
    np.testing.assert_equal(cw.to_numpy(out)[:5].tolist(), list(map(float, expected)))


ENDLESS = {
    "outside a parallel loop": "while x[0] >= 0:\n        x[1] += 1",
    "in each iteration": "for i in cw.parallel(len(x)):\n        while x[i] >= 0: x[i] ^= 1",
    "in the last iteration": (
        "for i in cw.parallel(len(x)):\n        while x[i] >= 0 and i == len(x) - 1: x[i] ^= 1"
    ),
    "by its count": "for i in cw.parallel(2**60):\n        total += math.sin(i)",
    "by an inner count": (
        "for i in cw.parallel(64):\n        for j in range(2**60): total += math.sin(j)"
    ),
}
INTERRUPTING = """
import math, os, signal, threading
import crosswire as cw

@cw.kernel
def endless(x):
    total = 0.0
    {}
    return total

x = cw.zeros(1 << 16, dtype=cw.int32)
signal.signal(signal.SIGINT, signal.default_int_handler)
cw.explain(endless, x)
threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    endless(x)
except KeyboardInterrupt:
    print(int(cw.sum(cw.ones(1 << 20, dtype=cw.int8))))
"""


@pytest.mark.parametrize("where", ENDLESS)
def test_ctrl_c_ends_an_endless_kernel_and_the_device_works_on(python, tmp_path, where):
    (file := tmp_path / "endless.py").write_text(INTERRUPTING.format(ENDLESS[where]))
    script = f"import runpy; runpy.run_path({str(file)!r})"
    assert python(script, timeout=60, CROSSWIRE_THREADS=3) == str(1 << 20)


def test_a_sum_has_the_same_bits_with_any_number_of_threads(python):
    script = """
        from crosswire.bench.kernels.programs import squared_error
        x, y = map(cw.asarray, np.random.default_rng(0).standard_normal((2, 3_000_001), "f4") ** 5)
        print(float(cw.kernel(squared_error)(x, y)).hex())
    """
    assert len({python(script, CROSSWIRE_THREADS=count) for count in (1, 2, 5)}) == 1


@pytest.mark.skipif(not find_spec("numba"), reason="needs Numba")
def test_the_benchmarks_kernels_agree_with_numba(python):
    """In a process of its own, as Numba's threads do not survive a fork."""
    script = """
        from crosswire.bench import kernels
        for function, _, args in kernels.cases(1):
            if function.__name__ in ("heat_step", "histogram", "squared_error"):
                ours = [cw.asarray(x, copy=True) if np.ndim(x) else x for x in args]
                result = cw.kernel(function)(*ours)
                expected = kernels.in_numba.prepared(function, args, ours[0].device)[2]
                found = cw.to_numpy(ours[-1] if result is None else result)
                np.testing.assert_allclose(found, expected, 1e-5, 1e-6)
                print(function.__name__)
    """
    assert len(python(script).split()) == 3
