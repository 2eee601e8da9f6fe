"""The short ways into cuFFT and CuPy's complex functions."""

import numpy as np
import pytest

import crosswire as cw

POWERS = "exp expm1 log log1p log2 log10 sqrt"
ANGLES = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"


def values(shape, dtype):
    re, im = np.random.default_rng(0).standard_normal((2, *shape))
    return (re + 1j * im if np.dtype(dtype).kind == "c" else re).astype(dtype)


def assert_close(result, expected):
    result = cw.to_numpy(result)
    assert result.dtype == expected.dtype
    bound = 50 * np.finfo(expected.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(result, expected, rtol=0, atol=bound)


@pytest.mark.parametrize("real", ["float32", "float64"])
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("s", [(9,), (6, 8), (3, 4, 5)])
def test_transforms_of_the_last_axes_match_numpy_and_spare_their_input(card, s, norm, real):
    options = {"s": s, "axes": tuple(range(1, len(s) + 1)), "norm": norm}
    signal, waves = values((2, *s), real), values((2, *s), np.result_type(real, 1j))
    spectrum = np.fft.rfftn(signal, **options)
    for name, host in {"fftn": waves, "ifftn": waves, "rfftn": signal, "irfftn": spectrum}.items():
        x = cw.asarray(host)
        assert_close(getattr(cw.fft, name)(x, **options), getattr(np.fft, name)(host, **options))
        np.testing.assert_array_equal(cw.to_numpy(x), host)


def test_a_real_signal_may_start_at_an_odd_element(card):
    host = values((17,), "float32")
    assert_close(cw.fft.rfft(cw.asarray(host)[1:]), np.fft.rfft(host[1:]))


def test_a_transform_keeps_its_order_inside_another_stream(card):
    import cupy

    host = values((512, 4096), "complex64")
    x = cw.asarray(host)
    with cupy.cuda.Stream(non_blocking=True):
        results = [cw.fft.fft(x + x) + 0 for _ in range(3)]
    for result in [*results, cw.fft.fft(x + x)]:
        assert_close(result, np.fft.fft(host + host))


@pytest.mark.parametrize("name", f"{POWERS} {ANGLES}".split())
def test_complex_functions_of_dense_arrays_match_numpy(card, name):
    host = values((300,), "complex128" if name in ("log2", "exp") else "complex64")
    assert_close(getattr(cw, name)(cw.asarray(host)), getattr(np, name)(host))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_expm1_of_either_complex_zero_has_a_positive_real_part(card, dtype):
    result = cw.to_numpy(cw.expm1(cw.asarray([complex(0.0, 0), complex(-0.0, 0)], dtype=dtype)))
    assert result.tobytes() == bytes(result.nbytes)
