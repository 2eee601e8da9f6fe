"""Each schedule of the sparse products. Values are small integers, so every sum is exact."""

from operator import matmul

import numpy as np
import pytest
import scipy.sparse

import crosswire as cw
from crosswire.plugin.csr import TILE

on_one_model = pytest.mark.parametrize("gpu_model", ["wide"], indirect=True)
RAGGED = [0, 3 * TILE + 5, *[0] * (TILE + 9), 1, TILE, *range(300), 0]


def numbers(shape, dtype):
    real, imag = np.random.default_rng(1).integers(-3, 4, (2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def matrices(lengths, dtype="float32", cols=400):
    """Ours and SciPy's, with rows of these lengths."""
    indptr = np.r_[0, np.cumsum(lengths)]
    columns = np.random.default_rng(0).integers(0, cols, indptr[-1])
    arrays, shape = (numbers(columns.shape, dtype), columns, indptr), (len(lengths), cols)
    ours = cw.sparse.csr_array(tuple(map(cw.asarray, arrays)), shape=shape)
    return ours, scipy.sparse.csr_array(arrays, shape=shape)


@pytest.mark.parametrize("longest", [15, 16, 256, 257])
def test_rows_of_every_length_are_summed_with_any_number_of_levels(gpu_model, by_kernel, longest):
    (a, right), x = matrices(np.arange(700) % (longest + 1)), numbers((400,), "float32")
    np.testing.assert_array_equal(by_kernel("csr_vector", a.__matmul__, cw.asarray(x)), right @ x)


@pytest.mark.parametrize("width", [(), (12,)])
def test_a_row_that_spans_several_runs_of_tiles_gets_all_its_carries(gpu_model, by_kernel, width):
    (a, right), x = matrices([5, 140 * TILE, 0, 2 * TILE, 1]), numbers((400, *width), "float32")
    got = by_kernel("csr_matrix" if width else "csr_vector", a.__matmul__, cw.asarray(x))
    np.testing.assert_array_equal(got, right @ x)


@on_one_model
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("width", [4, 132])
def test_bands_of_vectors_cover_a_dense_matrix_at_any_address(gpu_model, by_kernel, width, start):
    (a, right), flat = matrices(RAGGED), numbers((400 * width + start,), "float32")
    x = cw.reshape(cw.asarray(flat)[start:], (400, width))
    got = by_kernel("csr_matrix", a.__matmul__, x)
    np.testing.assert_array_equal(got, right @ flat[start:].reshape(400, width))


@pytest.mark.parametrize("gpu_model", ["narrow"], indirect=True)
def test_sums_that_do_not_fit_shared_memory_go_to_scratch(least_gpu, by_kernel):
    (a, right), x = matrices(RAGGED, "complex128"), numbers((400,), "complex128")
    (route,) = cw.explain(matmul, a, cw.asarray(x)).routes
    assert len(route.kernel.scratch) == 2
    np.testing.assert_array_equal(by_kernel("csr_vector", matmul, a, cw.asarray(x)), right @ x)
    np.testing.assert_array_equal(by_kernel("csr_vector", a.diagonal, 3), right.diagonal(3))
