"""Sparse matrices: construction, errors, and products across the boundaries of tiles."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import crosswire as cw
from crosswire.plugin.csr import TILE

sparse = pytest.importorskip("scipy.sparse")


def with_lengths(lengths, cols, dtype="float32", band=None):
    """Small whole values, so that every sum is exact. Columns are unsorted, with duplicates."""
    rng, lengths = np.random.default_rng(0), np.asarray(lengths)
    indices = rng.integers(band or cols, size=lengths.sum())
    if band:
        indices += np.repeat(np.arange(len(lengths)) * (cols - band) // len(lengths), lengths)
    parts = whole(len(indices), dtype), indices, np.concatenate([[0], np.cumsum(lengths)])
    return sparse.csr_array(parts, shape=(len(lengths), cols))


def whole(shape, dtype="float32"):
    real, imaginary = np.random.default_rng(1).integers(-3, 4, (2, *np.atleast_1d(shape)))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_product(matrix, x):
    result = cw.sparse.csr_array(matrix) @ cw.asarray(x)
    np.testing.assert_array_equal(cw.to_numpy(result), matrix @ x, strict=True)


LENGTHS = {
    "one entry": [1],
    "exactly one tile": [1] * TILE,
    "just over one tile": [8] * (TILE // 8) + [1],
    "every length to 300": range(300),
    "the longest rows that are never cut": [TILE * 3 // 4] * 5,
    "rows of one tile": [TILE - 1, TILE, TILE + 1] * 3,
    "one row of many tiles": [150 * TILE],
    "a long row among short ones": [2] * 3000 + [9 * TILE] + [0, 1] * 900,
    "tiles of empty rows": [0] * (3 * TILE) + [5] + [0] * (2 * TILE),
    "a power law": np.random.default_rng(2).pareto(0.9, 4000).astype(int),
}


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_products_are_right_wherever_the_tiles_are_cut(device, lengths):
    matrix = with_lengths(lengths, 500)
    for shape in (500, (500, 3), (500, 72)):
        assert_product(matrix, whole(shape))


@pytest.mark.parametrize(("longest", "dtype"), [(3, "f"), (8, "f"), (16, "f"), (4, "F")])
def test_rows_that_fit_in_a_vector_are_right(device, longest, dtype):
    matrix, x = with_lengths(np.arange(3001) % (longest + 1), 500, dtype), whole(500, dtype)
    x[0] = np.nan
    assert_product(matrix, x)


@pytest.mark.parametrize("band", [1000, None], ids=["banded", "scattered"])
def test_columns_past_16_bits_are_kept(device, band):
    matrix = with_lengths([3] * 9000 + [3 * TILE], 200_000, band=band)
    assert_product(matrix, whole(200_000))
    assert_product(matrix, whole((200_000, 3)))
    np.testing.assert_array_equal(cw.sparse.csr_array(matrix).to_scipy().indices, matrix.indices)


@pytest.mark.parametrize(
    ("values", "factors"),
    [("complex64", "complex64"), ("float32", "complex64"), ("int8", "int8"), ("bool", "float32")],
)
def test_dtypes_promote_and_integers_wrap_as_in_scipy(device, values, factors):
    matrix = with_lengths([5] * 100 + [3 * TILE], 64, values)
    assert_product(matrix, whole(64, factors) * 41)
    assert_product(matrix, whole((64, 6), factors) * 41)


def test_the_64_bit_layout_of_huge_matrices_gives_the_same_products(device, monkeypatch):
    monkeypatch.setattr("crosswire.functions.packing._INT32_LIMIT", 0)
    matrix = with_lengths([3] * 900 + [3 * TILE], 200_000)
    assert cw.sparse.csr_array(matrix).to_scipy().indptr.tolist() == matrix.indptr.tolist()
    assert_product(matrix, whole(200_000))
    assert_product(matrix, whole((200_000, 3)))


def test_float16_adds_up_in_float32(device):
    ones = np.ones(3000, np.float16)
    matrix = cw.sparse.csr_array((ones, np.arange(3000), [0, 3000]))
    result = matrix @ cw.asarray(ones)
    assert (result.dtype, result.tolist()) == (cw.float16, [3000])


def test_x_may_be_any_view(device):
    matrix, host = with_lengths([4] * 50, 30), whole(4 * 61)
    x, a = cw.asarray(host), cw.sparse.csr_array(matrix)
    views = [(slice(1, 31), (30,)), (slice(60, 0, -2), (30,)), (slice(1, 121), (30, 4))]
    for part, shape in views:
        result = a @ cw.reshape(x[part], shape)
        np.testing.assert_array_equal(cw.to_numpy(result), matrix @ host[part].reshape(shape))


def test_a_nan_reaches_only_the_rows_that_store_its_column(device):
    matrix, x = with_lengths(LENGTHS["a power law"], 500), whole((500, 3))
    x[0] = np.nan
    assert_product(matrix, x[:, 0])
    assert_product(matrix, x)


@pytest.mark.parametrize("shape", [(40, 70), (70, 40), (1, 1), (0, 3), (3, 0)])
def test_transposes_and_diagonals_are_as_in_scipy(device, shape):
    matrix = (
        with_lengths([9] * shape[0], shape[1]) if all(shape) else sparse.csr_array(shape, dtype="f")
    )
    a, y = cw.sparse.csr_array(matrix), whole(shape[0])
    assert (a.shape, a.T.shape, a.nnz, a.dtype, a.device) == (
        shape,
        shape[::-1],
        matrix.nnz,
        cw.float32,
        device,
    )
    np.testing.assert_array_equal(cw.to_numpy(a.T @ cw.asarray(y)), matrix.T @ y)
    for k in (0, 2, -5, 100):
        np.testing.assert_array_equal(cw.to_numpy(a.diagonal(k)), matrix.diagonal(k))


def test_the_diagonal_of_a_row_that_spans_tiles_adds_up_its_duplicates(device):
    matrix = with_lengths([3, 5 * TILE, 0, 9], 4)
    for k in (0, 2):
        result = cw.sparse.csr_array(matrix).diagonal(k)
        np.testing.assert_array_equal(cw.to_numpy(result), matrix.diagonal(k))


def test_a_dense_operand_may_stand_on_the_left(device):
    matrix = with_lengths([4] * 20, 30)
    for x in (whole(20), whole((3, 20))):
        result = cw.asarray(x) @ cw.sparse.csr_array(matrix)
        np.testing.assert_array_equal(cw.to_numpy(result), x @ matrix)


def test_jit_takes_a_matrix_and_its_transpose_as_arguments_or_captured(device):
    matrix, x = with_lengths([4] * 20, 30), whole(30)
    a = cw.sparse.csr_array(matrix)
    given, captured = cw.jit(lambda m, v: m.T @ (m @ v)), cw.jit(lambda v: a.T @ (a @ v))
    for result in (given(a, cw.asarray(x)), captured(cw.asarray(x))):
        np.testing.assert_array_equal(cw.to_numpy(result), matrix.T @ (matrix @ x))


@pytest.fixture(params=["host", "device"])
def checked_anywhere(request, monkeypatch):
    """Small matrices too are laid out by the device's kernel, in the second case."""
    if request.param == "device":
        monkeypatch.setattr("crosswire.functions.packing._ON_DEVICE_FROM", 1)


@pytest.mark.parametrize("index", ["int32", "int64", "uint64"])
@pytest.mark.usefixtures("checked_anywhere")
def test_columns_take_16_bits_unless_one_tile_spans_more(device, index):
    matrix = with_lengths([0] * 3 * TILE + [7] * 3000, 200_000, band=1000)
    matrix.indices = matrix.indices.astype(index)
    for first, width in (matrix.indices[0], 2), (0, 4):
        matrix.indices[0] = first
        a = cw.sparse.csr_array(matrix)
        assert a.__crosswire_flatten__()[0][1].dtype.itemsize == width
        np.testing.assert_array_equal(a.to_scipy().indices, matrix.indices)


@pytest.mark.parametrize("wrong", [-1, 200_000, -(2**31), 2**32 + 5])
@pytest.mark.usefixtures("checked_anywhere")
def test_a_bad_index_is_found_wherever_it_is(device, wrong):
    matrix = with_lengths([7] * 1001, 200_000, band=1000)
    for place in (0, TILE, matrix.nnz - 1):
        indices = matrix.indices.astype("int32" if wrong < 2**31 else "int64")
        indices[place] = wrong
        with pytest.raises(ValueError, match=f"column index {wrong} is out of range"):
            cw.sparse.csr_array((matrix.data, indices, matrix.indptr), matrix.shape)


@pytest.mark.usefixtures("checked_anywhere")
def test_a_matrix_may_be_built_while_a_function_is_traced(device):
    matrix, x = with_lengths([4] * 20, 100_000), whole(100_000)
    result = cw.jit(lambda v: cw.sparse.csr_array(matrix) @ v)(cw.asarray(x))
    np.testing.assert_array_equal(cw.to_numpy(result), matrix @ x)


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_empty_short_and_long_rows_is_right(device, seed):
    rng = np.random.default_rng(seed)
    runs = [(0, 3 * TILE), (0, TILE), (1, TILE), (9, 500), (TILE // 2, 4), (3 * TILE, 2)]
    chosen = rng.choice(runs, rng.integers(1, 7))
    lengths = np.concatenate([rng.integers(most + 1, size=count) for most, count in chosen])
    assert_product(with_lengths(lengths, 500), whole((500, 3)[: 1 + seed % 2]))


def test_a_matrix_survives_moving_and_pickling(device):
    matrix = with_lengths(range(90), 50, "complex64")
    a = cw.sparse.csr_array(matrix.tocoo(), device="reference").to_device(device)
    copy = pickle.loads(pickle.dumps(a))
    assert a.to_device(device) is a
    assert copy.device is device
    np.testing.assert_array_equal(copy.to_scipy().toarray(), matrix.toarray())


def test_the_inputs_are_copied(device):
    parts = np.array([1, 2], np.float32), np.array([1, 0], np.int32), np.array([0, 2], np.int32)
    a = cw.sparse.csr_array(parts)
    assert parts[1].tolist() == [1, 0]
    for part in parts:
        part[:] = 10**6
    assert (a @ cw.asarray([10, 1], dtype=cw.float32)).tolist() == [21]


def test_a_dropped_matrix_frees_its_arrays(device):
    a = cw.sparse.csr_array(with_lengths([3] * 10, 10))
    a @ cw.ones(10, dtype=cw.float32)
    arrays = [weakref.ref(x) for x in a.__crosswire_flatten__()[0]]
    del a
    gc.collect()
    assert [x() for x in arrays] == [None] * 3


@pytest.mark.parametrize(
    ("parts", "shape", "error", "message"),
    [
        (([1], [3], [0, 1]), (1, 3), ValueError, "column index 3 is out of range"),
        (([1], [-1], [0, 1]), (1, 3), ValueError, "column index -1 is out of range"),
        (([1], [2**32], [0, 1]), (1, 3), ValueError, "column index 4294967296 is out of range"),
        (([1, 1], [0, 0], [0, 2, 1, 2]), (3, 1), ValueError, "falls?.* at row 1"),
        (([1], [0], [1, 1]), (1, 1), ValueError, "must run from 0"),
        (([1], [0], [0, 2]), (1, 1), ValueError, "to the number of entries, 1"),
        (([1], [0], [0, 1]), (2, 1), ValueError, "3 elements for 2 rows"),
        (([1, 2], [0], [0, 1]), (1, 1), ValueError, "data has shape"),
        (([1], [0.0], [0, 1]), (1, 1), TypeError, "must hold integers"),
        (([1], [[0]], [0, 1]), (1, 1), ValueError, "one axis"),
        (([1], [0], [0, 1]), (1, 1, 1), ValueError, "two lengths"),
        (np.ones(3), None, TypeError, "made from another, a dense matrix"),
    ],
)
def test_a_bad_matrix_is_refused_at_construction(parts, shape, error, message):
    with pytest.raises(error, match=message):
        cw.sparse.csr_array(parts, shape=shape)


def test_a_bad_factor_is_refused(device):
    a = cw.sparse.csr_array(with_lengths([1, 1], 3))
    for shape in ((2,), (3, 1, 1), ()):
        with pytest.raises(ValueError, match="matrix of 3 rows"):
            a @ cw.ones(shape)
    with pytest.raises(TypeError, match="asarray"):
        a @ np.ones(3)
    if device.backend != "reference":
        with pytest.raises(cw.DeviceMismatchError):
            a @ cw.ones(3, device="reference")
