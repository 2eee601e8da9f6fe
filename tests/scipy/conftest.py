"""Calls a function of `crosswire.scipy` and SciPy's own alike, and compares what they give."""

import warnings
import zlib
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import scipy.sparse

import crosswire as cw
from crosswire.numpy import fusing

_NAMES = dict.fromkeys([*map(str, cw.devices()), "opencl:0"])


@pytest.fixture(
    params=[pytest.param(n, marks=() if n == "cpu:0" else pytest.mark.slow) for n in _NAMES]
)
def device(request):
    """The CPU, and as slow tests every other device. Nothing may leave it."""
    try:
        chosen = cw.device(request.param)
    except cw.DeviceNotFoundError as error:
        pytest.skip(str(error))
    if not chosen.holds(cw.float64):
        pytest.skip("SciPy's dtypes need float64")
    with cw.use(chosen), cw.fallback("error"):
        yield chosen


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Any device gets the algorithms for large arrays on a GPU."""
    monkeypatch.setattr(fusing, "BY_LINES", ())
    monkeypatch.setattr("crosswire.scipy.ndimage.windows.STENCILS_FROM", 1)


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def placed(value):
    if isinstance(value, list | tuple):
        return type(value)(map(placed, value))
    if scipy.sparse.issparse(value):
        return getattr(import_module("crosswire.scipy.sparse"), f"{value.format}_array")(value)
    return cw.asarray(value, copy=True) if isinstance(value, np.ndarray) else value


def assert_same(got, expected, rtol=None, scale=None):
    """The error allowed is ``rtol`` of the value plus ``scale``, by default the largest value."""
    if isinstance(expected, list | tuple):
        assert isinstance(got, list | tuple)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, rtol, scale)
    elif scipy.sparse.issparse(expected):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert_same(cw.asarray(got.to_scipy().toarray()), expected.toarray(), rtol, scale)
    elif isinstance(got, cw.Array):
        assert got.device is cw.device()
        got, expected = cw.to_numpy(got), np.asarray(expected)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind not in "fc":
            return np.testing.assert_array_equal(got, expected)
        rtol = rtol or (1e-12 if np.finfo(expected.dtype).bits == 64 else 2e-5)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0) if scale is None else scale
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=rtol * scale)
    else:
        assert not np.ndim(expected), "the result is not on the device"
        assert got == (pytest.approx(expected, rel=rtol) if rtol and expected else expected)


class Both:
    """One module of each library. An attribute is a function that compares their calls.

    It returns whether SciPy gave a result. If that raised, ours must raise the same.
    """

    placed, assert_same = staticmethod(placed), staticmethod(assert_same)

    def __init__(self, module):
        self.ours, self.theirs = (import_module(f"{p}scipy.{module}") for p in ("crosswire.", ""))

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.run(
            lambda module, *given, **named: getattr(module, name)(*given, **named), *args, **kwargs
        )

    def run(self, function, /, *args, within=None, scale=None, **kwargs):
        """``function`` takes the module, and then the arguments."""
        named = {key: placed(value) for key, value in kwargs.items()}
        ours = partial(function, self.ours, *placed(args), **named)

        try:
            with warnings.catch_warnings(action="ignore"):
                expected = function(self.theirs, *args, **kwargs)
        except Exception as error:
            with pytest.raises(next(t for t in type(error).__mro__ if "._" not in t.__module__)):
                ours()
            return False
        try:
            assert_same(ours(), expected, within, scale)
        except Exception as error:
            error.add_note(f"for {args} and {kwargs}")
            raise
        return True


@pytest.fixture
def both(request, device):
    """For the module that the test's file names as ``MODULE``."""
    return Both(request.module.MODULE)
