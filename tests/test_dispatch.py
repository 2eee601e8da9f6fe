"""Promotion, errors and the cache of signatures, which are the same on every device."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import crosswire as cw
from crosswire.plugin import dtypes
from crosswire.runtime import dispatch

NUMPYS = [dtype for dtype in dtypes.ALL if dtype != cw.bfloat16]


def test_arrays_and_numbers_promote_as_in_numpy():
    for dtype in NUMPYS:
        x, host = cw.ones(1, dtype=dtype, device="reference"), np.ones(1, dtype)
        for other in NUMPYS:
            assert (x + cw.astype(x == 1, other)).dtype == (host + host.real.astype(other)).dtype
        for number in (True, 1, 1.0, 1j):
            assert (x + number).dtype == (number + x).dtype == (host + number).dtype


@pytest.mark.parametrize(
    ("other", "result"),
    [("int8", "bfloat16"), ("int16", "float32"), ("float16", "float32"), ("float64", "float64")],
)
def test_bfloat16_promotes_to_a_dtype_that_holds_both(other, result):
    with cw.use("reference"):
        assert (cw.ones(1, dtype=cw.bfloat16) + cw.ones(1, dtype=other)).dtype.name == result


def test_a_number_is_rounded_to_the_arrays_dtype_before_a_comparison(device):
    assert bool(cw.asarray(0.1, dtype=cw.float32) == 0.1)


def test_a_number_that_the_dtype_cannot_hold_is_refused(device):
    with pytest.raises(OverflowError):
        cw.ones(2, dtype=cw.int8) + 300


@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_integers_compare_exactly_whatever_their_ranges(device, name):
    compare = getattr(operator, name)
    signed, unsigned = [-1, 2**62 + 1, 2**62, 7], [2**64 - 1, 2**62, 2**62 + 1, 7]
    a, b = cw.asarray(signed), cw.asarray(unsigned, dtype=cw.uint64)
    assert compare(a, b).tolist() == list(map(compare, signed, unsigned))
    assert cw.jit(compare)(b, a).tolist() == list(map(compare, unsigned, signed))
    for number in (-1, 256):
        assert compare(cw.asarray([255], dtype=cw.uint8), number).item() == compare(255, number)


def test_arrays_of_two_devices_raise_with_both_names(device):
    if device.backend == "reference":
        pytest.skip("there is no second device")
    with pytest.raises(cw.DeviceMismatchError, match=f"{device} and of reference:0.*to_device"):
        cw.ones(2) + cw.ones(2, device="reference")


def test_shapes_that_do_not_broadcast_are_named(device):
    with pytest.raises(ValueError, match=r"\(2,\) and \(3,\)"):
        cw.ones(2) + cw.ones(3)


@pytest.mark.parametrize("dtype", ["bool", "int16", "bfloat16", "float32", "complex64"])
def test_a_strided_view_travels_between_any_two_devices(dtype):
    host = (np.arange(60).reshape(6, 10) % 7).astype(dtype)
    for source, target in itertools.permutations([*cw.devices(), cw.device("reference")], 2):
        arrived = cw.asarray(host, device=source)[::-2, 1:].to_device(target)
        assert arrived.device is target
        assert_array_equal(cw.to_numpy(arrived), host[::-2, 1:], strict=True)


def test_asarray_has_read_its_source_when_it_returns(device):
    host = np.ones(2**21, np.float32)
    x = cw.asarray(host, copy=True)
    host[:] = 0
    assert cw.to_numpy(x).min() == 1


def test_writing_to_what_to_numpy_gave_leaves_the_array_alone(device):
    x = cw.ones(3)
    cw.to_numpy(x)[:] = 0
    assert x.tolist() == [1, 1, 1]


def test_the_cache_of_signatures_is_bounded(monkeypatch):
    monkeypatch.setattr(dispatch, "SIGNATURES_KEPT", 16)
    with dispatch.Dispatcher().installed() as dispatcher:
        for n in range(1, 100):
            assert int(cw.sum(cw.asarray([1] * n, device="reference"))) == n
    assert 0 < len(dispatcher.runners) <= 16


def test_explain_names_the_plugin_and_writes_nothing(device):
    x = cw.zeros((4, 3), dtype=cw.float32)
    text = str(cw.explain(x.__iadd__, 1.0))
    assert f"on {device}" in text
    assert f"from {device.backend}" in text
    assert not cw.to_numpy(x).any()
