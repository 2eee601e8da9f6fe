"""The kernels that GPUs get for products, run on whatever SYCL device there is."""

from dataclasses import replace

import numpy as np
import pytest

import crosswire as cw
from crosswire.runtime.dispatch import Dispatcher

rng = np.random.default_rng(0)


@pytest.fixture(params=cw.devices(backend="sycl"), ids=str, autouse=True)
def as_gpu(request, monkeypatch):
    device = request.param
    monkeypatch.setattr(device, "info", replace(device.info, kind="gpu", compute_units=16))
    with cw.use(device), Dispatcher().installed():
        yield


def whole(*shape, dtype="float32"):
    return rng.integers(-2, 3, shape).astype(dtype)


def last_kernel(function, *args, **kwargs):
    return cw.explain(function, *args, **kwargs).routes[-1].kernel.name


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((999, 3, 5), (999, 5, 7), "matmul in registers"),
        ((3, 1, 16, 16), (4, 16, 16), "matmul in registers"),
        ((203, 517), (517,), "matmul in registers"),
        ((3, 100_000), (100_000, 2), "matmul in parts"),
        ((5, 40, 600), (600, 300), "dpnp.matmul"),
        ((3, 1, 200, 200), (2, 200, 200), "dpnp.matmul"),
    ],
)
def test_float16_products_are_exact_in_float32(a, b, expected):
    a, b = whole(*a), whole(*b)
    x, y = (cw.asarray(host, dtype=cw.float16) for host in (a, b))
    assert last_kernel(cw.matmul, x, y, out_dtype=cw.float32) == expected
    np.testing.assert_array_equal(cw.to_numpy(cw.matmul(x, y, out_dtype=cw.float32)), a @ b)


@pytest.mark.parametrize(("width", "expected"), [((), "csr_vector"), ((72,), "csr_matrix")])
def test_sparse_rows_of_every_length_are_right(monkeypatch, width, expected):
    monkeypatch.setattr("crosswire.functions.packing._ON_DEVICE_FROM", 1)
    sparse = pytest.importorskip("scipy.sparse")
    indptr = np.cumsum([0, *range(300), 9000, *[0] * 5000, *[2] * 900])
    host = sparse.csr_array((whole(indptr[-1]), rng.integers(500, size=indptr[-1]), indptr))
    a, x = cw.sparse.csr_array(host), whole(500, *width)
    assert last_kernel(a.__matmul__, cw.asarray(x)) == expected
    np.testing.assert_array_equal(cw.to_numpy(a @ cw.asarray(x)), host @ x)
