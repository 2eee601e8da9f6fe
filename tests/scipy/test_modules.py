"""What holds for all of `crosswire.scipy`: lazy loading, fallbacks, benchmarks and the manual."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import crosswire as cw
from crosswire.bench import functions, scipy_functions
from crosswire.bench.timing import OURS
from crosswire.scipy import special

WITHOUT_SCIPY = """
import sys
import crosswire as cw
import crosswire.scipy
assert not [n for n in sys.modules if n.startswith(("crosswire.scipy.", "crosswire.numpy"))]
sys.modules["scipy"] = None
special = crosswire.scipy.special
assert float(special.expit(0.0)) == 0.5
for x, kind, words in (1j, cw.UnsupportedError, "complex"), (None, TypeError, "object"):
    try:
        special.erf(x)
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(x)
"""


def test_it_loads_lazily_and_needs_no_scipy():
    done = subprocess.run([sys.executable, "-c", WITHOUT_SCIPY], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_call_that_we_lack_warns_and_runs_in_scipy():
    z = np.array([1 + 2j])
    with pytest.warns(cw.FallbackWarning, match="scipy.special.gamma.*complex"):
        result = special.gamma(cw.asarray(z))
    assert cw.to_numpy(result) == scipy.special.gamma(z)
    with pytest.warns(cw.FallbackWarning, match="dtype="):
        assert special.erf(cw.ones(2), dtype=np.float32).dtype == cw.float32
    with cw.fallback("error"), pytest.raises(cw.UnsupportedError, match="complex"):
        special.gamma(z)


def test_a_function_that_we_lack_is_a_fallback_if_it_is_given_our_arrays():
    with pytest.warns(cw.FallbackWarning, match="scipy.special.jv"):
        assert cw.to_numpy(special.jv(2, cw.ones(1, dtype=cw.float64))) == scipy.special.jv(2, 1)
    with pytest.warns(cw.FallbackWarning, match="scipy.sparse.linalg.matrix_power"):
        cubed = cw.scipy.sparse.linalg.matrix_power(2 * cw.scipy.sparse.eye_array(3), 3)
    assert (type(cubed), cubed.trace()) == (cw.sparse.csr_array, 24)
    with cw.fallback("error"):
        assert type(cw.scipy.signal.butter(2, 0.5)[0]) is np.ndarray
        assert cw.scipy.signal.windows.hann(3).tolist() == [0, 1, 0]
        with pytest.raises(cw.UnsupportedError, match="no such function"):
            cw.scipy.signal.find_peaks(cw.ones(3))


def test_a_name_that_we_lack_says_where_to_look():
    with pytest.raises(AttributeError, match=r"no 'lti'.*scipy\.signal.*on the host"):
        cw.scipy.signal.lti  # noqa: B018
    with pytest.raises(AttributeError, match=r"no 'optimize': it has .*special"):
        cw.scipy.optimize  # noqa: B018


def test_compositions_fuse_and_kernels_are_recorded_under_jit(device):
    step = cw.jit(lambda x: special.erfc(special.xlogy(x, special.expit(x) + 1)), static=True)
    x = np.linspace(-3, 3, 50)
    expected = scipy.special.erfc(scipy.special.xlogy(x, scipy.special.expit(x) + 1))
    np.testing.assert_allclose(cw.to_numpy(step(cw.asarray(x))), expected, 1e-12)


def test_the_coverage_page_is_what_its_script_writes():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs/scipy_coverage.py"))
    stored = script["PAGE"].read_text()
    if f"SciPy {scipy.__version__}." not in stored:
        pytest.skip("the page is for another version of SciPy")
    assert script["page"]() == stored


@pytest.mark.parametrize(
    "names", [["scipy.special.expit"], pytest.param(None, marks=pytest.mark.slow)]
)
def test_each_function_agrees_with_scipy_where_it_is_timed(names):
    rows = list(functions.rows(cw.device("cpu"), names or [*scipy_functions.RECIPES]))
    assert {row.label: row.failures for row in rows if row.failures} == {}
    assert all(row.seconds.keys() == {OURS, "scipy"} for row in rows)


def test_the_ported_programs_also_run_with_their_old_imports():
    """`tests/test_docs.py` runs them with the new ones."""
    page = (Path(__file__).parents[2] / "docs/porting.md").read_text()
    programs = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[:2]
    for program in programs:
        original = re.sub(r"(?m)^.*# was: ", "", program)
        assert "crosswire" not in original
        exec(original, {})


def pipeline(library, x):
    """Calls that read no values, from each module with kernels."""
    smooth = library.ndimage.median_filter(library.ndimage.gaussian_filter(x * 2, 1), 3)
    moved = library.ndimage.shift(smooth + 1, 0.5, order=1, mode="nearest")
    filtered = library.signal.sosfilt(np.float32([[1, 1, 0, 1, -0.5, 0]]).tolist(), moved)
    solved = library.linalg.solve_triangular(filtered + 9, x, check_finite=False)
    return library.special.gammaln(solved + 3), library.signal.welch(x, nperseg=4)[1]


@pytest.mark.parametrize("static", [False, True])
def test_the_modules_run_under_jit(device, rng, static):
    jitted = cw.jit(lambda x: pipeline(cw.scipy, x), static=static)
    for x in rng.random((3, 8, 8)):
        for got, expected in zip(jitted(cw.asarray(x)), pipeline(scipy, x), strict=True):
            np.testing.assert_allclose(cw.to_numpy(got), expected, 1e-10)


@pytest.mark.slow
def test_a_device_without_float64_computes_in_float32(described_gpu, rng):
    x = rng.random((8, 8), "float32")
    with cw.use(described_gpu("bare")), cw.fallback("error"):
        results = pipeline(cw.scipy, cw.asarray(x))
    for got, expected in zip(results, pipeline(scipy, x), strict=True):
        assert got.dtype == cw.float32
        np.testing.assert_allclose(cw.to_numpy(got), expected, 1e-4)
