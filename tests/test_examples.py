"""The programs in examples/ give right answers on every device."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse.linalg

import crosswire as cw

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, device):
    """The example's names and its result, while new arrays would go to another device."""
    names = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    with cw.use("reference"), cw.fallback("error"):
        return names, names["main"](str(device))


def test_pca_keeps_the_variance_of_the_greatest_eigenvalues(device):
    digits = pytest.importorskip("sklearn.datasets").load_digits().data
    variances = np.linalg.eigvalsh(np.cov(digits.T))
    _, kept = run("pca_digits", device)
    assert kept == pytest.approx(variances[-16:].sum() / variances.sum(), rel=1e-4)


def test_conjugate_gradients_agree_with_a_direct_solver(device):
    names, x = run("conjugate_gradients", device)
    expected = scipy.sparse.linalg.spsolve(names["laplacian"](names["SIDE"]), np.ones(x.size))
    np.testing.assert_allclose(cw.to_numpy(x), expected, rtol=1e-3)


def test_pagerank_is_the_surfers_stationary_distribution(device):
    names, rank = run("pagerank", device)
    links, rank = names["web"]().toarray(), cw.to_numpy(rank)
    links[links.sum(axis=1) == 0] = 1
    moves = 0.85 * links / links.sum(axis=1, keepdims=True) + 0.15 / len(links)
    np.testing.assert_allclose(rank @ moves, rank, rtol=1e-3)
    assert rank.sum() == pytest.approx(1, abs=1e-4)


def test_the_normals_of_a_sphere_point_away_from_its_centre(device):
    _, degrees = run("normals", device)
    assert degrees < 3
