"""QR and SVD of small matrices, which have a kernel of their own."""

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


@pytest.mark.parametrize("name", ["qr", "svd", "svdvals"])
@pytest.mark.parametrize("shape", [(100, 3, 4), (100, 30, 40)])
def test_the_kernels_compile(compiled, blank, name, shape):
    assert compiled(getattr(cw.linalg, name), blank(shape)) == [name]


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
