"""Where the vendors' solvers, transforms and complex functions could differ between devices."""

import numpy as np
import pytest

import crosswire as cw

POWERS = "exp expm1 log log1p log2 log10 sqrt"
ANGLES = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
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
        with cw.linalg.errors("nan"):
            together, in_turn = function(x), cw.stack([function(matrix) for matrix in x])
        for results in together, in_turn:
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


@pytest.mark.parametrize("real", ["float32", "float64"])
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("s", [(9,), (6, 8), (3, 4, 5)])
def test_transforms_of_the_last_axes_match_numpy_and_spare_their_input(device, s, norm, real):
    options = {"s": s, "axes": tuple(range(1, len(s) + 1)), "norm": norm}
    signal, waves = values((2, *s), real), values((2, *s), np.result_type(real, 1j))
    spectrum = np.fft.rfftn(signal, **options)
    for name, host in {"fftn": waves, "ifftn": waves, "rfftn": signal, "irfftn": spectrum}.items():
        x = cw.asarray(host)
        assert_close(getattr(cw.fft, name)(x, **options), getattr(np.fft, name)(host, **options))
        np.testing.assert_array_equal(cw.to_numpy(x), host)


def test_a_real_signal_may_start_at_an_odd_element(device):
    host = values((17,), "float32")
    assert_close(cw.fft.rfft(cw.asarray(host)[1:]), np.fft.rfft(host[1:]))


def test_a_transform_keeps_its_order_inside_another_stream(device):
    if device.backend != "cuda":
        pytest.skip("this is about CUDA's streams")
    import cupy

    host = values((512, 4096), "complex64")
    x = cw.asarray(host)
    with cupy.cuda.Stream(non_blocking=True):
        results = [cw.fft.fft(x + x) + 0 for _ in range(3)]
    for result in [*results, cw.fft.fft(x + x)]:
        assert_close(result, np.fft.fft(host + host))


@pytest.mark.parametrize("name", f"{POWERS} {ANGLES}".split())
def test_complex_functions_of_dense_arrays_match_numpy(device, name):
    host = values((300,), "complex128" if name in ("log2", "exp") else "complex64")
    assert_close(getattr(cw, name)(cw.asarray(host)), getattr(np, name)(host))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_expm1_of_either_complex_zero_has_a_positive_real_part(device, dtype):
    result = cw.to_numpy(cw.expm1(cw.asarray([complex(0.0, 0), complex(-0.0, 0)], dtype=dtype)))
    assert result.tobytes() == bytes(result.nbytes)
