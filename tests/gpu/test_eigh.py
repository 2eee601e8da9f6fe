"""`eigh` on the described GPUs: each schedule at its edges, and the tests of every other device."""

import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import crosswire as cw
from crosswire.errors import UnsupportedError
from crosswire.gpu.linalg import eigh
from crosswire.plugin import Device

COMMON = runpy.run_path(str(Path(__file__).parents[1] / "test_eigh.py"))
assert_solves, hard_matrices, noise = map(COMMON.get, ("assert_solves", "hard_matrices", "noise"))
JACOBI, BY_GROUPS, BLOCKED = "jacobi", "divide and conquer", "blocked divide and conquer"
slow = pytest.mark.slow


def on_models(*quick):
    """Runs a test on each described GPU. All but the ``quick`` ones are slow."""
    models = ("wide", "narrow", "bare")
    params = [pytest.param(model, marks=[] if model in quick else slow) for model in models]
    return pytest.mark.parametrize("gpu_model", params, indirect=True)


def described(device, **facts):
    """A device that remembers no kernels, so that it sees what a test has patched."""
    return Device(device.runtime, device.index, replace(device.info, **facts))


def require(device, dtype):
    if np.dtype(dtype) not in device.info.dtypes:
        pytest.skip(f"the device has no {dtype}")


def assert_solved_by(name, device, x, values_too=False):
    require(device, x.dtype)
    routes = cw.explain(cw.linalg.eigh, cw.asarray(x, device=device)).routes
    assert [route.kernel.name for route in routes] == [name]
    assert_solves(device, x, values_too)


@pytest.fixture
def blocked(gpu_model, monkeypatch):
    """A device with many compute units, on which no matrix gets a work-group to itself."""
    monkeypatch.setattr(eigh, "_fits_group", lambda sizes: False)
    return described(gpu_model, compute_units=64)


@on_models("narrow")
@pytest.mark.parametrize(("n", "name"), [(4, JACOBI), (35, BY_GROUPS)])
def test_hard_complex_matrices_are_solved(gpu_model, n, name):
    assert_solved_by(name, gpu_model, hard_matrices(n, "complex128"))


@on_models("bare")
def test_matrices_that_exceed_shared_memory_are_solved_by_groups(gpu_model):
    assert_solved_by(BY_GROUPS, gpu_model, hard_matrices(130, "float32"), values_too=True)


@on_models("bare")
@pytest.mark.parametrize("n", [17, 18, 33, 150])
def test_hard_matrices_are_solved_across_groups(blocked, n, monkeypatch):
    monkeypatch.setattr(eigh.reflect, "LARGEST", 0)
    assert_solved_by(BLOCKED, blocked, hard_matrices(n, "float32"), values_too=True)


@on_models("bare")
def test_a_matrix_with_more_rows_than_a_group_has_work_items_is_solved(gpu_model):
    x = noise(np.random.default_rng(0), (2, 257, 257), "float32").astype("float32")
    assert_solved_by(BLOCKED, described(gpu_model, work_group_size=256, compute_units=1), x)


@on_models("bare")
def test_a_bad_entry_spoils_its_own_matrix_alone_in_a_blocked_batch_of_parts(blocked, monkeypatch):
    monkeypatch.setattr(eigh.reflect, "LARGEST", 0)
    monkeypatch.setattr(eigh, "SCRATCH_BYTES", 150_000)
    x = np.random.default_rng(0).normal(size=(7, 40, 40)).astype("float32")
    assert_solved_by(BLOCKED, blocked, x)
    before = map(cw.to_numpy, cw.linalg.eigh(cw.asarray(x, device=blocked)))
    x[1, -1, 0], x[6, 5, 5], x[:, 0, -1] = np.nan, np.inf, np.nan
    after = map(cw.to_numpy, cw.linalg.eigh(cw.asarray(x, device=blocked)))
    for old, new in zip(before, after, strict=True):
        old[[1, 6]] = np.nan
        np.testing.assert_array_equal(new, old)


@on_models("narrow")
def test_a_batch_too_large_for_the_scratch_is_solved_in_parts(gpu_model, monkeypatch):
    monkeypatch.setattr(eigh, "SCRATCH_BYTES", 1)
    x = noise(np.random.default_rng(0), (7, 35, 35), "complex128")
    assert_solved_by(BY_GROUPS, described(gpu_model, compute_units=3), x)


@on_models("bare")
def test_smaller_groups_are_used_where_the_driver_refuses_large_ones(gpu_model, monkeypatch):
    backend, refused = gpu_model.runtime, []

    def load(plain, device, binary, source):
        if source.group_size > 128:
            refused.append(source.name)
            raise UnsupportedError("too many registers")
        return plain(device, binary, source)

    monkeypatch.setattr(backend, "load", partial(load, backend.load))
    x = np.random.default_rng(0).normal(size=(3, 90, 90)).astype("float32")
    assert_solved_by(BY_GROUPS, described(gpu_model, compute_units=5), x)
    assert set(refused) == {"tridiagonalize"}


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("n", [9, 64, 65, 260])
def test_the_least_limits_of_any_gpu_are_enough(gpu_model, n, dtype):
    least = described(gpu_model, work_group_size=64, local_memory=16 << 10)
    name = BLOCKED if n > 64 else JACOBI if n < 10 and "float" in dtype else BY_GROUPS
    assert_solved_by(name, least, hard_matrices(n, dtype), values_too=True)


@slow
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(300, 300), (2, 513, 513), (1025, 1025)])
def test_a_few_large_matrices_are_spread_over_the_device(gpu_model, shape, dtype):
    x = noise(np.random.default_rng(0), shape, dtype).astype(dtype)
    assert_solved_by(BLOCKED, described(gpu_model, compute_units=8), x, values_too=True)


@slow
@pytest.mark.parametrize(("n", "name"), [(35, BY_GROUPS), (300, BLOCKED)])
def test_indices_of_64_bits_give_the_same_solution(gpu_model, n, name, monkeypatch):
    monkeypatch.setattr("crosswire.gpu.linalg.pipeline.MOST_NARROW_INDEX", 0)
    x = noise(np.random.default_rng(0), (2, n, n), "complex64").astype("complex64")
    assert_solved_by(name, described(gpu_model, compute_units=6), x)


@slow
@pytest.mark.parametrize("gpu_model", ["wide"], indirect=True)
@pytest.mark.parametrize(("n", "dtype"), [(37, "float32"), (50, "complex64"), (101, "complex128")])
def test_two_groups_share_a_matrix_within_one_launch(small_gpu, monkeypatch, n, dtype):
    if cw.device("opencl:0").info.compute_units < 2:
        pytest.skip("the groups must run at the same time")
    word = "*(volatile global {type}*){0}"
    device = small_gpu({"atomic_load.int64": word, "atomic_store.int64": word + " = {1}"})
    monkeypatch.setattr(eigh, "MEMBERS_FROM_ROWS", {np.dtype(dtype).itemsize: 0})
    monkeypatch.setattr(eigh, "panels", None)
    for x in hard_matrices(n, dtype):
        assert_solved_by(BLOCKED, device, x, values_too=True)


@pytest.mark.parametrize("gpu_model", ["wide"], indirect=True)
def test_groups_that_cannot_all_run_at_once_leave_the_matrix_to_one(small_gpu, monkeypatch):
    word = "*(volatile global {type}*){0}"
    device = small_gpu({"atomic_load.int64": word, "atomic_store.int64": word + " = {1}"})
    # A CPU's driver runs no more groups at a time than it has cores.
    monkeypatch.setattr(eigh, "_members", lambda sizes: 64)
    monkeypatch.setattr(eigh, "panels", None)
    assert_solved_by(
        BLOCKED, device, noise(np.random.default_rng(0), (1, 70, 70), "float32").astype("f4")
    )


@slow
def test_a_second_opencl_driver_compiles_the_blocked_kernels_correctly(monkeypatch):
    try:
        driver = cw.device("opencl:1")
    except cw.DeviceNotFoundError as error:
        pytest.skip(str(error))
    monkeypatch.setattr(eigh, "_fits_group", lambda sizes: False)
    x = hard_matrices(40, "float32")
    assert_solved_by(BLOCKED, described(driver, compute_units=64), x, values_too=True)


@pytest.fixture
def target(gpu_model, request):
    """What the common tests run on. They use double precision unless their ``dtype`` is another."""
    given = getattr(request.node, "callspec", None)
    in_double = "signs" in request.node.name or "bad_entry" in request.node.name
    require(gpu_model, given.params.get("dtype", "float64" if in_double else "float32"))
    return gpu_model


@slow
class TestCommon:
    """The tests that hold on every device, apart from those whose sizes or patches are above."""


for _name, _test in COMMON.items():
    if _name.startswith("test_") and "large" not in _name:
        setattr(TestCommon, _name, staticmethod(_test))
