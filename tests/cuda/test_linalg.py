"""Which matrices go to cuSOLVER, what surrounds its calls, and the small factorisations."""

import numpy as np
import pytest

import crosswire as cw

SHAPES = [
    (1, 1),
    (1, 5),
    (3, 3),
    (6, 2),
    (4, 7),
    (8, 8),
    (9, 9),
    (1, 40),
    (70, 3),
    (20, 45),
    (67, 67),
]


@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("cholesky", (100, 3, 3), "cholesky by work-items"),
        ("cholesky", (4, 1000, 1000), "cholesky by panels"),
        ("inv", (100, 100), "elimination by groups"),
        ("qr", (100, 30, 40), "qr by groups"),
        ("svdvals", (100, 30, 40), "Jacobi by groups"),
        ("eigvalsh", (12, 500, 500), "blocked divide and conquer"),
    ],
)
def test_small_matrices_and_batches_get_the_shared_kernels(compiled, blank, name, shape, expected):
    assert compiled(getattr(cw.linalg, name), blank(shape)) == [expected]


@pytest.mark.parametrize(
    "name", ["cholesky", "inv", "slogdet", "qr", "svd", "svdvals", "eig", "eigh", "eigvalsh"]
)
def test_one_large_matrix_goes_to_the_library(blank, name):
    (route,) = cw.explain(getattr(cw.linalg, name), blank((3000, 3000), "float64")).routes
    assert route.kind == "library"
    assert "failed" not in route.reasons


def by_library(function, *arrays):
    given = [cw.asarray(x) for x in arrays]
    assert cw.explain(function, *given).routes[-1].kind == "library"
    with cw.linalg.errors("nan"):
        return cw.to_numpy(function(*given))


def positive_definite(shape, dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    x = (x + x.conj().mT) / shape[-1] + np.eye(shape[-1])
    return (x if np.dtype(dtype).kind == "c" else x.real).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(333, 333), (2, 2051, 2051)])
def test_the_library_gives_the_factor_or_else_nan_for_that_matrix_alone(card, shape, dtype):
    x = positive_definite(shape, dtype)
    expected, bound = np.linalg.cholesky(x), 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(by_library(cw.linalg.cholesky, x), expected, atol=bound)
    expected.reshape(-1, *shape[-2:])[-1] = np.nan
    for row, column, bad in (200, 200, -1), (250, 3, np.nan), (0, 0, np.inf):
        spoilt = x.copy()
        spoilt.reshape(-1, *shape[-2:])[-1, row, column] = bad
        np.testing.assert_allclose(by_library(cw.linalg.cholesky, spoilt), expected, atol=bound)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(1, 131, 131), (2, 2051, 2051)])
def test_the_library_solves_or_else_gives_nan_for_that_matrix_alone(card, shape, dtype):
    x, bound = np.triu(positive_definite(shape, dtype), -5), 100 * np.finfo(dtype).eps
    b = x[..., 1:4].copy()
    inverse, solution = np.linalg.inv(x), np.linalg.solve(x, b)
    for bad in None, 0, np.nan:
        if bad is not None:
            x[-1, 7], inverse[-1], solution[-1] = 0, np.nan, np.nan
            x[-1, 7, 7], x[-1, 7, 100] = np.isnan(bad), bad
        np.testing.assert_allclose(by_library(cw.linalg.inv, x), inverse, atol=bound)
        np.testing.assert_allclose(by_library(cw.linalg.solve, x, b), solution, atol=bound)


def test_the_library_finds_the_eigenvectors_of_a_large_matrix(card):
    x = positive_definite((1, 2049, 2049), "float64")
    values = by_library(cw.linalg.eigvalsh, np.tril(x))
    vectors = by_library(lambda x: cw.linalg.eigh(x)[1], np.tril(x))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(x), atol=1e-12)
    np.testing.assert_allclose(vectors * values @ vectors.mT, x, atol=1e-12)


def awkward(shape, dtype):
    """Random, zero, identity, rank one, graded, huge and tiny matrices."""
    x = np.random.default_rng(0).standard_normal((70, *shape))
    x[0], x[1], x[2] = 0, np.eye(*shape), np.outer(x[2, :, 0], x[2, 0])
    x[3] *= np.logspace(-25, 0, shape[1])
    x[4] *= np.finfo(dtype).max / 1e3
    x[5] *= np.finfo(dtype).tiny * 1e3
    return x.astype(dtype)


def assert_factors(left, right, x):
    """``left`` has orthonormal columns, and the product is ``x``."""
    bound = 40 * np.finfo(x.dtype).eps
    assert np.abs(left.mT @ left - np.eye(left.shape[-1])).max() < bound
    assert (np.abs(left @ right - x) <= bound * np.abs(x).max((1, 2), keepdims=True)).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_factors_are_orthonormal_and_give_the_matrix_back(card, shape, whole, dtype):
    x, rank = awkward(shape, dtype), min(shape)
    q, r = map(cw.to_numpy, cw.linalg.qr(cw.asarray(x), mode="complete" if whole else "reduced"))
    assert_factors(q, r, x)
    assert not np.tril(r, -1).any()
    u, s, vh = map(cw.to_numpy, cw.linalg.svd(cw.asarray(x), full_matrices=whole))
    scaled = np.zeros((len(x), u.shape[-1], shape[1]), dtype)
    scaled[:, :rank] = s[..., None] * vh[:, :rank]
    assert_factors(u, scaled, x)
    assert_factors(vh.mT, vh @ vh.mT, vh.mT)
    expected = np.linalg.svd(x.astype(np.float64), compute_uv=False)
    for values in s, cw.to_numpy(cw.linalg.svdvals(cw.asarray(x))):
        assert (np.abs(values - expected) <= 40 * np.finfo(dtype).eps * expected[:, :1]).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("shape", [(4, 7), (10, 12)])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_others(card, bad, shape):
    x = awkward(shape, "float32")
    x[9, 2, 3] = bad
    for part in map(cw.to_numpy, cw.linalg.svd(cw.asarray(x))):
        assert np.isnan(part[9]).all()
        assert np.isfinite(np.delete(part, 9, 0)).all()
