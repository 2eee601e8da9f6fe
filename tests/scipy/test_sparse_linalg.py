"""The solvers of `crosswire.scipy.sparse.linalg` take SciPy's steps, and reach its answers."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import crosswire as cw
from crosswire.scipy.sparse import linalg
from crosswire.scipy.sparse.linalg import short_recurrences

MODULE = "sparse.linalg"
N = 60
DTYPES = ["float64", *[pytest.param(d, marks=pytest.mark.slow) for d in ("float32", "complex128")]]
SOLVERS = ["cg", "bicgstab", "gmres", "minres"]


def values(rng, shape, dtype):
    imaginary = 1j * rng.normal(size=shape) if "complex" in dtype else 0
    return (rng.normal(size=shape) + imaginary).astype(dtype)


def matrix(rng, dtype="float64", hermitian=True, shape=(N, N)):
    """Its diagonal, from 4 to 16, outweighs the rest."""
    dense = values(rng, shape, dtype) * (rng.random(shape) < 0.08) / 3
    dense = dense + dense.conj().T if hermitian else dense
    np.fill_diagonal(dense, np.linspace(4, 16, min(shape)))
    return scipy.sparse.csr_array(dense)


def counted(module, name, *args, **options):
    """A solver's results, and how often it called back."""
    calls = []
    return *getattr(module, name)(*args, callback=calls.append, **options), len(calls)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_takes_scipys_steps(both, rng, name, dtype):
    if name == "minres" and dtype != "float64":
        A, b = matrix(rng, dtype), values(rng, N, dtype)  # SciPy's computes in float64 alone.
        x, info = linalg.minres(both.placed(A), b, rtol=1e-7)
        assert info == 0
        return both.assert_same(x, np.linalg.solve(A.toarray(), b), 1e-4)
    A, b = matrix(rng, dtype, name in ("cg", "minres")), values(rng, N, dtype)
    M = scipy.sparse.diags_array(1 / A.diagonal().real).tocsr()
    own = {"gmres": {"restart": 5, "callback_type": "x"}, "minres": {"shift": 0.5, "check": True}}
    cases = [{}, {"M": M, "rtol": 1e-4}, {"maxiter": 3}, own.get(name, {"atol": 0.1})]
    for options in [*cases, *[{"x0": b / 9}, {"x0": "Mb", "M": M}]]:
        assert both.run(
            counted, name, A, b, within=1e-4 if dtype == "float32" else 1e-10, **options
        )
    solve = getattr(both, name)
    assert solve(A, np.zeros_like(b), b)
    assert not solve(A, b[1:])
    assert not solve(A[1:], b)


@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_takes_dense_matrices_operators_and_integers(both, rng, name):
    def free(module, A, b):
        M = module.LinearOperator(A.shape, lambda r: r / A.diagonal())
        return getattr(module, name)(2 * module.aslinearoperator(A), b[:, None], M=M)

    A = matrix(rng)
    assert both.run(free, A, rng.random(N), within=1e-10)
    assert getattr(both, name)(A.toarray(), rng.integers(9, size=N), within=1e-10)
    assert getattr(both, name)(np.eye(3), np.ones(3))
    assert getattr(linalg, name)(np.eye(3), [1, np.nan, 1], maxiter=4)[1] == 4


def test_an_iteration_is_one_plan_without_python(device, rng):
    A, r = cw.sparse.csr_array(matrix(rng)), cw.ones(N)
    args = A, None, r * 0, r, r * 2, cw.ones(()), cw.ones(())
    shown = str(short_recurrences._cg_step.plan(*args))
    assert "Python is skipped" in shown, shown


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.slow)])
def test_lsqr_gives_scipys_ten_results(both, rng, dtype):
    def results(module, *args, **options):
        x, stop, count, r1norm, *norms, var = module.lsqr(*args, **options)
        if module is not linalg and "damp" in options:  # Its estimate leaves out the last step.
            r1norm = np.linalg.norm(args[1] - args[0] @ x)
        return x, stop, count, r1norm, *norms, var if options.get("calc_var") else None

    for shape in (N, 20), (20, N):
        A, b = matrix(rng, dtype, False, shape), values(rng, shape[0], dtype)
        cases = [{"damp": 2.0, "atol": 1e-3}, {"iter_lim": 4, "calc_var": dtype == "float64"}]
        for options in [*cases, {"conlim": 6}, {"x0": np.ones(shape[1]), "atol": 1e-3}]:
            assert both.run(results, A, b, within=1e-6, **options)
    assert both.lsqr(A.real, np.zeros(20))
    assert not both.lsqr(A, np.ones(3))


def assert_eigenpairs(A, values, vectors, expected, within, B=None):
    values, vectors = cw.to_numpy(values), cw.to_numpy(vectors)
    weighted = vectors if B is None else B @ vectors
    np.testing.assert_allclose(values, expected, atol=within)
    np.testing.assert_allclose(A @ vectors, weighted * values, atol=within)
    np.testing.assert_allclose(vectors.conj().T @ weighted, np.eye(len(values)), atol=within)


@pytest.mark.parametrize("dtype", DTYPES)
def test_eigsh_finds_each_part_of_the_spectrum(both, rng, dtype):
    A = (matrix(rng, dtype) - scipy.sparse.eye_array(N) * 9).astype(dtype)
    within, every = 1e3 * np.finfo(dtype).eps, np.linalg.eigvalsh(A.toarray())
    by_size = every[np.argsort(abs(every))]
    wanted = {"LM": by_size[-3:], "SM": by_size[:3], "LA": every[-3:], "SA": every[:3]}
    for which, expected in (wanted | {"BE": every[[0, -2, -1]]}).items():
        found = linalg.eigsh(both.placed(A), 3, which=which)
        assert (found[0].dtype, found[1].dtype) == (every.dtype, dtype)
        assert_eigenpairs(A, *found, np.sort(expected), within)


def test_eigsh_at_its_limits(both, rng):
    A = matrix(rng)
    assert both.run(lambda m, A, v: m.eigsh(A, 2, v0=v, ncv=9, tol=1e-12)[0], A, np.ones(N))
    for dense, expected in (np.eye(30), 1), (np.zeros((30, 30)), 0), (np.ones((5, 5)), [0, 0, 5]):
        assert_eigenpairs(dense, *linalg.eigsh(dense, 3), expected, 1e-12)
    with pytest.raises(linalg.ArpackNoConvergence, match="of 6 eigenvectors") as caught:
        linalg.eigsh(A, maxiter=1)
    assert caught.value.eigenvectors.shape == (N, len(caught.value.eigenvalues))
    with pytest.raises(cw.LinAlgError, match="not finite"):
        linalg.eigsh(A * np.nan)
    assert not both.eigsh(A, 0)
    assert not both.eigsh(A, which="XX")
    with cw.fallback("warn"), pytest.warns(cw.FallbackWarning, match="sigma"):
        assert both.run(lambda m, A: m.eigsh(A, 2, sigma=0)[0], A)


@pytest.mark.parametrize("dtype", DTYPES)
def test_svds_finds_the_extreme_triplets(both, rng, dtype):
    def product(module, A, **options):
        u, s, vh = module.svds(A, 3, **options)
        return u * s @ vh, s[s.argsort()]

    for shape, which in ((N, 30), "LM"), ((30, N), "SM"):
        A = matrix(rng, dtype, False, shape)
        assert both.run(product, A, which=which, within=2e4 * np.finfo(dtype).eps)
    assert linalg.svds(A, 2, return_singular_vectors="u")[2] is None
    assert not both.svds(A, 30)


@pytest.mark.parametrize("dtype", DTYPES)
def test_lobpcg_converges_with_a_mass_matrix_a_preconditioner_and_constraints(both, rng, dtype):
    A, X = matrix(rng, dtype), values(rng, (N, 3), dtype)
    every, vectors = np.linalg.eigh(A.toarray())
    tol = 1e-3 if dtype == "float32" else 1e-9
    found = linalg.lobpcg(both.placed(A), X, tol=tol, maxiter=200)
    assert_eigenpairs(A, *found, every[:-4:-1], tol)
    options = {"largest": False, "tol": tol, "maxiter": 200}
    found = linalg.lobpcg(A, X, Y=vectors[:, :2], M=lambda R: R / 4, **options)
    assert_eigenpairs(A, *found, every[2:5], tol)
    B = np.diag(rng.uniform(1, 2, N)).astype(dtype)
    expected = scipy.linalg.eigvalsh(A.toarray(), B)[:3]
    assert_eigenpairs(A, *linalg.lobpcg(A, X, B, **options), expected, tol, B)
    with pytest.warns(UserWarning, match="stopped after 3 iterations"):
        *_, norms = linalg.lobpcg(A, X, maxiter=2, tol=tol, retResidualNormsHistory=True)
    assert float(norms[-1].max()) < float(norms[0].max())
    with pytest.raises(ValueError, match="independent"):
        linalg.lobpcg(A, np.ones((N, 2)))


@pytest.mark.parametrize("dtype", [*DTYPES, "int64"])
def test_triangular_solves(both, rng, dtype):
    A, b = (
        (matrix(rng, dtype.replace("int", "float"), False) * 3).astype(dtype),
        values(rng, (N, 3), dtype),
    )
    assert both.spsolve_triangular(scipy.sparse.tril(A, format="csr"), b[:, 0])
    assert both.spsolve_triangular(scipy.sparse.triu(A, format="csc"), b, lower=False)
    assert both.spsolve_triangular(scipy.sparse.tril(A, -1, format="csr"), b, unit_diagonal=True)
    assert not both.spsolve_triangular(scipy.sparse.tril(A, -1, format="csr"), b)
    assert not both.spsolve_triangular(A, b[1:])


@pytest.mark.parametrize("sweeps", [32, 1000])
def test_sweeps_solve_a_triangle_or_hand_it_over(both, rng, as_on_a_gpu, monkeypatch, sweeps):
    monkeypatch.setattr("crosswire.scipy.sparse.linalg.direct.ENTRIES_PER_SWEEP", 1)
    monkeypatch.setattr("crosswire.scipy.sparse.linalg.direct.MOST_SWEEPS", sweeps)
    chain = scipy.sparse.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(90, 90), format="csr")
    assert both.spsolve_triangular(chain, rng.random(90))
    assert both.spsolve_triangular(chain.T, rng.random((90, 2)), lower=False)
    assert not both.spsolve_triangular(scipy.sparse.tril(chain, -1, format="csr"), np.ones(90))


def test_norms(both, rng):
    A = matrix(rng, hermitian=False, shape=(9, 7))
    for order in None, "fro", 1, -1, np.inf, -np.inf:
        assert both.norm(A, order)
    assert both.norm(A, 2, within=1e-6)
    assert both.norm(A, 1, (1, 0))
    for order in None, 1, 3, np.inf, -np.inf:
        assert both.norm(A, order, 1)
    # The dtype of these counts differs between versions of SciPy.
    assert both.run(lambda m, A: m.norm(A, 0, 1).tolist(), A)
    assert not both.norm(A, 3)
    assert not both.norm(np.eye(2))


def test_operators_combine_as_scipys_do(both, rng):
    def products(module, a, x):
        class Doubling(module.LinearOperator):
            def _matmat(self, X):
                return 2 * X

        A, twice = module.aslinearoperator(a), Doubling(a.dtype, (4, 4))
        F = module.LinearOperator((4, 4), lambda v: a @ v, lambda v: a.conj().T @ v)
        made = [A.T, F.H, F.T, (A + 1j * F).H, (A @ F - A / 2).H, (-F) ** 2, A @ twice]
        return [(each @ x, each.matvec(x[:, 0]), each.dtype) for each in made], x.T @ F

    a, x = values(rng, (4, 4), "complex128"), rng.random((4, 3))
    assert both.run(products, a, x)
    assert not both.run(lambda m, a, x: m.aslinearoperator(a) @ x.T, a, x)
    assert not both.run(
        lambda m, a, x: m.LinearOperator((4, 4), lambda v: v).rmatvec(x[:, 0]), a, x
    )
    with pytest.raises(TypeError, match="works on the host"):
        linalg.cg(scipy.sparse.linalg.aslinearoperator(a), x[:, 0])
