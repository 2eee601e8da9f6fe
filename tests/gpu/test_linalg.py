"""Each schedule of the shared factorisations, at the sizes and values that the kit leaves out."""

import dataclasses

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu.linalg import triangular
from crosswire.gpu.linalg.copies import copy
from crosswire.gpu.linalg.pipeline import Pipeline
from crosswire.ops.linalg import SOLVE
from crosswire.plugin import Device

slow = pytest.mark.slow


def noise(shape, dtype="float32"):
    real, imag = np.random.default_rng(sum(shape)).normal(size=(2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(x):
    return x.conj().mT


def run(route, name, *arrays, **options):
    """The results in double precision, once ``route`` is known to be the kernel that gives them."""
    function, given = getattr(cw.linalg, name), list(map(cw.asarray, arrays))
    with cw.linalg.errors("nan"):
        routes = cw.explain(function, *given, **options).routes
        assert [each.kernel.name for each in routes if each.kernel][-1:] == [route]
        results = function(*given, **options)
    if isinstance(results, tuple):
        return [doubled(cw.to_numpy(result)) for result in results]
    return doubled(cw.to_numpy(results))


def doubled(x):
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def assert_near(found, expected, like, scale=1):
    """Within a few roundings of ``scale`` for each row or column of the input ``like``."""
    bound = (16 + 4 * max(like.shape[-2:]) ** 0.5) * np.finfo(like.dtype).eps
    assert np.max(abs(found - expected) / scale) <= bound


def norms(x):
    """The greatest singular value of each matrix, or 1 in place of 0."""
    found = np.linalg.norm(doubled(x), 2, axis=(-2, -1), keepdims=True)
    return np.where(found > 0, found, 1)


def assert_orthonormal(q, like):
    assert_near(adjoint(q) @ q, np.eye(q.shape[-1]), like)


def awkward(m, n, dtype):
    """A plain matrix, huge and tiny ones, one of rank 1, one with zero lines, and zeros."""
    x = noise((6, m, n), dtype)
    x[1] *= 1e30
    x[2] *= 1e-30
    x[3] = x[3, :, :1] * x[3, :1, :]
    x[4, :, 0] = x[4, m // 2 :, :] = x[5] = 0
    return x


@pytest.fixture
def small_gpu(gpu_model):
    """The least that a GPU may have, so that small matrices reach the schedules for large ones."""
    info = dataclasses.replace(
        gpu_model.info, work_group_size=64, local_memory=16 << 10, compute_units=8
    )
    with cw.use(Device(gpu_model.runtime, gpu_model.index, info)) as device:
        yield device


SYSTEMS = [
    (5, 2, "float32", "elimination by work-items"),
    (20, 1, "float32", "elimination by groups"),
    (161, 70, "float32", "LU by panels"),
    pytest.param(5, 33, "complex64", "elimination by groups", marks=slow),
    pytest.param(257, 1, "complex64", "LU by panels", marks=slow),
    pytest.param(3, 600, "float32", "LU by panels", marks=slow),
]


@pytest.mark.parametrize(("n", "sides", "dtype", "route"), SYSTEMS)
def test_solve_pivots_and_a_bad_matrix_or_side_spares_the_rest(small_gpu, n, sides, dtype, route):
    a, b = noise((4, n, n), dtype), noise((4, n, sides), dtype)
    a[1, :, n // 2], a[2, 0, -1], b[3, -1, 0] = 0, np.nan, np.nan
    x = run(route, "solve", a, b)
    assert np.isnan(x[1:3]).all()
    assert np.isnan(x[3, :, 0]).all()
    for k, own in [(0, slice(None))] + [(3, slice(1, None))] * (sides > 1):
        solution = x[k, :, own]
        assert_near(a[k] @ solution, b[k, :, own], a, norms(a[k]) * abs(solution).max(axis=0))


@slow
def test_an_inverse_that_overflows_in_one_element_is_nan_throughout(small_gpu):
    a = noise((2, 150, 150))
    a[1] = np.diag([1] * 148 + [1e-25] * 2)
    a[1, -2, -1] = 1
    x = run("LU by panels", "inv", a)
    assert np.isnan(x[1]).all()
    assert_near(a[0] @ x[0], np.eye(150), a, norms(a[0]) * abs(x[0]).max())


@pytest.mark.parametrize(
    ("n", "route"),
    [
        (6, "elimination by work-items"),
        pytest.param(30, "elimination by groups", marks=slow),
        pytest.param(150, "LU by panels", marks=slow),
    ],
)
def test_determinants_count_swaps_and_leave_the_range_only_in_the_result(small_gpu, n, route):
    shuffled = np.eye(n)[np.random.default_rng(n).permutation(n)]
    balanced = shuffled * np.repeat([2.0**120, 2.0**-120], n // 2)
    matrices = [balanced, balanced[[1, 0, *range(2, n)]], shuffled * 1e30, shuffled * 1e-30]
    a = np.float32([*matrices, np.ones((n, n))])
    sign, logarithm = np.linalg.slogdet(doubled(a))
    found = run(route, "slogdet", a)
    np.testing.assert_array_equal(found[0], sign)
    np.testing.assert_allclose(found[1], logarithm, rtol=1e-6, atol=1e-9)
    np.testing.assert_array_equal(run(route, "det", a), sign * [1, 1, np.inf, 0, 0])


@pytest.mark.parametrize(
    ("n", "dtype", "route"),
    [
        (20, "float32", "by groups"),
        (161, "float32", "by panels"),
        pytest.param(65, "complex64", "by panels", marks=slow),
    ],
)
def test_cholesky_reads_the_lower_triangle_and_blanks_a_late_failure(small_gpu, n, dtype, route):
    x = noise((3, n, 2 * n), dtype)
    a = x @ adjoint(x)
    given = np.where(np.tri(n, dtype=bool), a, np.nan)
    given[1, -1, -1], given[2, -1, 0] = -1, np.inf
    factor = run(f"cholesky {route}", "cholesky", given)
    assert np.isnan(factor[1:]).all()
    assert not np.triu(factor[0], 1).any()
    assert_near(factor[0] @ adjoint(factor[0]), a[0], a, abs(a[0]).max())


@pytest.mark.parametrize(
    ("m", "n", "mode", "dtype", "route"),
    [
        (30, 11, "complete", "float32", "by groups"),
        (170, 135, "complete", "float32", "by panels"),
        pytest.param(4, 3, "complete", "complex64", "by work-items", marks=slow),
        pytest.param(70, 170, "reduced", "complex64", "by panels", marks=slow),
        pytest.param(1538, 3, "reduced", "float32", "by slabs", marks=slow),
        pytest.param(1100, 40, "reduced", "complex64", "by slabs", marks=slow),
    ],
)
def test_qr_is_orthonormal_at_any_rank_and_scale(small_gpu, m, n, mode, dtype, route):
    x = awkward(m, n, dtype)
    q, r = run(f"qr {route}", "qr", x, mode=mode)
    assert not np.tril(r, -1).any()
    assert_orthonormal(q, x)
    assert_near(q @ r, x, x, norms(x))


@pytest.mark.parametrize(
    ("m", "n", "full", "dtype", "route"),
    [
        (11, 20, True, "float32", "by groups"),
        pytest.param(3, 4, True, "complex64", "by work-items", marks=slow),
        pytest.param(7, 6, False, "float32", "by work-items", marks=slow),
        pytest.param(20, 11, False, "complex64", "by groups", marks=slow),
        pytest.param(45, 45, True, "float32", "in global memory", marks=slow),
        pytest.param(9, 300, True, "complex64", "after qr", marks=slow),
        pytest.param(1538, 3, False, "float32", "after qr", marks=slow),
    ],
)
def test_svd_is_orthonormal_at_any_rank_and_scale(small_gpu, m, n, full, dtype, route):
    x, k = awkward(m, n, dtype), min(m, n)
    spoilt = np.zeros((2, m, n), dtype)
    spoilt[0, 0, 0], spoilt[1, -1, -1] = np.inf, np.nan
    results = run(f"Jacobi {route}", "svd", np.concatenate([x, spoilt]), full_matrices=full)
    assert all(np.isnan(result[-2:]).all() for result in results)
    u, values, vh = (result[:-2] for result in results)
    assert_orthonormal(u, x)
    assert_orthonormal(adjoint(vh), x)
    assert_near(values, np.linalg.svdvals(doubled(x)), x, norms(x)[:, 0])
    assert_near(u[..., :k] * values[:, None] @ vh[:, :k], x, x, norms(x))


@slow
def test_singular_values_of_a_tall_matrix_need_no_q(small_gpu):
    x = awkward(5000, 5, "float32")
    values = run("Jacobi after qr", "svdvals", x)
    assert_near(values, np.linalg.svdvals(doubled(x)), x, norms(x)[:, 0])


@slow
@pytest.mark.parametrize("lower", [False, True])
def test_a_triangular_solve_reads_one_triangle_of_an_adjoint(small_gpu, lower):
    n = 75
    a = noise((2, n, n), "complex64") / n + 2j * np.eye(n, dtype="float32")
    b = noise((2, n, 3), "complex64")
    wanted = np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T
    arrays = [cw.asarray(x.copy()) for x in (adjoint(np.where(wanted, a, np.nan)), b, b * 0)]
    pipeline = Pipeline(SOLVE.rule(SOLVE, small_gpu, *[x._spec for x in arrays[:2]]))
    triangle, sides, out = pipeline.operands()
    copy(pipeline, sides, out)
    triangular.solve(pipeline, triangle.H, out, lower=lower)
    pipeline.kernel("solve").run(*[x._handle for x in arrays])
    assert_near(cw.to_numpy(arrays[2]), np.linalg.solve(doubled(a * wanted), b), a)


@slow
def test_64_bit_indices_work_in_each_schedule(small_gpu, monkeypatch):
    monkeypatch.setattr("crosswire.gpu.linalg.pipeline.MOST_NARROW_INDEX", 0)
    for n, route in (4, "by work-items"), (12, "by groups"):
        a = noise((3, n, n))
        x = run(f"elimination {route}", "inv", a)
        assert_near(a @ x, np.eye(n), a, norms(a) * abs(x).max())
        u, values, vh = run(f"Jacobi {route}", "svd", a)
        assert_near(u * values[:, None] @ vh, a, a, norms(a))
    a = noise((70, 70))
    x, (q, r) = run("LU by panels", "inv", a), run("qr by panels", "qr", a)
    assert_near(a @ x, np.eye(70), a, norms(a) * abs(x).max())
    assert_near(q @ r, a, a, norms(a))


def test_16_bit_floats_stay_on_the_device(small_gpu):
    a, b = cw.asarray(2 * np.eye(5, dtype="float16")), cw.ones((5, 2), dtype="float16")
    assert {route.kind for route in cw.explain(cw.linalg.solve, a, b).routes} <= {
        "kernel",
        "convert",
    }
    np.testing.assert_array_equal(cw.to_numpy(cw.linalg.solve(a, b)), np.full((5, 2), 0.5))


@pytest.mark.parametrize(("name", "reason"), [("svdvals", "at most 128"), ("eigvals", "Hermitian")])
def test_what_goes_to_the_host_says_why(small_gpu, name, reason):
    route = cw.explain(getattr(cw.linalg, name), cw.asarray(noise((129, 129))).mT).routes[-1]
    assert route.kind == "host"
    assert reason in route.reasons
