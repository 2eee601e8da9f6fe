"""`crosswire.scipy.signal` gives SciPy's signals and spectra."""

import numpy as np
import pytest
import scipy.signal

import crosswire as cw
from crosswire.scipy import signal

MODULE = "signal"
SLOW = pytest.mark.slow
DTYPES = ["float64", *[pytest.param(d, marks=SLOW) for d in ("float32", "complex128", "int32")]]
MODES = "full", "same", "valid"


def noise(rng, shape, dtype="float64"):
    imaginary = 1j * rng.normal(size=shape) if "complex" in dtype else 0
    return ((rng.normal(size=shape) + imaginary) * 10).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shapes",
    [((40,), (6,)), ((8, 9), (3, 4)), pytest.param(((4, 5, 6), (2, 1, 3)), marks=SLOW)],
    ids=str,
)
def test_convolution_and_correlation(both, rng, shapes, dtype):
    large, small = (noise(rng, shape, dtype) for shape in shapes)
    for a, b in (large, small), (small, large):
        for mode in MODES:
            for method in "direct", "fft", "auto":
                assert both.convolve(a, b, mode, method)
                assert both.correlate(a, b, mode, method)
            assert both.fftconvolve(a, b, mode)
            for boundary in ("fill", "wrap", "symm") * (a.ndim == 2):
                assert both.convolve2d(a, b, mode, boundary, 2)
                # For this case SciPy's correlate2d gives the conjugate of its correlate.
                is_swapped = mode == "valid" and a is small
                assert both.correlate2d(
                    *[x.real if is_swapped else x for x in (a, b)], mode, boundary
                )


@pytest.mark.parametrize("dtype", DTYPES)
def test_long_signals_are_convolved_in_blocks(both, rng, dtype):
    cases = [((3000,), (20,), None), ((3, 2000), (1, 30), 1), ((1500, 6), (9, 3), (0, 1))]
    for first, second, axes in cases:
        a, b = noise(rng, first, dtype), noise(rng, second, dtype)
        for mode in MODES:
            assert both.oaconvolve(a, b, mode, axes)
            assert both.oaconvolve(b, a, mode, axes)
    a, b = noise(rng, 9000, dtype), noise(rng, 900, dtype)
    assert signal.choose_conv_method(a, b) == "fft"
    assert both.correlate(a, b)


def test_convolution_at_its_limits(both, rng):
    x = noise(rng, 9)
    large = rng.integers(2**26, size=2000)
    assert both.run(
        lambda m, a: m.convolve(a, a, method="auto" if m is signal else "direct"), large
    )
    assert both.convolve(x > 0, x[:3] > 0)
    assert both.convolve(np.r_[x, np.nan, x], x[:2], method="direct")
    assert both.convolve(2, 3)
    assert both.fftconvolve(x[:0], x)
    assert both.fftconvolve(x[:1], x)
    for lengths in (5, 3), (4, 7), (6, 6):
        for mode in "full", "valid":
            assert both.correlation_lags(*lengths, mode)
    for n, m in (5, 3), (5, 4), (6, 3), (6, 4):  # The peak is at the lag by which they differ.
        a, b = np.eye(n)[2], np.eye(m)[1]
        assert signal.correlation_lags(n, m, "same")[signal.correlate(a, b, "same").argmax()] == 1
    assert not both.convolve(x, x, "most")
    assert not both.convolve(x, x[None])
    assert not both.convolve(np.ones((2, 3)), np.ones((3, 2)), "valid")
    assert not both.convolve2d(x, x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_recursive_filters(both, rng, dtype):
    kind = "float32" if dtype == "float32" else "float64"
    (b, a), x = np.array(scipy.signal.butter(3, 0.3), kind), noise(rng, (40, 3), dtype)
    sos = scipy.signal.butter(5, 0.3, output="sos").astype(kind)
    for taps in (b, a), (b[:2], 2 * a), (b, a[:1] * 2):
        assert both.lfilter(*taps, x, 0)
        assert both.lfilter(*taps, x, zi=noise(rng, (1, 3), kind))
    assert both.lfilter(b, a, x[:0], 0)
    assert both.sosfilt(sos, x, 0)
    assert both.sosfilt(sos, x, 0, noise(rng, (3, 2, 3), kind))
    assert both.lfilter_zi(b, a)
    assert both.sosfilt_zi(sos)
    for options in {}, {"padtype": "even", "padlen": 5}, {"padtype": "constant"}, {"padtype": None}:
        assert both.filtfilt(b, a, x, 0, **options)
        assert both.sosfiltfilt(sos, x, 0, **options)
    assert not both.filtfilt(b, a, x)
    assert not both.lfilter(b, [0, 1], x)
    assert not both.sosfilt(2 * sos, x)
    assert not both.sosfilt(sos, x, zi=np.zeros((3, 2)))


def test_a_long_signal_is_filtered_in_chunks_without_a_trace(both, rng):
    x, (b, a) = noise(rng, (3, 50_001)), scipy.signal.butter(3, 0.1)
    x[1, 20_000], x[2, 9000] = np.nan, np.inf
    assert both.lfilter(b, a, x, zi=noise(rng, (3, 3)))
    assert both.sosfilt(scipy.signal.ellip(6, 1, 60, 0.2, output="sos"), noise(rng, 300_000))
    assert both.lfilter([1.0, 0, 0, 0], [1.0, -1.0], x[0])  # It never forgets.
    assert both.lfilter([1.0, 1, 0, 0], np.poly([0.9] * 3), x[0])


def test_windows(both):
    named = "boxcar hann hamming blackman bartlett tukey hann_symmetric".split()  # noqa: SIM905
    for window in *named, ("tukey", 0.2), ("gaussian", 2), ("kaiser", 5), 3.0:
        for length in 1, 8, 9:
            assert both.get_window(window, length)
            assert both.get_window(window, length, False)
    assert not both.get_window("gaussian", 8)
    with cw.fallback("warn"), pytest.warns(cw.FallbackWarning, match="flattop"):
        assert both.get_window("flattop", 8)


@pytest.mark.parametrize("dtype", DTYPES)
def test_resampling(both, rng, dtype):
    for n in 8, 9:
        x = noise(rng, (n, 2), dtype)
        for num in 1, 2, 4, 5, n, 12, 13:
            assert both.resample(x, num)
            assert both.resample(x.T, num, np.arange(n) / 2, -1, "hann")
            assert both.resample(x / 1, num, domain="freq")
        assert both.resample(x, 6, window=rng.random(n))
        assert both.resample(x, 6, window=lambda f: 1 - abs(f))
        assert both.hilbert(x, axis=0) == ("complex" not in dtype)
        assert both.hilbert(x.real, 5)
        for kind in "linear", "constant":
            assert both.detrend(x, 0, kind)
    assert not both.resample(x, 4, domain="space")


@pytest.mark.parametrize("dtype", DTYPES)
def test_spectra(both, rng, dtype):
    x, y = noise(rng, (2, 200, 3), dtype), noise(rng, (2, 180, 3), dtype)
    sided = {"axis": 1, "return_onesided": "complex" not in dtype}
    cases = [
        {"nperseg": 32},
        {"nperseg": 21, "noverlap": 5, "nfft": 25, "fs": 8.0, "detrend": "linear"},
        {"window": rng.random(16), "nperseg": 16, "detrend": False, "scaling": "spectrum"},
        {"window": ("kaiser", 4), "nperseg": 20, "detrend": lambda frames: frames - 1},
    ]
    for options in cases:
        assert both.stft(x, **sided, **options)
        assert both.welch(x, **sided, **options)
        assert both.csd(x, y, **sided, **options)
    for boundary in "even", "odd", "constant", None:
        assert both.stft(x, nperseg=30, boundary=boundary, padded=False, scaling="psd", **sided)
    assert both.csd(x, y, nperseg=32, average="median", **sided)
    assert both.welch(x, nperseg=36, average="median", axis=1, return_onesided=False)
    for nfft in None, 100, 256:
        assert both.periodogram(x, 2.0, "hann", nfft, **sided)
    assert not both.welch(x, nperseg=8, noverlap=8, axis=1)
    assert not both.stft(x, nperseg=8, nfft=4, axis=1)


def test_a_short_time_transform_is_undone(both, rng):
    x = noise(rng, (2, 300))
    for options in {"nperseg": 32}, {"nperseg": 21, "noverlap": 15, "scaling": "psd", "fs": 3}:
        spectra = scipy.signal.stft(x, **options)[2]
        assert both.run(lambda m, *args, **named: m.istft(*args, **named)[1], spectra, **options)
        assert both.istft(spectra[0], **options)
    assert both.run(lambda m, z: m.istft(z, time_axis=0, freq_axis=1)[1], spectra.T)
    with pytest.warns(UserWarning, match="cut to the signal's length"):
        assert both.welch(x[0, :50])
    x[0, 7] = np.nan
    assert both.welch(x, nperseg=32)
