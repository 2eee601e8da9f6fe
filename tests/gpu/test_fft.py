import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu import compiling, fft
from crosswire.plugin import Spec
from crosswire.plugin.call import OPS

slow = pytest.mark.slow


def noise(shape, dtype):
    real, imag = np.random.default_rng(0).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_transform(function, x, name, **options):
    """The kernel of this name gives NumPy's result in long double, to a few roundings."""
    ours, given = getattr(cw.fft, function), cw.asarray(x)
    assert f"kernel {name}," in str(cw.explain(ours, given, **options))
    result = cw.to_numpy(ours(given, **options))
    right = getattr(np.fft, function)(x.astype(np.promote_types(x.dtype, np.longdouble)), **options)
    errors = abs(result - right) / np.sqrt(np.mean(abs(right) ** 2)) / np.finfo(x.dtype).eps
    assert np.sqrt(np.mean(errors**2)) < 4
    assert errors.max() < 16


@pytest.mark.parametrize(
    ("function", "shape", "options", "name"),
    [
        ("ifft", (2, 4800 * 2), {}, "fft in 2 passes"),
        ("rfft", (2, 9000), {"n": 2 * 9216}, "fft in 2 passes"),
        ("irfft", (2, 9217), {}, "fft in 2 passes"),
        pytest.param("rfft", (3, 3**8), {}, "fft in 2 passes", marks=slow),
        pytest.param("irfft", (3, 2000), {"n": 3**8}, "fft in 2 passes", marks=slow),
        pytest.param("fft", (2048, 3), {"axis": 0}, "fft in 2 passes", marks=slow),
        pytest.param("fftn", (2048, 3), {}, "fft in 3 passes", marks=slow),
        pytest.param("fft", (2**21,), {}, "fft in 3 passes", marks=slow),
        pytest.param("rfft", (2**21,), {}, "fft in 3 passes", marks=slow),
        pytest.param("irfft", (2**20 + 1,), {}, "fft in 3 passes", marks=slow),
        pytest.param("fft", (5, 11 * 13 * 7), {}, "fft in 1 pass", marks=slow),
        pytest.param("fft", (2, 100_003), {}, "fft by convolution in 7 passes", marks=slow),
        pytest.param("rfft", (2, 5003), {}, "fft by convolution in 7 passes", marks=slow),
        pytest.param("irfft", (2, 99), {"n": 5006}, "fft by convolution in 7 passes", marks=slow),
    ],
)
def test_long_transforms(gpu_model, function, shape, options, name):
    x = noise(shape, "float32" if function == "rfft" else "complex64")
    assert_transform(function, x, name, **options)


@slow
@pytest.mark.parametrize(
    ("n", "name"), [(2**13, "fft in 2 passes"), (4099, "fft by convolution in 7 passes")]
)
def test_long_transforms_in_float64(gpu_model, n, name):
    if cw.float64 not in gpu_model.info.dtypes:
        pytest.skip("the device has no float64")
    assert_transform("fft", noise((n,), "complex128"), name)


@slow
@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("function", ["fft", "rfft", "irfft"])
def test_the_shortest_transforms(gpu_model, function, n):
    x = noise((300, 3), "float32" if function == "rfft" else "complex64")
    assert_transform(function, x, "fft in 1 pass", n=n)


def test_a_nan_stays_in_its_own_signal_and_an_impossible_part_is_ignored(gpu_model):
    x = noise((4, 33), "complex64")
    right = np.fft.irfft(x)
    x[1, 5], x.imag[2, 0], x.imag[3, -1] = np.nan, np.nan, np.inf
    result = cw.to_numpy(cw.fft.irfft(cw.asarray(x)))
    assert np.isnan(result[1]).all()
    np.testing.assert_allclose(result[[0, 2, 3]], right[[0, 2, 3]], atol=1e-6)


def test_batches_directions_norms_and_prime_lengths_share_their_kernels(gpu_model, monkeypatch):
    def plan(name, shape, norm):
        op, x = OPS[name], Spec(gpu_model, np.dtype("complex64"), shape)
        return fft.kernel(op.rule(op, gpu_model, x, s=None, axes=(1,), norm=norm))

    plan("fftn", (2, 53), "backward")
    monkeypatch.setattr(compiling, "source_of", None)
    for batch, n in (1, 59), (7, 61), (1000, 58):
        assert plan("ifftn", (batch, n), "ortho").name == "fft by convolution in 4 passes"


@slow
def test_transforms_with_64_bit_indices(gpu_model, monkeypatch):
    monkeypatch.setattr(fft, "NARROW_ELEMENTS", 0)
    assert_transform("rfft", noise((3, 2**14), "float32"), "fft in 2 passes")
    assert_transform("fft", noise((3, 37), "complex64"), "fft by convolution in 4 passes")
