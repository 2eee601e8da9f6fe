"""`crosswire.scipy.linalg` gives SciPy's factors and solutions."""

import numpy as np
import pytest
import scipy.linalg

import crosswire as cw
from crosswire.scipy import linalg

MODULE = "linalg"
SLOW = pytest.mark.slow
DTYPES = ["float64", *[pytest.param(d, marks=SLOW) for d in ("float32", "complex128", "int32")]]
SIZES = [0, 5, 70, pytest.param(1, marks=SLOW), pytest.param(300, marks=SLOW)]


def values(rng, shape, dtype="float64"):
    imaginary = 1j * rng.normal(size=shape) if "complex" in dtype else 0
    return ((rng.normal(size=shape) + imaginary) * 30).astype(dtype)


def dominant(rng, n, dtype):
    return values(rng, (n, n), dtype) + np.eye(n, dtype=dtype) * 60 * (n + 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", SIZES)
def test_triangular_solves_read_one_triangle(both, rng, n, dtype):
    a = dominant(rng, n, dtype)
    for b in values(rng, n, dtype), values(rng, (n, 3), dtype):
        for trans, lower in (0, True), ("N", False), (1, True), ("C", False):
            assert both.solve_triangular(a, b, trans, lower)
    assert both.solve_triangular(a / (60 * n + 1), b, unit_diagonal=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", SIZES)
def test_lu_pivots_as_lapack_does(both, rng, n, dtype):
    a, b = rng.permutation(dominant(rng, n, dtype)), values(rng, (n, 3), dtype)
    assert both.lu_factor(a if n else a / 1)
    for trans in range(3):
        assert both.lu_solve(scipy.linalg.lu_factor(a), b, trans)
    assert both.lu_solve(scipy.linalg.lu_factor(a), b[:, 0])
    for shape in [(n, n), (n, 20), (20, n)] * (n > 1 and dtype != "float32"):
        for options in {}, {"permute_l": True}, {"p_indices": True}:
            assert both.lu(values(rng, shape, dtype), within=1e-11, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", SIZES)
def test_cholesky_reads_one_triangle(both, rng, n, dtype):
    a, b = dominant(rng, n, dtype), values(rng, (n, 3), dtype)
    np.fill_diagonal(a, a.diagonal().real)
    for lower in True, False:
        assert both.cholesky(a, lower)
        assert both.run(lambda m, a, b, lower: m.cho_solve(m.cho_factor(a, lower), b), a, b, lower)


def test_matrices_without_an_answer(both):
    singular, b = np.array([[1.0, 2.0], [2.0, 4.0]]), np.ones(2)
    assert not both.solve_triangular(np.eye(2)[::-1], b)
    assert not both.cholesky(-singular)
    assert not both.solve_triangular(singular, np.ones(3))
    assert not both.solve_triangular(singular, b * np.nan)
    assert not both.lu_factor(singular * np.inf)
    assert both.solve_triangular(singular, b * np.nan, check_finite=False)
    assert cw.isnan(linalg.lu_factor(singular * np.nan, check_finite=False)[0]).all()
    with pytest.warns(RuntimeWarning, match="singular"):
        assert both.lu_factor(singular)
    with cw.fallback("warn"), pytest.warns(cw.FallbackWarning, match="batches"):
        assert both.cholesky(np.eye(2)[None])


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_exponential_at_every_scale(both, rng, dtype):
    within = 2e-4 if dtype == "float32" else 1e-12
    for scale in 1e-4, 0.02, 0.3:
        assert both.expm((values(rng, (6, 6), dtype) * scale).astype(dtype), within=within)
    batch = (values(rng, (3, 4, 4), dtype) * [[[1e-3]], [[0.05]], [[0.2]]]).astype(dtype)
    assert both.run(lambda m, a: [*m.expm(a)], batch, within=within)
    for a in np.zeros((0, 0), dtype), np.ones((1, 1), dtype), np.zeros((3, 3), dtype):
        assert both.expm(a)


def test_the_exponential_of_awkward_matrices(both):
    assert both.expm(np.array([[1.0, 1e12], [0.0, -1.0]]))
    assert both.expm(np.array([[-49.0, 24.0], [-64.0, 31.0]]))
    assert cw.to_numpy(linalg.expm(np.diag([-1e200, 0.0]))).tolist() == [[0, 0], [0, 1]]
    assert cw.isnan(linalg.expm(np.full((2, 2), np.nan))).all()
    assert not both.expm(np.ones((2, 3)))
