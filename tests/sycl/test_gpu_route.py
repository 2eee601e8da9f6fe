"""What a GPU gets: the shared kernels, and oneMKL where it is first. The CPU device stands in."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import crosswire as cw
from crosswire import gpu as shared
from crosswire import lang, testing
from crosswire.gpu.launching import ARRIVAL_COUNTERS, ARRIVALS
from crosswire.plugin import Device, dtypes
from crosswire.plugin.abilities import Launch
from crosswire.plugin.call import OPS

rng = np.random.default_rng(0)
ONEMKL_FAMILIES = ("matmul", "linalg", "fft")


@pytest.fixture(autouse=True)
def _on_the_gpu(gpu):
    with cw.use(gpu):
        yield


def whole(*shape, dtype="float32"):
    return rng.integers(-2, 3, shape).astype(dtype)


def last_route(function, *args, **kwargs):
    return cw.explain(function, *args, **kwargs).routes[-1]


def changed(device, **facts):
    return Device(device.runtime, device.index, replace(device.info, **facts))


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [
        ((999, 3, 5), (999, 5, 7), "kernel"),
        ((3000, 16, 16), (3000, 16, 16), "kernel"),
        ((3, 100_000), (100_000, 2), "kernel"),
        ((5, 40, 600), (600, 300), "library"),
        ((3, 1, 200, 200), (2, 200, 200), "library"),
    ],
)
def test_float16_products_are_exact_in_float32(a, b, kind):
    a, b = whole(*a), whole(*b)
    x, y = (cw.asarray(host, dtype=cw.float16) for host in (a, b))
    assert last_route(cw.matmul, x, y, out_dtype=cw.float32).kind == kind
    np.testing.assert_array_equal(cw.to_numpy(cw.matmul(x, y, out_dtype=cw.float32)), a @ b)


@pytest.mark.parametrize(
    ("name", "rows", "kind"),
    [("inv", 8, "kernel"), ("inv", 9, "library"), ("eigvalsh", 3, "kernel")],
)
def test_small_matrices_get_kernels_and_larger_ones_onemkl(name, rows, kind):
    host = whole(5, rows, rows) + 30 * np.eye(rows, dtype="float32")
    x, function = cw.asarray(host), getattr(cw.linalg, name)
    routes = cw.explain(function, x).routes
    assert [route.kind for route in routes if route.call.op.name == name] == [kind]
    right = getattr(np.linalg, name)(host.astype(np.float64))
    np.testing.assert_allclose(cw.to_numpy(function(x)), right, rtol=1e-5, atol=1e-7)


def test_a_transform_is_onemkls_between_shared_kernels():
    host = whole(6, 20)
    spectrum = cw.asarray(np.fft.rfft(host).T.copy()).T
    assert last_route(cw.fft.irfft, spectrum).kernel.name == "oneMKL irfftn"
    np.testing.assert_allclose(cw.to_numpy(cw.fft.irfft(spectrum)), host, atol=1e-5)


@pytest.mark.parametrize(("width", "expected"), [((), "csr_vector"), ((72,), "csr_matrix")])
def test_sparse_rows_of_every_length_are_right(monkeypatch, width, expected):
    monkeypatch.setattr("crosswire.functions.packing._ON_DEVICE_FROM", 1)
    indptr = np.cumsum([0, *range(300), 9000, *[0] * 5000, *[2] * 900])
    host = scipy.sparse.csr_array((whole(indptr[-1]), rng.integers(500, size=indptr[-1]), indptr))
    a, x = cw.sparse.csr_array(host), whole(500, *width)
    assert last_route(a.__matmul__, cw.asarray(x)).kernel.name == expected
    np.testing.assert_array_equal(cw.to_numpy(a @ cw.asarray(x)), host @ x)


@cw.kernel
def squares(x, out):
    for i in cw.parallel(x.shape[0]):
        out[i] = x[i] * x[i]


def test_a_users_kernel_runs_and_its_bad_index_is_reported(gpu):
    x, out = cw.arange(5, dtype=cw.int32), cw.zeros(6, dtype=cw.int32)
    assert last_route(squares, x, out[1:]).kind == "kernel"
    squares(x, out[1:])
    assert out.tolist() == [0, 0, 1, 4, 9, 16]
    with pytest.raises(IndexError):
        squares(x, out[:2])
        cw.synchronize(gpu)


def test_a_users_kernel_goes_to_the_host_where_no_kernel_can_run(library_only):
    x = cw.asarray([1, 2, 3], device=library_only)
    out = cw.zeros_like(x)
    with pytest.warns(cw.FallbackWarning, match="OpenCL C"):
        squares(x, out)
    assert out.tolist() == [1, 4, 9]


def test_a_replay_keeps_the_tables_of_its_kernels(gpu):
    from crosswire.gpu import families
    from crosswire_sycl.device.card import card

    host = whole(3, 64).astype(np.complex64)
    x, out = cw.asarray(host), cw.zeros(host.shape, dtype=cw.complex64)
    kernel = families.kernel(last_route(cw.fft.fft, x).call)
    replay = gpu.runtime.record(gpu, [Launch(kernel, (x._handle, out._handle))])
    alive = weakref.ref(kernel.run)
    del kernel
    gc.collect()
    card(gpu).pool.trim()
    assert alive()
    replay()
    np.testing.assert_allclose(cw.to_numpy(out), np.fft.fft(host), atol=1e-4)


def copy_counters(counters, out):
    place = lang.group_id() * lang.group_size() + lang.local_id()
    out[place] = counters[place]


def test_the_arrival_counters_start_as_zeros(gpu):
    out = cw.ones(ARRIVAL_COUNTERS, dtype=cw.uint32)
    operands = ARRIVALS, shared.Operand(0, dtypes.uint32)
    shared.launch(gpu, copy_counters, ARRIVAL_COUNTERS // 64, 64, *operands)(out._handle)
    assert not cw.to_numpy(out).any()


def test_a_kernel_is_refused_groups_that_are_larger_than_its_own_limit(gpu):
    boastful = changed(gpu, work_group_size=1 << 20)
    source = shared.Source("k", "kernel void k(int numbers) {}", 1 << 20, 0, 4, 0, 0, False)
    with pytest.raises(cw.UnsupportedError, match="as built it can have"):
        gpu.runtime.load(boastful, gpu.runtime.compile(boastful, source), source)


def test_dpnp_stands_in_for_a_kernel_that_the_driver_cannot_build(gpu, monkeypatch):
    from crosswire_sycl.device import compile

    x = cw.asarray([1, 2, 3], device=changed(gpu))
    monkeypatch.setattr(compile, "options", lambda device: b"-Dkernel=misspelt")
    with pytest.warns(cw.PluginWarning, match="misspelt"):
        y = -x
    assert y.tolist() == [-1, -2, -3]


def conforms_on_the_device(device, cases):
    outcomes = [testing.check(case, device) for case in cases]
    assert not "\n\n".join(str(outcome) for outcome in outcomes if outcome.status == "failed")
    routes = [route for each in outcomes for route in each.routes if route.call.device is device]
    assert any(route.kind in ("kernel", "library") for route in routes)
    assert not {
        f"{route.call}: {route.kind} ({route.reasons})"
        for route in routes
        if (route.kind == "host" and route.call.op.name not in ("eig", "eigvals"))
        or (route.kind == "library" and route.call.op.family not in ONEMKL_FAMILIES)
    }


@pytest.mark.parametrize("name", ["var", "argsort", "segment_sum", "quant_linear", "attention"])
def test_some_cases_of_each_kind_of_kernel_conform(gpu, name):
    conforms_on_the_device(gpu, testing.cases(name)[:8:2])


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted({op.family for op in OPS.values()} - {"kernel"}))
@pytest.mark.parametrize("disguise", ["gpu", "without_float64"])
def test_the_conformance_kit_passes_on_kernels_and_onemkl(request, disguise, family):
    conforms_on_the_device(request.getfixturevalue(disguise), testing.cases(family))
