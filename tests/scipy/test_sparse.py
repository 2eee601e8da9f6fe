"""`crosswire.scipy.sparse` gives SciPy's matrices."""

import operator
import pickle

import numpy as np
import pytest
import scipy.sparse

import crosswire as cw
from crosswire import sparse as core
from crosswire.scipy import sparse
from crosswire.scipy.sparse import members, ordering, rows

MODULE = "sparse"
SLOW = pytest.mark.slow
DTYPES = [
    "float64",
    "bool",
    *[pytest.param(d, marks=SLOW) for d in ("int8", "float32", "complex64")],
]
FORMATS = ["csr", "csc", "coo"]


def triplets(rng, shape=(7, 9), dtype="float64", count=30):
    """Small whole numbers, with duplicates and zeros. Some of their sums cancel."""
    count = count if min(shape) else 0
    data = rng.integers(-2, 3, count) * (1 + 1j if np.dtype(dtype).kind == "c" else 1)
    return data.astype(dtype), tuple(rng.integers(max(n, 1), size=count) for n in shape)


def matrix(rng, shape=(7, 9), dtype="float64", format="csr", count=30):
    """In CSR too, its columns are out of order and repeat."""
    data, (row, col) = triplets(rng, shape, dtype, count)
    if format != "csr":
        return scipy.sparse.coo_array((data, (row, col)), shape).asformat(format)
    indptr = np.sort(row).searchsorted(np.arange(shape[0] + 1))
    return scipy.sparse.csr_array((data, col, indptr), shape)


def holds(both, function, *args, **kwargs):
    return both.run(lambda module, *given: function(*given), *args, **kwargs)


def test_its_csr_array_is_the_cores_and_has_every_member():
    assert sparse.csr_array is cw.sparse.csr_array
    bound = {name for name in vars(core.sparray) if name in members.MEMBERS}
    assert bound == members.MEMBERS.keys()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("format", FORMATS)
def test_every_way_in_and_out(both, rng, format, dtype):
    make = getattr(both, f"{format}_array")
    for shape in (7, 9), (0, 3), (1, 40):
        source = matrix(rng, shape, dtype)
        assert make(triplets(rng, shape, dtype), shape=shape)
        assert make(source.toarray())
        assert make(shape, dtype=dtype)
        for other in FORMATS:
            assert make(source.asformat(other))
        a = source.asformat(format)
        assert holds(both, lambda a: (a.toarray(), a.T, a.tocsc(), a.tocoo(), a.copy().tocsr()), a)
        assert holds(both, lambda a: [a.asformat(f).format for f in FORMATS], a)
    assert make(triplets(rng, dtype=dtype))
    assert make([[1, 0], [0, 2]], dtype="float32")
    assert make((3, 2))


def test_compressed_arrays_are_scipys_and_read_only(both, rng):
    def parts(module, given):
        a, b = module.csr_array(given), module.csc_array(given)
        again = module.csc_array((b.data, b.indices, b.indptr), shape=b.shape)
        flags = a.nnz, a.has_canonical_format, a.has_sorted_indices
        lists = [x.tolist() for m in (a, b) for x in (m.data, m.indices, m.indptr)]
        return again, flags, lists, [x.tolist() for x in a.nonzero()]

    assert both.run(parts, triplets(rng))
    a = sparse.csr_array(matrix(rng))
    assert not a.has_sorted_indices
    assert a.canonical().has_canonical_format
    assert a.canonical(keep_zeros=False).nnz == np.count_nonzero(a.to_scipy().toarray())
    with pytest.raises(ValueError, match="read-only"):
        a.data[0] = 1
    for change in a.eliminate_zeros, a.sum_duplicates, lambda: operator.setitem(a, (0, 0), 1):
        with pytest.raises(TypeError, match="cannot be changed"):
            change()
    both.assert_same(pickle.loads(pickle.dumps(2 * a)), 2 * a.to_scipy())


def test_bad_triplets_are_refused(both):
    for given in ([1], ([3], [0])), ([1], ([0], [-1])), ([1, 2], ([0], [0])):
        assert not both.csr_array(given, shape=(3, 3))
    assert not both.coo_array(([], ([], [])))
    with pytest.raises(TypeError, match="integers"):
        sparse.coo_array(([1], ([0.5], [0])))


WITH_OLDER_MATRICES = """
    a * a.T; a * x; x[:7] * a; a * x[:, None]; 2 * a - a / 4; a.dot(x); (a * a.T) ** 3; a @ x
    ((a * a.T) ** 0).toarray(); a.multiply(a); a.sum(); a.sum(0); a.mean(axis=-1); a.todense()
    a > 0; abs(a); m.find(a)[2].sum()
    a.tocsr()[2]; a.tocsr()[:, -1]; a.tocsr()[1, 2]; a.tocsr()[[0, 2], [1, 1]]; a.tocsr()[1:3, 2:]
    a.tocsr()[1, [0, 3]]; a.tocsr()[[0, 3], 1]; a.getrow(1); a.getcol(2); a.tocsr().getnnz(1) * 1.0
    m.csr_array(a) @ a.T; m.csc_array(a) + a; a - m.coo_array(a); m.csr_matrix(a)
    m.hstack([a, a]); m.vstack([a, m.csr_array(a)]); m.bmat([[a, None], [None, a]]); m.triu(a)
    m.kron(m.eye(2), a); m.kronsum(m.identity(2), m.eye(3, k=1)); m.block_diag((a, a))
    m.diags([1.0, -2, 1], [-1, 0, 1], (9, 9)) * x; m.diags(x); m.tril(a.toarray())
    m.spdiags([x, 2 * x, 3 * x], [-1, 2, 20], 7, 9); m.spdiags(x, 1, (9, 12)); m.issparse(a)
    m.linalg.norm(a); m.linalg.cg(a.T * a + m.eye(9), x, rtol=1e-14)[0]; m.isspmatrix(a)
"""


@pytest.mark.parametrize("format", FORMATS)
def test_the_older_matrices_have_their_own_products_and_axes(both, rng, format):
    def evaluated(m, text, source, x):
        a = getattr(m, f"{format}_matrix")(source, (7, 9))
        result = eval(text, {"m": m, "a": a, "x": x})
        return result, m.issparse(result) and m.isspmatrix(result)

    for text in WITH_OLDER_MATRICES.strip().replace("\n", ";").split(";"):
        assert both.run(evaluated, text, triplets(rng), rng.normal(size=9), within=1e-10), text


def test_an_older_matrix_is_tidied_in_place_and_its_copy_is_not():
    a = sparse.csr_matrix(([1.0, 0, 2, -2], [1, 0, 2, 2], [0, 2, 4]))
    copy = a.copy()
    a.sum_duplicates()
    assert (a.nnz, a.has_canonical_format) == (3, True)
    a.eliminate_zeros()
    assert (a.nnz, copy.nnz) == (1, 4)
    drawn = sparse.random(10, 20, 0.1, random_state=1, data_rvs=np.ones)
    assert (type(drawn), drawn.sum()) == (sparse.coo_matrix, 20)
    with pytest.raises(TypeError, match="cannot be changed"):
        a.data = copy.data


WITH_MATRICES = [operator.add, operator.sub, operator.mul, operator.ne, operator.lt, operator.ge]
WITH_MATRICES += [lambda a, b: a.maximum(b), lambda a, b: a.minimum(b), operator.eq, operator.gt]


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_of_two_matrices(both, rng, dtype):
    for k, function in enumerate(WITH_MATRICES[: 4 if "complex" in dtype else None]):
        for shape, count in ((7, 9), 30), ((7, 9), 0), ((0, 2), 0):
            a, b = matrix(rng, shape, dtype, FORMATS[k % 3]), matrix(rng, shape, dtype, count=count)
            assert holds(both, function, a, b)
    assert holds(both, lambda a, b: (a + b).nnz, *[matrix(rng, dtype=dtype).tocoo() for _ in "ab"])
    assert holds(both, operator.add, matrix(rng, dtype=dtype, format="csc"), matrix(rng))
    assert not holds(both, operator.add, matrix(rng), matrix(rng, (7, 8)))


def test_nan_and_infinity_meet_the_zeros_of_the_other_matrix(both, rng):
    a, b = (matrix(rng, format="csc") for _ in "ab")
    a.data[:2] = np.nan, np.inf
    for function in operator.mul, operator.sub, operator.truediv, lambda a, b: a @ b.T:
        assert holds(both, function, a, b)
    assert holds(both, lambda a: (a.max(), a.sum(1), a * 0), a)


WITH_NUMBERS = [
    lambda a: (2 * a, a * 0.5, a / 4, a + 0, 0 - a, -a, abs(a), a**2, a.power(3, "float64")),
    lambda a: (a > 0, a != 0, a <= 1, a == 1, a.maximum(0), a.minimum(-1), np.float32(2) * a),
    lambda a: (a.sin(), a.sign(), a.expm1(), a.conj(), a.real, a.imag, a.astype("float32")),
    lambda a: (a.reshape(9, 7), a.reshape((-1, 3), order="F"), a.transpose(), a.diagonal(1)),
    lambda a: [(2 * a).format, abs(a).format, a.astype("float32").format, a.size == a.nnz],
]


@pytest.mark.parametrize("dtype", ["float64", "int32", pytest.param("float32", marks=SLOW)])
@pytest.mark.parametrize("format", FORMATS)
def test_arithmetic_with_numbers_and_dense_arrays(both, rng, format, dtype):
    a, dense = matrix(rng, dtype=dtype, format=format), rng.random((7, 9)) + 1
    for function in WITH_NUMBERS:
        assert holds(both, function, a.copy())
    for x in dense, dense[0], dense[:, :1]:
        assert holds(both, lambda a, x: (a + x, x - a, a * x, x * a, a / x, a.multiply(x)), a, x)
    assert holds(both, lambda a, x: (a @ x.T, x.T @ a, a.dot(x[0]), a > x), a, dense)
    assert holds(both, operator.mul, a, matrix(rng, (1, 9)))
    for refused in lambda a: a + 1, lambda a: a**0, bool, lambda a: a.reshape(2, 2):
        assert not holds(both, refused, a)


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_of_two_matrices(both, rng, dtype):
    cases = [(7, 9, 5, 30), (0, 3, 2, 0), (3, 0, 2, 0), (40, 300, 100_000, 1500), (1, 50, 3, 200)]
    for k, (m, n, cols, count) in enumerate(cases):
        a, b = (
            matrix(rng, (m, n), dtype, FORMATS[k % 3], count),
            matrix(rng, (n, cols), dtype, count=count),
        )
        assert holds(both, lambda a, b: (c := a @ b, c.nnz, c.format), a, b)
    assert not holds(both, operator.matmul, matrix(rng), matrix(rng))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("format", FORMATS)
def test_totals_and_extremes(both, rng, format, dtype):
    def extreme(a, name, **options):
        result = getattr(a, name)(**options)
        return result.toarray() if scipy.sparse.issparse(result) else result

    for a in matrix(rng, dtype=dtype, format=format), matrix(rng, (2, 2), dtype, format, 20):
        a.sum_duplicates()
        for axis in None, 0, -1:
            assert holds(both, lambda a, k: (a.sum(k), a.mean(k), a.trace()), a, axis, scale=2)
            assert holds(
                both,
                lambda a, k: (
                    a.count_nonzero(k).tolist() if k is not None else int(a.count_nonzero())
                ),
                a,
                axis,
            )
            for name in () if "complex" in dtype else ("max", "min"):
                assert both.run(
                    lambda _, *args, **named: extreme(*args, **named), a, name, axis=axis
                )
    assert holds(both, lambda a: a.sum(0, "complex128"), a)
    assert holds(both, lambda a: a.sum(1), matrix(rng, (0, 3), dtype, format))
    assert not holds(both, lambda a: a.max(0), matrix(rng, (0, 3), dtype, format))
    assert not holds(both, lambda a: a.sum(2), a)


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_indexing(both, rng, format):
    a, picks, s = matrix(rng, format=format), np.array([5, -1, 0, 5]), np.s_
    keys = [s[2:5], s[:, 3:], s[::-2, 7:1:-3], s[4:4], s[..., :0], s[1, -2], s[[1], :], s[:, [2]]]
    keys += [s[picks], s[1:, picks], s[picks, picks], s[2, picks], np.ix_(picks, picks[1:])]
    keys += [s[rng.random(7) < 0.5], s[:, rng.random(9) < 0.5], s[[], :]]

    def picked(a, key):
        result = a[key]
        return result.toarray() if scipy.sparse.issparse(result) and result.ndim == 1 else result

    for key in keys:
        assert holds(both, picked, a, key)
    assert holds(both, lambda a: a[1:].format, a)
    for key in s[7, 0], s[:, [9]], s[[0, 1], [0, 1, 2]], s[0, 0, 0], s[np.ones(3, bool)]:
        assert not holds(both, picked, a, key)
    with pytest.raises(IndexError, match="integers or booleans"):
        both.placed(a)[[0.5]]
    with pytest.raises(IndexError, match=r"write A\[\[i\]\]"):
        both.placed(a)[0]


def test_diagonals(both, rng):
    lines = [rng.random(n) for n in (4, 5, 3)]
    assert both.diags_array(lines, offsets=[1, 0, -2])
    assert both.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(6, 4), format="csc")
    assert both.diags_array(lines[0].astype("float32"), offsets=-2)
    assert both.diags_array([1, 0, 3], dtype="int32")
    assert both.diags_array([1, 2, 3])
    assert both.diags_array(lines[0], offsets=0, shape=(2, 3))
    for args in {"offsets": [0, 1]}, {"offsets": [0, 0, 1]}, {"offsets": [1, 0, -1]}:
        assert not both.diags_array(lines, **args)
    for args in (3,), (0,), (2, 5):
        assert both.eye_array(*args)
    assert both.eye_array(5, 3, k=1)
    assert both.eye_array(4, 3, k=-2, dtype="bool", format="coo")


def test_blocks(both, rng):
    a, b, c = matrix(rng), matrix(rng, (7, 2), "int32", "coo"), matrix(rng, (3, 9), format="csc")
    assert both.hstack([a, b, a])
    assert both.vstack([a, c], format="csc", dtype="float32")
    assert both.vstack([a])
    assert both.block_array([[a, b], [c, None]])
    assert both.block_array([[None, b], [c, None], [None, None]])
    assert both.block_diag([a, np.ones((2, 2)), b])
    assert both.run(lambda m, c: m.hstack([c, c]).format, c)
    assert not both.hstack([a, c])
    assert not both.vstack([a, b])
    assert both.kron(a, b)
    assert both.kron(np.eye(2), c, format="csc")
    assert both.kronsum(matrix(rng, (3, 3)), matrix(rng, (4, 4)))
    assert not both.kronsum(a, a)
    for k in -1, 0, 20:
        assert both.tril(a, k)
        assert both.triu(c, k, format="csr")
    assert both.run(lambda m, a: [x.tolist() for x in m.find(a)], a)


def test_random_entries_have_different_places(device):
    a = sparse.random_array((50, 40), density=0.3, rng=1, dtype="float32")
    assert (a.format, a.dtype, a.tocsr().nnz) == ("coo", cw.float32, 600)
    assert 0.4 < float(a.data.mean()) < 0.6
    assert (a != sparse.random_array((50, 40), density=0.3, rng=1, dtype="float32")).nnz == 0
    assert sparse.random_array((10**6, 10**6), density=1e-10, format="csr").nnz == 100


def test_large_matrices_are_built_and_transposed_on_the_device(both, rng):
    def facts(module, given, x):
        a = module.csr_array(given, shape=(3000, 100_000))
        b = a.T.tocsr()
        return b @ x, (b + 2 * b)[::2] @ x, b.indices.tolist(), (a @ b) @ x

    assert both.run(facts, triplets(rng, (3000, 100_000), count=400_000), rng.random(3000))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_kernels_for_gpus_do_the_same(both, rng, dtype, as_on_a_gpu):
    for count in 0, 200:
        a, b = (matrix(rng, (9, 40), dtype, count=n) for n in (150, count))
        assert holds(both, lambda a, b: (a + b, a.multiply(b), b != a, a @ b.T, a[[3, 0]]), a, b)
        assert both.kron(a, a[:2])
    assert holds(both, lambda a, b: a.multiply(b * np.inf), a, b)


def test_a_result_is_laid_out_at_its_first_product(device, rng):
    a, x = matrix(rng), rng.random(9)
    ours = sparse.csr_array(sparse.csr_array(a)[1:5])
    for multiply in cw.jit(lambda x: ours @ x, static=True), ours.__matmul__:
        np.testing.assert_allclose(cw.to_numpy(multiply(cw.asarray(x))), a[1:5] @ x)


def test_both_ways_to_transpose_agree(device, rng):
    given = ordering.unpacked(sparse.csr_array(source := matrix(rng)))
    for flipped in ordering._by_sorting(given), ordering._by_counting(given, 3):
        expected = source.tocsc()
        assert flipped.indices.tolist() == expected.indices.tolist()
        assert (rows.packed(flipped).to_scipy() != expected.T).nnz == 0


@pytest.mark.parametrize("format", FORMATS)
def test_under_jit(both, rng, format):
    def work(a, x):
        b = (2 * a).T
        return (b + b * x[:7])[1:] @ x[:7], b.sum(0), (a @ b) @ x[:7], a @ x, b.tocsr().data.sum()

    a, x = matrix(rng, format=format), rng.random(9)
    ours, y = both.placed((a, x))
    jitted = cw.jit(work)
    for _ in range(3):
        both.assert_same(jitted(ours, y), work(a, x))
    captured = both.placed(a)
    both.assert_same(cw.jit(lambda x: captured @ x, static=True)(y), a @ x)
    both.assert_same(captured @ y, a @ x)
