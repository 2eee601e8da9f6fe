"""Long lines, which most backends sort by their digits, and searches among mixed integers."""

from bisect import bisect_left

import numpy as np
import pytest

import crosswire as cw

SLOW = ["float64", "float16", "int32", "int8", "uint16", "bool"]
DTYPES = ["float32", "int64", "uint64", *[pytest.param(t, marks=pytest.mark.slow) for t in SLOW]]


def lines(dtype, length):
    """Any bits, few values, one value, and integers whose range spans two bytes and zero."""
    rng, dtype = np.random.default_rng(length), np.dtype(dtype)
    bits = rng.integers(2 if dtype.kind == "b" else 256, size=length * dtype.itemsize)
    anything = bits.astype(np.uint8).view(dtype)
    small = rng.integers(-300, 300, length).astype(dtype)
    if dtype.kind == "f":
        anything[:6] = 0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf
    return np.stack([anything, rng.choice(anything[:9], length), np.ones(length, dtype), small])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [5003, 70_001])
def test_a_long_line_is_sorted_stably_whatever_its_range(device, dtype, length):
    if np.dtype(dtype) not in device.info.dtypes:
        pytest.skip(f"needs {dtype}")
    for host in np.split(lines(dtype, length), 2):
        x, order = cw.asarray(host), np.argsort(host, stable=True)
        np.testing.assert_array_equal(cw.to_numpy(cw.argsort(x)), order)
        falling = np.sort(host[:, ::-1], stable=True)[:, ::-1].T
        ours = cw.to_numpy(cw.sort(x.T, axis=0, descending=True))
        np.testing.assert_array_equal(ours, falling)
        numbers = falling == falling
        assert ours[numbers].tobytes() == falling[numbers].tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
@pytest.mark.parametrize("length", [9001, 1_100_001])
def test_a_single_long_line_is_sorted_stably(device, dtype, length):
    host = lines(dtype, length)[1]
    x, order = cw.asarray(host), np.argsort(host, stable=True)
    np.testing.assert_array_equal(cw.to_numpy(cw.argsort(x)), order)
    ours, numbers = cw.to_numpy(cw.sort(x)), np.count_nonzero(host == host)
    assert ours[:numbers].tobytes() == host[order[:numbers]].tobytes()
    assert np.isnan(ours[numbers:]).all()


def test_signed_and_unsigned_integers_are_searched_exactly(device):
    signed = [-1, 0, 2**62, 2**62 + 2, 2**63 - 1]
    unsigned = [0, 2**62 + 1, 2**62 + 2, 2**63, 2**64 - 1]
    pairs = (signed, cw.asarray(signed)), (unsigned, cw.asarray(unsigned, dtype=cw.uint64))
    for (table, t), (values, v) in pairs, pairs[::-1]:
        assert cw.isin(v, t).tolist() == [value in table for value in values]
        assert cw.searchsorted(t, v).tolist() == [bisect_left(table, value) for value in values]
