"""`eigh` on hard spectra, and on both sides of each size at which a kernel or its shape changes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import crosswire as cw
from crosswire.plugin import Device

slow = pytest.mark.slow
DTYPES = ["float32", "complex128", *[pytest.param(t, marks=slow) for t in ("float64", "complex64")]]


@cache
def as_gpu(device):
    """A SYCL CPU, described as a GPU with little room, so that it gets a GPU's kernels."""
    info = replace(device.info, kind="gpu", work_group_size=256, local_memory=32 << 10)
    return Device(device.runtime, device.index, info)


@pytest.fixture(
    params=[(device, False) for device in cw.devices()]
    + [
        pytest.param((device, True), marks=slow)
        for device in cw.devices(kind="cpu", backend="sycl")
    ],
    ids=lambda param: f"{param[0]}{' as a gpu' * param[1]}",
)
def target(request):
    device, disguised = request.param
    return as_gpu(device) if disguised else device


def noise(rng, shape, dtype):
    x = rng.normal(size=shape)
    return x + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else x


def hermitian(x):
    """The matrices that the lower triangles stand for, in double precision."""
    x = x.astype(np.promote_types(x.dtype, np.float64))
    strict = np.tril(x, -1)
    return strict + strict.conj().mT + (np.tril(x) - strict).real


def hard_matrices(n, dtype):
    rng, i, limits = np.random.default_rng(n), np.arange(n), np.finfo(dtype)
    x, eps = noise(rng, (n, n), dtype), float(limits.eps)
    q, fading = np.linalg.qr(x)[0], np.geomspace(1, eps, n)
    spectra = [i == 0, i % 2 * 2 - 1, 1 + 4 * eps * i, 1 + eps**0.5 * i, fading]
    bands = [
        (0 * i, np.ones(n - 1)),
        (abs(i - n // 2), np.ones(n - 1)),
        (abs(i % 11 - 5), np.where(i[1:] % 11, 1, eps**0.5)),
    ]
    return np.array(
        [
            x,
            *[0 * x, np.eye(n), np.ones((n, n)), np.eye(n) + eps * x, x * (abs(x) > 2)],
            *[q * spectrum @ q.conj().T for spectrum in spectra],
            *[np.diag(d) + np.diag(e, -1) for d, e in bands],
            *[x * np.outer(grade, grade) for grade in (fading, fading[::-1])],
            *[x * (float(limits.max) / (8 * n)), x * (float(limits.tiny) / eps)],
        ],
        dtype,
    )


def assert_solves(device, x, values_too=False):
    """Errors may be a few roundings of the norm, growing with the size as LAPACK's do."""
    n, on_device = x.shape[-1], cw.asarray(x, device=device)
    values, vectors = map(cw.to_numpy, cw.linalg.eigh(on_device))
    bound = (10 + 4 * n**0.5) * np.finfo(x.dtype).eps
    a = hermitian(x)
    expected = np.linalg.eigvalsh(a)
    norm = np.maximum(abs(expected).max(-1, keepdims=True), np.finfo(x.dtype).tiny)
    v = vectors.astype(a.dtype)
    assert (values[..., 1:] >= values[..., :-1]).all()
    assert (abs(values - expected) / norm).max() <= bound
    assert (abs(a @ v - v * values[..., None, :]) / norm[..., None]).max() <= bound
    assert abs(v.conj().mT @ v - np.eye(n)).max() <= bound
    if values_too:
        assert (abs(cw.to_numpy(cw.linalg.eigvalsh(on_device)) - expected) / norm).max() <= bound


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [3, 11, 16, 17, 32, 33, 65, 100])
def test_hard_matrices_are_solved_to_a_few_roundings(target, n, dtype):
    assert_solves(target, hard_matrices(n, dtype), values_too=dtype == "float32")


@slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 2, *range(4, 11), 64, 79, 128, 129, 157, 230, 257, 400])
def test_hard_matrices_of_every_kernel_shape_are_solved(target, n, dtype):
    assert_solves(target, hard_matrices(n, dtype), values_too=True)


@slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(300, 300), (40, 260, 260), (2, 513, 513), (5, 1024, 1024), (2, 1025, 1025)]
)
def test_large_matrices_are_solved_alone_and_in_batches(device, shape, dtype):
    x = noise(np.random.default_rng(0), shape, dtype).astype(dtype)
    assert_solves(device, x, values_too=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_large_hard_matrices_are_solved_where_groups_share_them(device, dtype):
    if device.info.kind != "gpu":
        pytest.skip("needs a GPU")
    x = hard_matrices(259, dtype)
    assert_solves(device, x, values_too=True)
    x[1, 200, 3] = np.nan
    values = cw.to_numpy(cw.linalg.eigvalsh(cw.asarray(x, device=device)))
    assert np.isnan(values[1]).all()
    assert not np.isnan(np.delete(values, 1, 0)).any()


@pytest.mark.parametrize("n", [3, 12, 35])
@pytest.mark.parametrize("batch", [1, 2, 7, 15, 16, 17, 63, 64, 65, 129])
def test_a_batch_need_not_fill_its_last_group(target, batch, n):
    assert_solves(target, np.random.default_rng(batch).normal(size=(batch, n, n)).astype("float32"))


@pytest.mark.parametrize("n", [3, 12, 20])
def test_matrices_of_small_integers_with_their_exact_ties_are_solved(target, n):
    rng = np.random.default_rng(n)
    x = rng.integers(-1, 2, (200, n, n)) * (rng.random((200, n, n)) < rng.random((200, 1, 1)) ** 2)
    assert_solves(target, x.astype("float32"))
    for alone in x[:20]:
        assert_solves(target, alone.astype("float32"))


def test_every_4_by_4_matrix_of_signs_is_solved(target):
    """Some have equal diagonal entries throughout, on which Jacobi's method can crawl."""
    x = np.zeros((3**10, 4, 4))
    x[:, np.tri(4, dtype=bool)] = np.indices([3] * 10).reshape(10, -1).T - 1
    assert_solves(target, x)


@pytest.mark.parametrize("shape", [(3, 3), (40, 3, 3), (40, 12, 12), (2, 40, 40)])
def test_a_diagonal_matrix_gives_its_entries_exactly(target, shape):
    entries = np.random.default_rng(0).normal(size=shape[:-1]).astype("float32")
    x = cw.asarray(entries[..., None] * np.eye(shape[-1], dtype="float32"), device=target)
    np.testing.assert_array_equal(cw.to_numpy(cw.linalg.eigh(x)[0]), np.sort(entries))


@pytest.mark.parametrize("bad", [np.nan, -np.inf, complex(0, np.inf), complex(1, np.nan)])
@pytest.mark.parametrize("shape", [(2, 3, 3), (40, 3, 3), (40, 12, 12), (3, 40, 40)])
@pytest.mark.parametrize("place", [(-1, 0), (1, 1)], ids=["corner", "diagonal"])
def test_a_bad_entry_spoils_its_own_matrix_alone(target, shape, place, bad):
    x = noise(np.random.default_rng(0), shape, "complex128")
    before = list(map(cw.to_numpy, cw.linalg.eigh(cw.asarray(x, device=target))))
    x[(1, *place)] = bad
    x[:, 0, -1] = np.nan
    for old, new in zip(before, cw.linalg.eigh(cw.asarray(x, device=target)), strict=True):
        assert np.isnan(cw.to_numpy(new)[1]).all()
        np.testing.assert_allclose(np.delete(cw.to_numpy(new), 1, 0), np.delete(old, 1, 0), 1e-12)


@pytest.mark.parametrize("shape", [(70, 3, 3), (70, 12, 12), (3, 40, 40)])
def test_the_bits_of_a_result_do_not_depend_on_its_neighbours(target, shape):
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    order = np.random.default_rng(1).permutation(len(x))
    first, second = (cw.linalg.eigh(cw.asarray(y, device=target)) for y in (x, x[order]))
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(cw.to_numpy(a)[order], cw.to_numpy(b))
