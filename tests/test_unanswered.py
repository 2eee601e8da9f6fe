"""A matrix without an answer raises at the call, or gives NaN without a wait."""

import threading

import numpy as np
import pytest

import crosswire as cw
from crosswire.functions import unanswered
from crosswire.runtime.dispatch import Dispatcher

SINGULAR, INDEFINITE = [[1.0, 2.0], [2.0, 4.0]], [[1.0, 2.0], [2.0, 1.0]]
WITH_NAN = [[1.0, 0.0], [np.nan, 1.0]]
CALLS = {
    "cholesky": (lambda xp, x: xp.linalg.cholesky(x), INDEFINITE),
    "upper cholesky": (lambda xp, x: xp.linalg.cholesky(x, upper=True), INDEFINITE),
    "inv": (lambda xp, x: xp.linalg.inv(x), SINGULAR),
    "solve": (lambda xp, x: xp.linalg.solve(x, x * 0 + 1), SINGULAR),
    "solve for zeros": (lambda xp, x: xp.linalg.solve(x, x * 0), SINGULAR),
    "matrix_power": (lambda xp, x: xp.linalg.matrix_power(x, -2), SINGULAR),
    "eig": (lambda xp, x: xp.linalg.eig(x)[0], WITH_NAN),
    "eigvals": (lambda xp, x: xp.linalg.eigvals(x), WITH_NAN),
    "pinv": (lambda xp, x: xp.linalg.pinv(x), WITH_NAN),
    "matrix_rank": (lambda xp, x: xp.linalg.matrix_rank(x), WITH_NAN),
}
GOOD = [[4.0, 0.0], [0.0, 4.0]]


@pytest.fixture(autouse=True)
def _eig_may_run_on_the_host():
    with cw.fallback("allow"):
        yield


@pytest.fixture(params=["in place", "by a copy"])
def reading(request, monkeypatch):
    """Both ways in which the host sees a result, the second being that of a GPU."""
    if request.param == "by a copy":
        monkeypatch.setattr(unanswered, "host_view", lambda x: None)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "bfloat16"])
@pytest.mark.parametrize("name", CALLS)
def test_it_raises_in_numpys_words_alone_or_in_a_batch(device, name, dtype, reading):
    call, bad = CALLS[name]
    with pytest.raises(np.linalg.LinAlgError) as theirs:
        call(np, np.array(bad))
    for host in bad, [GOOD, GOOD, bad]:
        with pytest.raises(cw.LinAlgError, match=str(theirs.value)):
            call(cw, cw.asarray(host, dtype=dtype))
    for host in GOOD, [GOOD] * 3:
        result = cw.to_numpy(call(cw, cw.asarray(host, dtype=dtype))).astype(complex)
        np.testing.assert_allclose(result, call(np, np.array(host)), atol=1e-6)


@pytest.mark.parametrize("lengths", [(1, 2), (1, 0)])
@pytest.mark.parametrize("name", CALLS)
def test_it_raises_from_any_part_of_a_sharded_batch(device, name, lengths):
    call, bad = CALLS[name]
    good, spoilt = (np.float32([GOOD, GOOD, last][-sum(lengths) :]) for last in (GOOD, bad))
    result = call(cw, cw.shard(good, [device, "reference"], weights=lengths))
    np.testing.assert_allclose(cw.to_numpy(result), call(np, good), atol=1e-6)
    with pytest.raises(cw.LinAlgError):
        call(cw, cw.shard(spoilt, [device, "reference"], weights=lengths))


class Counting(Dispatcher):
    waits = 0

    def to_host(self, x):
        self.waits += 1
        return super().to_host(x)


@pytest.mark.parametrize("name", CALLS)
def test_the_nan_policy_marks_that_matrix_alone_and_does_not_wait(device, name):
    call, bad = CALLS[name]
    x = cw.asarray([bad, GOOD], dtype=cw.float32)
    with Counting().installed() as counting:
        with cw.linalg.errors("nan"):
            result = call(cw, x)
        assert counting.waits == 0
        call(cw, x[1])
        assert counting.waits == 1
    first, second = cw.to_numpy(result)
    assert first == -1 if name == "matrix_rank" else np.isnan(first).all()
    np.testing.assert_allclose(second, call(np, np.array(GOOD)), atol=1e-6)


def test_a_nan_is_not_a_singular_matrix_and_hides_none_in_its_batch(device):
    x = cw.asarray([WITH_NAN, SINGULAR], dtype=cw.float32)
    for name in "cholesky", "inv", "solve", "matrix_power":
        call, _ = CALLS[name]
        assert np.isnan(cw.to_numpy(call(cw, x[0]))).all()
        with pytest.raises(cw.LinAlgError):
            call(cw, x)
    for function in cw.linalg.eigvalsh, cw.linalg.svdvals, cw.linalg.det:
        assert np.isnan(cw.to_numpy(function(x[0]))).all()


def test_a_nan_in_the_triangle_that_cholesky_does_not_read_hides_nothing(device):
    x = cw.asarray([[1, np.nan], [2, 1]], dtype=cw.float32)
    for matrix, upper in (x, False), (x.mT, True):
        with pytest.raises(cw.LinAlgError, match="not positive definite"):
            cw.linalg.cholesky(matrix, upper=upper)


@pytest.mark.parametrize("n", [2, 12])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_solution_that_overflows_is_no_error_and_spares_the_other_columns(device, n, batch):
    a = cw.asarray(np.broadcast_to(np.eye(n) / 1024, (*batch, n, n)), dtype=cw.float32)
    b = np.ones((n, 3), np.float32)
    b[0, 0], b[0, 1] = 1e38, np.inf
    x = cw.to_numpy(cw.linalg.solve(a, cw.asarray(b)))
    assert (x[..., 2] == 1024).all() and not np.isfinite(x[..., 0, :2]).any()
    assert not np.isfinite(cw.to_numpy(cw.linalg.solve(a, cw.asarray(b[:, 0])))[..., 0]).any()


def test_the_policy_is_nested_and_belongs_to_its_thread():
    x, raised = cw.zeros((2, 2), device="reference"), []

    def invert():
        with pytest.raises(cw.LinAlgError) as error:
            cw.linalg.inv(x)
        raised.append(error)

    with cw.linalg.errors("nan"):
        thread = threading.Thread(target=invert)
        thread.start()
        thread.join()
        with cw.linalg.errors("raise"):
            invert()
        assert cw.all(cw.isnan(cw.linalg.inv(x)))
    invert()
    assert len(raised) == 3
    with pytest.raises(ValueError, match="'raise' or 'nan'"), cw.linalg.errors("ignore"):
        pass


@pytest.mark.parametrize("name", ["inv", "cholesky", "det", "eigh", "eigvals"])
def test_a_matrix_that_is_not_square_raises_what_numpy_raises(name):
    with pytest.raises(np.linalg.LinAlgError, match="square matrices"):
        getattr(cw.linalg, name)(cw.ones((2, 3), device="reference"))


def test_a_gaussian_mixture_of_a_constant_column_fails_as_it_does_with_numpy(device):
    sklearn = pytest.importorskip("sklearn")
    from sklearn.mixture import GaussianMixture

    host = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    host[:, 1] = 0
    model = GaussianMixture(2, init_params="random", reg_covar=0, random_state=0)
    for x in host, cw.asarray(host):
        failing = pytest.raises(ValueError, match="ill-defined empirical covariance")
        with sklearn.config_context(array_api_dispatch=True), failing:
            model.fit(x)
