"""The routines of oneMKL that the plugin calls without dpnp's own functions."""

import numpy as np
import pytest

import crosswire as cw

DTYPES = [np.float32, np.complex128]


def _values(shape, dtype):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def _assert_close(got, expected):
    got = got if isinstance(got, np.ndarray) else cw.to_numpy(got)
    assert got.shape == expected.shape
    assert np.abs(got - expected).max() <= 200 * np.finfo(got.dtype).eps * np.abs(expected).max()


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize("shape", [(2,), (7,), (6, 9), (5, 1), (3, 4, 10)])
def test_transforms_over_any_axes_agree_with_numpy(sycl, name, shape):
    host = _values(shape, np.float32 if name == "rfftn" else np.complex128)
    x, every = cw.asarray(host, device=sycl), tuple(range(len(shape)))
    for axes in {every, every[:1], every[-1:], every[-2:], every[::-1], every[::2]}:
        for odd, norm in enumerate(["backward", "ortho", "forward"]):
            s = [shape[axis] for axis in axes]
            s[-1] = max(1, 2 * s[-1] - 2 + odd % 2) if name == "irfftn" else s[-1]
            got = getattr(cw.fft, name)(x, s=s, axes=axes, norm=norm)
            _assert_close(got, getattr(np.fft, name)(host, s, axes, norm))
    np.testing.assert_array_equal(cw.to_numpy(x), host)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 1), (12, 12), (9, 20), (20, 9)])
@pytest.mark.parametrize("full", [False, True])
def test_the_factors_of_one_matrix_multiply_back(sycl, shape, dtype, full):
    host, k = _values(shape, dtype), min(shape)
    x = cw.asarray(host.T.copy(), device=sycl).T
    q, r = map(cw.to_numpy, cw.linalg.qr(x, mode="complete" if full else "reduced"))
    u, values, vh = map(cw.to_numpy, cw.linalg.svd(x, full_matrices=full))
    _assert_close(q @ np.triu(r), host)
    _assert_close(u[:, :k] * values @ vh[:k], host)
    _assert_close(cw.linalg.svdvals(x), np.linalg.svdvals(host))
    for columns in (q, u, vh.T):
        _assert_close(columns.conj().T @ columns, np.eye(columns.shape[1]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_one_system_is_solved_and_a_bad_one_gives_nan(sycl, dtype):
    a, b = _values((12, 12), dtype) + 9 * np.eye(12, dtype=dtype), _values((12, 3), dtype)
    square = a @ a.conj().T
    with cw.use(sycl), cw.linalg.errors("nan"):
        _assert_close(cw.linalg.inv(cw.asarray(a)), np.linalg.inv(a))
        _assert_close(cw.linalg.solve(cw.asarray(a), cw.asarray(b)), np.linalg.solve(a, b))
        lower = cw.asarray(np.tril(square) + np.triu(square * np.nan, 1))
        _assert_close(cw.linalg.cholesky(lower), np.linalg.cholesky(square))
        zeros = cw.zeros((12, 12), dtype=dtype)
        shuffled = a[[1, 0, *range(2, 12)]]
        _assert_close(cw.linalg.det(cw.asarray(shuffled)), np.linalg.det(shuffled))
        assert [part.tolist() for part in cw.linalg.slogdet(zeros)] == [0, -np.inf]
        spoilt = [cw.linalg.inv(zeros), cw.linalg.solve(zeros, cw.asarray(b))]
        spoilt += [cw.linalg.cholesky(cw.asarray(-square)), *cw.linalg.svd(lower)]
        assert all(np.isnan(cw.to_numpy(result)).all() for result in spoilt)


def test_own_kernels_wait_for_routines_that_run_as_host_tasks(sycl):
    # A queue's barrier may end before such a task, in about one call of 200.
    host = np.random.default_rng(0).standard_normal((7, 50, 50)).astype(np.float32)
    x, expected = cw.asarray(host, device=sycl), np.linalg.svdvals(host).sum(-1)
    for _ in range(2000):
        np.testing.assert_allclose(
            cw.to_numpy(cw.sum(cw.linalg.svdvals(x), axis=-1)), expected, 1e-5
        )
