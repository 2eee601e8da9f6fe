"""NumPy's protocols and methods, pickles and text."""

import ast
import copy
import pickle
import re
from importlib.resources import files

import numpy as np
import pytest

import crosswire as cw

HOST = np.random.default_rng(0).normal(size=(3, 4))

NUMPY_CALLS = """
np.arctan2(x, 2.0), np.power(np.abs(x), HOST), HOST - x, x - HOST, HOST.T @ x, x @ HOST.T
np.float64(2) * x, np.multiply(x > 0, 2, dtype="int64"), np.add(x, [1.0, 2.0, 3.0, 4.0])
np.add.reduce(x), np.maximum.reduce(x, axis=None), np.add.accumulate(x, axis=1)
np.sum(x, 1, keepdims=True), np.mean(x), np.std(x, ddof=1), np.amax(x, 0), np.cumsum(x)
x.sum(0), x.var(axis=1, ddof=1), x.argmax(), x.min(1, keepdims=True), x.clip(-1, 1), x.dot(x.T)
x.reshape(2, 6), x.reshape((-1,)), x.transpose(), x.transpose(1, 0), x.swapaxes(0, 1), x.flatten()
x[None].squeeze(), x.astype("int64"), x.copy(), x.real, x.imag, (1j * x).conj().imag
np.concatenate([x, HOST], 1), np.vstack([x, x[0]]), np.hstack([x, x]), np.stack([x, x], 1)
np.transpose(x), np.reshape(x, (4, 3)), np.flip(x, 0), np.roll(x, 1, 0), np.tile(x, 2)
np.take(x, [0, 11]), np.sort(x, None), np.diff(x, 2), np.triu(x, 1), np.trace(x, 1), np.diagonal(x)
np.zeros_like(x, shape=(2,)), np.full_like(x, 3, dtype="int64"), np.where(x > 0, x, 0.0)
np.dot(x, x[0]), np.outer(x, x), np.einsum("ij,kj", x, x), np.tensordot(x, x, 2)
np.linalg.norm(x), np.linalg.norm(x, 1), np.linalg.norm(x, axis=0), np.linalg.inv(x[:, :3])
np.asarray([1, 2], like=x), np.array(HOST, like=x), np.ones(2, like=x), np.full(2, 1.5, like=x)
np.zeros((1, 2), "int64", like=x), np.arange(1, 4, like=x), np.eye(2, k=1, like=x)
[f(np.where(x > 0.5, np.nan, x), axis=1) for f in (np.nansum, np.nanmean, np.nanmin, np.nanmax)]
np.unique(np.where(x > 0, np.nan, np.round(x))), np.where(x > 0)[1], x * np.array_equal(x, HOST)
np.isin(np.round(x), [0, 1]), np.searchsorted(np.sort(x[0]), [0.0, 1.0]), np.repeat(x, [2], 0)
np.isclose(x, x + 1e-6), np.fft.fftshift(x, 0), np.arange(1, 7, 2, "float32", like=x)
x.round(2), np.round(x * 99, -1), np.around((x * 99).astype("int16"), -1), (x + x / 3j).round(1)
[*np.unravel_index(x.argsort()[0], (2, 2)), np.ravel_multi_index((x.argmax(0), 1), (3, 5))]
[*divmod(x, 0.3), *np.divmod(7, x), round(x[0, 1], 1), np.clip(x, a_min=[0, 0, 1, 1], a_max=None)]
[x.take([1, 7]), x.repeat([1, 0, 2], 0), x.trace(), x.diagonal(1), *x.nonzero()]
np.where([1, 0, 0, 1], x, [1, 2, 3, 4]), np.hstack([x[0], 1, [2, 3]]), np.isclose(x, [1, 2, 3, 4])
np.linalg.solve(x[:, :3], [1, 2, 3]), np.searchsorted([0, 1], x), np.diff(x[0], prepend=[0, 1])
np.flatnonzero(x > 0), x[0].argsort().searchsorted([9, -1]), x.conjugate()
x + [1, 2, 3, 4], (1, 2, 3, 4) * x, [1, 2, 3] @ x, x == [1, 2, 3, 4], x.sum(where=x > 0)
x.mean(0, where=x > -9), x.max(initial=9, where=x > 0), np.linalg.qr(x, mode="r") ** 2
np.diff(x, 0, prepend=1), np.take(x, [13, -1], mode="wrap"), x.ravel("F"), np.linalg.pinv(x)
np.floor_divide(x, np.inf), np.floor_divide(x * np.inf, 2), np.linalg.eigvalsh(x[:, :3], "U")
""".strip().splitlines()


@pytest.fixture
def x(device):
    return cw.asarray(HOST, copy=True)


@pytest.mark.parametrize("line", NUMPY_CALLS)
def test_numpy_code_stays_on_the_device_and_gives_numpys_result(line, x):
    with cw.use("reference"), cw.fallback("error"):
        results = eval(line, {"np": np, "HOST": HOST, "x": x})
    with np.errstate(invalid="ignore"):
        expected = eval(line, {"np": np, "HOST": HOST, "x": HOST})
    for ours, theirs in zip(results, expected, strict=True):
        assert ours.device is x.device
        np.testing.assert_allclose(cw.to_numpy(ours), theirs, strict=True)


def test_a_ufunc_writes_into_out_where_it_is_told(x):
    assert np.negative(x, out=x, where=x < 0) is x
    np.testing.assert_array_equal(cw.to_numpy(x), abs(HOST))


def test_sort_and_fill_work_in_place(x):
    host = HOST.copy()
    for array in (host, x):
        array[1:].sort(axis=0)
        array[:, 1].fill(round(array[0, 0] * 99))
    np.testing.assert_array_equal(cw.to_numpy(x), host)


def test_a_position_outside_the_shape_cannot_be_unravelled(x):
    with pytest.raises(ValueError, match="out of range for a length of 3"):
        np.unravel_index(x.argsort(), (3,))


def test_numpy_sees_that_views_may_share_memory(x):
    assert np.may_share_memory(x, x.T[1:])
    assert not np.may_share_memory(x[0], x[1])
    assert not np.shares_memory(x, x.copy())
    on_the_host = x.to_device("reference")
    assert np.shares_memory(on_the_host[:, :2], on_the_host[:, 1:])
    assert not np.shares_memory(on_the_host[:, :2], on_the_host[:, 2:])


def test_a_function_that_crosswire_lacks_is_a_fallback(x):
    with cw.fallback("error"), pytest.raises(cw.UnsupportedError, match=r"scimath\.sqrt"):
        np.emath.sqrt(x)
    with cw.fallback("allow"):
        roots, greatest = np.emath.sqrt(x), np.max(x * 1j, axis=0)
    assert roots.device is greatest.device is x.device
    np.testing.assert_allclose(cw.to_numpy(roots), np.emath.sqrt(HOST))
    np.testing.assert_allclose(cw.to_numpy(greatest), np.max(HOST * 1j, axis=0))


def test_operators_leave_strangers_their_turn(x):
    assert x not in (None, "auto")


def test_a_trace_cannot_read_a_captured_arrays_memory(x):
    for read in (np.asarray, np.from_dlpack):
        with pytest.raises(cw.TraceError):
            cw.jit(lambda y, read=read: y + float(read(x)[0, 0]), static=True)(x)


def test_pickles_and_copies_keep_device_and_values_but_not_memory(x):
    view = x.astype(cw.bfloat16).T[::-1]
    with cw.use("reference"):
        twins = pickle.loads(pickle.dumps(view)), copy.copy(view), copy.deepcopy(view)
    expected = cw.to_numpy(view)
    view[...] = 0
    for twin in twins:
        assert twin.device is x.device is copy.deepcopy(x.device)
        np.testing.assert_array_equal(cw.to_numpy(twin), expected, strict=True)


def test_a_pickle_of_a_missing_device_says_so():
    data = pickle.dumps(cw.ones(2, device="reference")).replace(b"reference:0", b"elsewhere:0")
    with pytest.raises(cw.DeviceNotFoundError, match="pickle holds an array of elsewhere:0"):
        pickle.loads(data)


def test_repr_names_the_dtype_and_the_device(device):
    assert repr(cw.arange(3)) == f"Array([0, 1, 2], dtype=int64, device={device})"
    assert "shape=(0, 2)" in repr(cw.ones((0, 2)))
    assert f"{cw.asarray(2.5):.2f} {cw.asarray(True)}" == "2.50 True"


def test_a_huge_array_prints_as_in_numpy_without_being_fetched(device):
    shape = (10**6, 5, 10**6)
    row = np.arange(10**6)
    huge = cw.broadcast_to(cw.asarray(row), shape)
    assert str(huge) == str(np.broadcast_to(row, shape))
    assert f"shape={shape}" in repr(huge)
    assert repr(cw.broadcast_to(cw.ones(()), (2,) * 30)).startswith("Array(..., shape=")


def test_editors_are_told_of_exactly_the_methods_that_arrays_have():
    stub = files("crosswire.runtime").joinpath("declared.pyi").read_text()
    declared = {n.name for n in ast.walk(ast.parse(stub)) if isinstance(n, ast.FunctionDef)}
    own = re.findall(r"def (\w+)", files("crosswire.runtime").joinpath("array.py").read_text())
    assert declared <= vars(cw.Array).keys()
    assert {name for name in vars(cw.Array) if not name.startswith("_")} <= {*declared, *own}
