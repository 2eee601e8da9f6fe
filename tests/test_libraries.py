"""Where the vendors' solvers and transforms, left alone, would differ from device to device."""

import numpy as np
import pytest

import crosswire as cw

SIZES = [9, *[pytest.param(n, marks=pytest.mark.slow) for n in (40, 130, 400)]]


def values(shape, dtype):
    re, im = np.random.default_rng(0).standard_normal((2, *shape))
    return (re + 1j * im if np.dtype(dtype).kind == "c" else re).astype(dtype)


def assert_close(result, expected):
    result = cw.to_numpy(result)
    assert result.dtype == expected.dtype
    bound = 50 * np.finfo(expected.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(result, expected, rtol=0, atol=bound)


@pytest.mark.parametrize("n", [6, 7, 16384])
def test_a_real_signal_ignores_the_imaginary_parts_that_it_cannot_have(device, n):
    host = values((3, n // 2 + 1), "complex64")
    x = cw.asarray(host)
    assert_close(cw.fft.irfft(x, n=n), np.fft.irfft(host, n))
    assert_close(cw.fft.irfft(x.T, n=2 * n, axis=0), np.fft.irfft(host.T, 2 * n, 0))
    for s in (3, n), (4, n):
        assert_close(cw.fft.irfftn(x, s=s), np.fft.irfftn(host, s, (0, 1)))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", SIZES)
def test_a_matrix_without_a_factor_or_an_inverse_gives_nan_alone_or_in_a_batch(device, n, dtype):
    noise = values((n, n), dtype) / (4 * n)
    host = np.stack([np.eye(n, dtype=dtype) + noise + noise.conj().T] * 6)
    host[1, -1], host[1, :, -1] = 0, 0
    host[2, 0], host[2, :, 0] = 0, 0
    host[3, n // 2, 1], host[4, 2, 2], host[5, n // 2, n // 2] = np.nan, np.inf, -1
    for function, count in (cw.linalg.cholesky, 6), (cw.linalg.inv, 4), (solve_for_zeros, 4):
        x = cw.asarray(host[:count])
        for results in function(x), cw.stack([function(matrix) for matrix in x]):
            assert np.isnan(cw.to_numpy(results[1:])).all(), function
            assert cw.all(cw.isfinite(results[0]))


def solve_for_zeros(x):
    return cw.linalg.solve(x, cw.zeros_like(x)[..., :2])


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", SIZES)
def test_systems_past_the_smallest_are_solved_alone_or_in_a_batch(device, n, dtype):
    noise, sides = values((n, n), dtype) / (4 * n), values((n, 3), dtype)
    square = np.eye(n, dtype=dtype) + noise + noise.conj().T
    for a in square + noise, np.stack([square[::-1], square + noise]):
        assert_close(cw.linalg.inv(cw.asarray(a)), np.linalg.inv(a))
        determinant = cw.to_numpy(cw.linalg.det(cw.asarray(a)))
        np.testing.assert_allclose(determinant, np.linalg.det(a), 8 * n * np.finfo(dtype).eps)
        for b in sides, sides[:, 0]:
            assert_close(cw.linalg.solve(cw.asarray(a), cw.asarray(b)), np.linalg.solve(a, b))
    lower = np.tril(square) + np.triu(square * np.nan, 1)
    assert_close(cw.linalg.cholesky(cw.asarray(lower)), np.linalg.cholesky(square))
    assert_close(cw.linalg.cholesky(cw.asarray([lower] * 2))[1], np.linalg.cholesky(square))
