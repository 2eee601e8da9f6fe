"""Every function of the standard gives NumPy's result, and the same errors, on every device."""

import dataclasses
import inspect
import re

import numpy as np
import pytest

import crosswire as cw
from crosswire.bench.functions import RECIPES
from crosswire.ops.elementwise import ELEMENTWISE

_rng = np.random.default_rng(0)
HOST = {
    "v": _rng.normal(size=7),
    "m": _rng.normal(size=(4, 3)),
    "t": _rng.normal(size=(2, 3, 4)),
    "s": _rng.normal(size=(2, 3, 3)) + 4 * np.eye(3),
    "i": np.array([3, 1, 3, 0, 2, 1, 1]),
    "z": _rng.normal(size=(3, 4)) + 1j * _rng.normal(size=(3, 4)),
    "odd": np.array([2.0, np.nan, -0.0, 2.0, 0.0, -np.nan, -np.inf]),
}

# Each runs with NumPy and with Crosswire as `xp`. After `~` comes NumPy's own spelling.
CALLS = """
xp.arange(2, 11, 3), xp.arange(0, 1, 0.25), xp.arange(5, 0, -2), xp.arange(3, i[0])
xp.linspace(-1, 2, 5), xp.linspace(0, 1, 4, endpoint=False), xp.linspace(3, 9, 1)
xp.linspace(1j, 2, 3), xp.linspace(-3, 3, 5, dtype=xp.int64), xp.linspace(0, 1, 0)
xp.zeros((2, 3)), xp.ones(3, dtype=xp.int64), xp.full((2,), 1.5), xp.full(2, True)
xp.empty((2, 0)), xp.empty_like(m[:0]), xp.zeros_like(m.T), xp.ones_like(i), xp.full_like(v, 3)
xp.eye(3), xp.eye(2, 4, k=1), xp.eye(4, 2, k=-3), xp.eye(2, k=9), xp.eye(200, 100, k=-1)
xp.meshgrid(v, v[:2], v[:3]), xp.meshgrid(v, v[:2], indexing="ij"), xp.meshgrid(v)
xp.tril(t), xp.triu(t, k=1), xp.tril(m, k=-9), xp.triu(m, k=-9), xp.triu(xp.ones((150, 120)))
xp.asarray([v[0], v[1]]), xp.asarray([[v], [v]]), xp.asarray(m.T, copy=True), xp.from_dlpack(v)
xp.astype(v, xp.int64), xp.can_cast(xp.int8, xp.int16), xp.result_type(i, 1.0, xp.float32)
xp.finfo(xp.complex64).eps == 2**-23, xp.iinfo(xp.uint8).max, xp.isdtype(i.dtype, "integral")
xp.reshape(t.mT, (6, -1)), xp.permute_dims(t, (2, 0, 1)), xp.matrix_transpose(t), t.T
xp.moveaxis(t, (0, 1), (2, 0)), xp.expand_dims(m, axis=(0, -1)), xp.squeeze(m[None], axis=0)
xp.flip(t), xp.flip(t, axis=1), xp.flip(m[:0]), xp.unstack(t, axis=1), xp.broadcast_to(v, (2, 7))
xp.broadcast_arrays(m, m[0], v[0]), xp.broadcast_shapes((2, 1), (3,)), list(t.mT), list(v[::-2])
xp.real(z.T), xp.imag(z[1, 2]), xp.imag(z[:0]), xp.real(i), xp.imag(i)
xp.imag(v > 0), xp.imag(v[0])
xp.concat([m, m[:1], m[:0]]), xp.concat((m, v), axis=None), xp.concat([v, i])
xp.stack([m, -m], axis=-1), xp.stack([v[0], v[1]])
xp.roll(t, 5), xp.roll(t, (1, -6), axis=(0, 2)), xp.roll(t, 1, axis=(1, 1)), xp.roll(m[:0], 2)
xp.pad(m, 2), xp.pad(v > 0, (0, 3)), xp.pad(z, ((1, 0), (2, 9)), "wrap"), xp.pad(v[0], 1)
xp.erf(i) ~ np.vectorize(__import__("math").erf)(i)
xp.tile(m, (2, 1, 2)), xp.tile(t, (2,)), xp.tile(v, (0,))
xp.repeat(m, 2), xp.repeat(m, 3, axis=1), xp.repeat(v, i), xp.repeat(m, i[:1], axis=0)
xp.repeat(v[:2], [1, 2]), xp.count_nonzero(xp.round(t), axis=(2, 1), keepdims=True)
xp.diff(t, n=2), xp.diff(m, axis=0, prepend=m[:2], append=0.0), xp.diff(v > 0), xp.diff(v, n=9)
xp.take(v, i), xp.take(t, -i, axis=2), xp.take_along_axis(m, xp.argsort(m, axis=0), axis=0)
t[:, i[:2] - 1], t[i[3:5] // 2, :, i[:2]], t[t > 0], t.mT[t.mT > 0], m[m[:, 0] > 0], v[[0, -1]]
m[m[:0, :0] > 0] ~ m.ravel()[:0]
xp.diff(v, n=10**9) ~ v[:0]
xp.sum(t, axis=(0, 2)), xp.prod(m), xp.mean(t, axis=1), xp.var(m, correction=1), xp.std(m, axis=0)
xp.min(t), xp.max(t, axis=1), xp.argmin(m), xp.argmax(m, axis=0), xp.any(m > 1), xp.all(m > -1)
xp.cumulative_sum(m, axis=0, include_initial=True), xp.cumulative_prod(v), xp.cumulative_sum(v > 0)
xp.count_nonzero(i), xp.count_nonzero(t > 0, axis=(0, 1), keepdims=True), xp.nonzero(t > 0)
xp.nonzero(xp.reshape(xp.arange(6000) % 7, (10, 20, 30))), xp.where(m > 0, m, 0.0)
xp.sort(odd), xp.sort(t, axis=1), xp.argsort(odd, stable=True), xp.argsort(m, axis=0)
xp.argsort(i, descending=True) ~ np.argsort(-i, stable=True)
xp.top_k(t, 2, axis=1) ~ -np.sort(-t, axis=1)[:, :2], np.argsort(-t, axis=1)[:, :2]
xp.searchsorted(xp.sort(v), t), xp.searchsorted(i, 1, side="right", sorter=xp.argsort(i))
xp.unique_all(odd), xp.unique_counts(i), xp.unique_inverse(xp.round(m)), xp.unique_counts(v[:0])
xp.unique_values(xp.round(z)), xp.unique_values(i) ~ np.unique(np.round(z)), np.unique(i)
xp.isin(i, i[3:5]), xp.isin(odd, odd[:3], invert=True), xp.isin(1, i), xp.isin(i, i[:0])
xp.isin(xp.round(v), xp.round(t)), xp.isin(xp.asarray([9.0, xp.nan, -9.0]), t, invert=True)
xp.segment_sum(m, i[:4], 5) ~ np.stack([m[i[:4] == k].sum(axis=0) for k in range(5)])
xp.matmul(t, m), xp.tensordot(t, m.T), xp.tensordot(v, v, axes=0)
xp.tensordot(t, m, axes=([1], [1]))
xp.vecdot(t, m.T), xp.vecdot(m, m, axis=-2), xp.vecdot(z, z), xp.vecdot(m[:, :0], m[:, :0])
xp.einsum("bij,jk->bki", t, m), xp.einsum("...ii->...i", s), xp.einsum("bii", s), xp.einsum("ba", m)
xp.einsum("ij,jk,kl,l", m, m.T, m, v[:3]), xp.einsum("...j,...j", t, m.T), xp.einsum("i,j->", v, v)
xp.einsum("ij,ij->i", m, m[:1]), xp.einsum("ij,ij->", m[:, :1], m), xp.einsum(",i", v[0], v)
xp.linalg.cholesky(s @ s.mT), xp.linalg.cholesky(s @ s.mT, upper=True), xp.linalg.inv(s)
xp.linalg.solve(s, v[:3]), xp.linalg.solve(s[0], t), xp.linalg.det(s), xp.linalg.slogdet(-s)
xp.linalg.det(s[:, :0, :0]), xp.linalg.slogdet(s[:, :0, :0])
xp.linalg.qr(m[:, :0], mode="complete")
[abs(f) for f in (*xp.linalg.qr(m), *xp.linalg.svd(m, full_matrices=False))], xp.linalg.svdvals(t)
[abs(f) for f in xp.linalg.eigh(s @ s.mT)], xp.linalg.eigvalsh(s @ s.mT)
xp.linalg.pinv(m), xp.linalg.pinv(m, rtol=0.9), xp.linalg.matrix_rank(m @ m.T)
[xp.linalg.matrix_power(s, n) for n in (-2, 0, 1, 6)]
xp.linalg.cross(m, v[:3]), xp.linalg.cross(t, t[::-1], axis=-2), xp.linalg.outer(v, v[:2])
xp.linalg.cross(z[0, :3], z.T), xp.linalg.cross(i[:3], i[3:6]), xp.linalg.cross(m[:0], m[:1])
xp.linalg.diagonal(t, offset=1), xp.linalg.diagonal(m, offset=-7), xp.linalg.trace(t, offset=-1)
[xp.linalg.vector_norm(t, axis=(2, 0), ord=p) for p in (0, 1, 2, 3, -1, xp.inf, -xp.inf)]
[xp.linalg.matrix_norm(t, ord=p, keepdims=True) for p in ("fro", "nuc", 1, -1, 2, -2, xp.inf)]
xp.fft.fft(z, n=6), xp.fft.ifft(z, axis=0, norm="ortho"), xp.fft.fftn(z), xp.fft.ifftn(z, axes=[1])
xp.fft.fft(t), xp.fft.ifftn(t.mT), xp.fft.fft(m, axis=0), xp.fft.fft(v, n=4), xp.fft.ifft(z.T)
xp.fft.rfftn(t.mT, norm="ortho"), xp.fft.irfft(z.T, norm="forward")
xp.fft.irfftn(z.T), xp.fft.fft(i)
xp.fft.rfft(m, axis=0), xp.fft.irfft(z), xp.fft.irfft(z, n=5), xp.fft.hfft(z), xp.fft.ihfft(v)
xp.fft.rfftn(t, s=(2, 5), axes=(2, 1)), xp.fft.irfftn(z, s=(2, 4), axes=(0, 1), norm="forward")
xp.fft.fftfreq(5, d=0.1), xp.fft.rfftfreq(6), xp.fft.fftshift(t), xp.fft.ifftshift(t, axes=1)
""".strip().splitlines()

ERRORS = {
    "cw.concat([])": (ValueError, "no arrays"),
    "cw.concat([m, m.T])": (ValueError, r"\(4, 3\) and \(3, 4\) do not join"),
    "cw.stack([m, v])": (ValueError, "one shape"),
    "cw.reshape(HOST['m'], -1)": (TypeError, "Crosswire array, not ndarray"),
    "cw.tril(v)": (ValueError, "takes matrices"),
    "cw.repeat(v, -1)": (ValueError, "-1 times"),
    "cw.repeat(v, -i)": (ValueError, "negative"),
    "cw.take(m, i)": (ValueError, "needs an axis"),
    "cw.take(v, v)": (IndexError, "not float64"),
    "cw.take(v[:3], i)": (IndexError, "index 3 is out of range"),
    "cw.take_along_axis(v[:3], i)": (IndexError, "index 3 is out of range"),
    "cw.segment_sum(v, i, 3)": (IndexError, "index 3 is out of range"),
    "cw.segment_sum(m, i, 4)": (ValueError, "do not label"),
    "cw.cumulative_sum(m)": (ValueError, "needs an axis"),
    "cw.arange(0, cw.inf)": (ValueError, "cannot count"),
    "cw.sort(z)": (TypeError, "not complex128"),
    "cw.sort(m, axis=2)": (ValueError, "axis 2 is out of bounds"),
    "cw.top_k(v, 8)": (ValueError, "8 of the 7"),
    "cw.searchsorted(m, v)": (ValueError, "one axis"),
    "cw.nonzero(v[0])": (ValueError, "at least one axis"),
    "cw.vecdot(m, v)": (ValueError, "3 and 7"),
    "cw.tensordot(m, m, axes=1)": (ValueError, "do not match"),
    "cw.einsum('ij,jk', m, m)": (ValueError, "'j' has lengths 3 and 4"),
    "cw.einsum('ij->k', m)": (ValueError, "output 'k'"),
    "cw.einsum('i', m)": (ValueError, "does not label 2 axes"),
    "cw.linalg.inv(m)": (cw.LinAlgError, "square matrices"),
    "cw.linalg.solve(s, v)": (ValueError, "do not fit"),
    "cw.linalg.qr(m, mode='r')": (ValueError, "'reduced' or 'complete'"),
    "cw.linalg.matrix_norm(m, ord=3)": (ValueError, "not 3"),
    "cw.fft.rfft(z)": (TypeError, "not complex128"),
    "cw.fft.fft(v, n=0)": (ValueError, "1 or more"),
    "cw.fft.fft(v, norm='both')": (ValueError, "not 'both'"),
    "v.__array_namespace__(api_version='1999.12')": (ValueError, "versions are"),
}


@pytest.fixture
def arrays(device):
    if cw.float64 not in device.info.dtypes:
        pytest.skip("these values are float64")
    return {name: cw.asarray(host, copy=True) for name, host in HOST.items()}


def assert_same(ours, theirs, device):
    if isinstance(theirs, tuple | list):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other, device)
    elif isinstance(ours, cw.Array):
        assert ours.device is device
        np.testing.assert_allclose(cw.to_numpy(ours), theirs, 1e-9, 1e-12, strict=True)
    else:
        assert ours == theirs


@pytest.mark.parametrize("line", CALLS)
def test_a_function_gives_what_numpy_gives(line, arrays, device):
    ours, _, theirs = line.partition(" ~ ")
    with cw.fallback("error"):
        result = eval(ours, {"xp": cw, **arrays})
    assert_same(result, eval(theirs or ours, {"xp": np, "np": np, **HOST}), device)
    assert_same(list(arrays.values()), list(HOST.values()), device)


@pytest.mark.parametrize("code", ERRORS)
def test_bad_input_gets_an_error_that_names_the_cause(code, arrays):
    with pytest.raises(ERRORS[code][0], match=ERRORS[code][1]):
        cw.to_numpy(eval(code, {"cw": cw, "HOST": HOST, **arrays}))


def _public_functions():
    for module, prefix in ((cw, ""), (cw.linalg, "linalg."), (cw.fft, "fft.")):
        for name in module.__all__:
            home = getattr(getattr(module, name), "__module__", "")
            # The kernel language and `fuse` take functions, and have tests of their own.
            is_language = home in ("crosswire.functions.kernels", "crosswire.functions.fusing")
            if home.startswith(("crosswire.functions", "crosswire.fft")) and not is_language:
                yield prefix + name, getattr(module, name)


def test_every_function_is_tested_here_or_as_an_op_and_has_an_example():
    called = set(re.findall(r"xp\.(?:\w+\.)?(\w+)\(", "".join(CALLS)))
    below = {"eig", "eigvals", "__array_namespace_info__", "to_numpy", "synchronize"}
    for name, function in _public_functions():
        assert name.rpartition(".")[2] in {*called, *below, *ELEMENTWISE}
        assert ">>>" in inspect.getdoc(function), name


def test_every_function_that_does_work_has_a_benchmark():
    untimed = dict(_public_functions()).keys() - RECIPES.keys()
    assert untimed == {"__array_namespace_info__", "synchronize"}


def test_general_eigenvectors_satisfy_their_equation(arrays):
    with cw.fallback("allow"):
        values, vectors = map(cw.to_numpy, cw.linalg.eig(arrays["s"]))
        alone = cw.to_numpy(cw.linalg.eigvals(arrays["s"]))
    np.testing.assert_allclose(HOST["s"] @ vectors, vectors * values[:, None], atol=1e-12)
    np.testing.assert_allclose(np.sort(alone.real), np.sort(np.linalg.eigvals(HOST["s"]).real))


def test_eig_admits_that_dpnp_computes_it_on_the_host(device):
    if device.backend != "sycl":
        pytest.skip("this is about dpnp")
    with cw.fallback("error"), pytest.raises(cw.UnsupportedError, match="on the host"):
        cw.linalg.eigvals(cw.eye(2))


@pytest.mark.parametrize("n", [3, 10])
@pytest.mark.parametrize("name", ["inv", "cholesky", "svdvals"])
def test_a_matrix_without_an_answer_gives_nan_and_spares_its_batch(name, n, device):
    bad = np.full((n, n), np.nan if name == "svdvals" else 1.0)
    with cw.linalg.errors("nan"):
        first, second = getattr(cw.linalg, name)(cw.asarray([bad, 4 * np.eye(n)]))
    assert bool(cw.all(cw.isnan(first)))
    np.testing.assert_allclose(cw.to_numpy(second), getattr(np.linalg, name)(4 * np.eye(n)))


def test_floor_division_at_an_infinity_is_the_standards(device):
    quotients = cw.asarray([np.inf, -np.inf, -1.0, 1.0]) // cw.asarray([2.0, 2.0, np.inf, 0.1])
    assert repr(quotients.tolist()) == "[inf, -inf, -0.0, 9.0]"


def test_complex_functions_at_infinities_and_nans_are_the_standards(device):
    z = cw.asarray([complex(np.inf, 2), complex(-np.inf, -2)], dtype=cw.complex64)
    assert repr(cw.tanh(z).tolist()) == "[(1+0j), (-1-0j)]"
    turned = cw.acosh(cw.asarray(complex(0, np.nan), dtype=cw.complex64)).item()
    assert abs(turned.imag) == pytest.approx(np.pi / 2)


@pytest.mark.parametrize("seed", range(3))
def test_large_arrays_with_ties_sort_select_and_group_as_in_numpy(seed, device):
    rng = np.random.default_rng(seed)
    host = rng.integers(-40, 40, (3, rng.integers(1500, 3000))).astype(np.float32)
    host[rng.random(host.shape) < 0.002] = np.nan
    host *= rng.choice(np.float32([-1, 1]), host.shape)
    x, k = cw.asarray(host), int(rng.integers(1, 40))
    assert (
        cw.to_numpy(cw.sort(x))[:, :1400].tobytes()
        == np.sort(host, stable=True)[:, :1400].tobytes()
    )
    greatest_first = np.argsort(-np.nan_to_num(host, nan=np.inf), stable=True)
    np.testing.assert_array_equal(cw.to_numpy(cw.top_k(x, k).indices), greatest_first[:, :k])
    assert_same(cw.unique_all(x), np.unique_all(host), device)


@pytest.mark.parametrize("length", [65, 1000])
def test_sorts_and_masks_are_right_in_the_work_shapes_of_a_gpu(length, device, monkeypatch):
    if device.backend == "sycl":
        monkeypatch.setattr(device, "info", dataclasses.replace(device.info, kind="gpu"))
    host = np.random.default_rng(length).integers(-9, 9, (2, length, 3)).astype(np.float32)
    order = cw.argsort(cw.asarray(host), axis=1, descending=True)
    np.testing.assert_array_equal(cw.to_numpy(order), np.argsort(-host, axis=1, stable=True))
    assert_same(cw.nonzero(cw.asarray(host > 0)), np.nonzero(host > 0), device)


@pytest.mark.parametrize("n", [1, 5, pytest.param(8, marks=pytest.mark.slow)])
def test_small_systems_that_need_pivoting_are_solved_to_rounding(n, device):
    rng = np.random.default_rng(n)
    host = rng.normal(size=(300, n, n)).astype(np.float32)
    host[::2, 0, 0] *= n == 1
    sides = rng.normal(size=(300, n, 2)).astype(np.float32)
    a, wide = cw.asarray(host), host.astype(np.float64)
    x = cw.to_numpy(cw.linalg.solve(a, cw.asarray(sides)))
    assert (abs(wide @ x - sides) <= 1e-5 * abs(x).max(axis=1, keepdims=True)).all()
    np.testing.assert_allclose(cw.to_numpy(cw.linalg.det(a)), np.linalg.det(wide), 1e-4, 1e-4)


def test_half_floats_are_squared_and_summed_in_single_precision(device):
    x = cw.full(1000, 300, dtype=cw.float16)
    assert float(cw.linalg.vector_norm(x)) == np.float16(300 * 1000**0.5)
    assert float(cw.einsum("i,i,->", x, x, cw.asarray(2**-14, dtype=cw.float16))) == 5492


def test_filling_under_a_mask_needs_no_values_so_it_can_be_traced(device):
    @cw.jit
    def rectify(x):
        x[x < 0] = 0

    x = cw.asarray([-1.0, 2.0])
    rectify(x)
    assert x.tolist() == [0, 2]


def test_the_namespace_describes_each_device(device):
    info = cw.ones(1).__array_namespace__().__array_namespace_info__()
    assert info.default_device() is device and device in info.devices()
    assert info.default_dtypes()["real floating"] == cw.ones(1).dtype
    assert list(info.dtypes(kind="signed integer")) == ["int8", "int16", "int32", "int64"]
    assert "float16" not in info.dtypes()
