"""The ways in which a GPU arranges a user's loops give what the plain loops give."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.bench.kernels.programs import sparse_product


@cw.kernel
def numbered(out):
    for i, j, k in cw.parallel(out.shape[0], range(1, out.shape[1]), range(2, out.shape[2])):
        out[i, j, k] += (i * 1000 + j) * 1000 + k


@pytest.mark.parametrize("shape", [(1, 70, 131), (3, 43, 163), (5, 103, 1002)])
def test_tiles_cover_each_iteration_once(gpu_model, shape):
    out = cw.zeros(shape, dtype=cw.int32)
    assert "column" in numbered.source(out)
    numbered(out)
    i, j, k = np.indices(shape)
    expected = np.where((j >= 1) & (k >= 2), (i * 1000 + j) * 1000 + k, 0)
    np.testing.assert_array_equal(cw.to_numpy(out), expected)


def rows_of_each_length():
    starts = np.arange(12).cumsum().astype(np.int32)
    columns = np.random.default_rng(0).integers(-9, 9, starts[-1], np.int32)
    return starts, columns, np.arange(starts[-1], dtype="f4"), np.arange(9, dtype="f4")


def test_a_loop_in_batches_adds_each_term_once(device):
    starts, columns, values, x = given = rows_of_each_length()
    out = cw.empty(len(starts) - 1, dtype=cw.float32)
    cw.kernel(sparse_product)(*map(cw.asarray, given), out)
    assert out.tolist() == [row.sum() for row in np.split(values * x[columns], starts[1:-1])]


@pytest.mark.parametrize("place", [-11, -8, -5, -1])
def test_a_loop_in_batches_reports_a_bad_index_wherever_it_lies(device, place):
    _, columns, *_ = given = rows_of_each_length()
    columns[place], out = 2**30, cw.empty(11, dtype=cw.float32)
    with pytest.raises(IndexError, match=str(2**30)):
        cw.kernel(sparse_product)(*map(cw.asarray, given), out)
        cw.synchronize(device)


def test_a_kernel_without_a_check_needs_no_report(gpu_model):
    (route,) = cw.explain(numbered, cw.zeros((2, 3, 4), dtype=cw.int32)).routes
    assert not route.kernel.reports
    given = *map(cw.asarray, rows_of_each_length()), cw.empty(11, dtype=cw.float32)
    (route,) = cw.explain(cw.kernel(sparse_product), *given).routes
    assert route.kernel.reports
