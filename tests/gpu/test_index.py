"""Each schedule of gather, scatter and segment_sum, and its edges."""

import math
from operator import getitem

import numpy as np
import pytest

import crosswire as cw
from crosswire import gpu
from crosswire.gpu.index import gather

on_one_model = pytest.mark.parametrize("gpu_model", ["wide"], indirect=True)
SCATTERS = [
    ("scatter", 5000, 1024),
    ("scatter, by a direct table", 700, 1025),
    ("scatter, by a hashed table", 50_000, 2048),
]
SEGMENT_SUMS = [("segment_sum, in shared memory", 7), ("segment_sum", 1500)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def scattered(x, indices, values):
    x = cw.asarray(x, copy=True)
    x[indices] = values
    return x


@pytest.mark.parametrize("columns", [slice(0, 8), slice(1, 9)])
def test_a_gather_in_batches_stops_at_the_last_row(gpu_model, by_kernel, rng, columns):
    count = gpu.limits(gpu_model).threads * gather.BATCH + 3
    x, rows = rng.integers(0, 2**15, (50, 16), np.int16), rng.integers(-50, 50, count)
    got = by_kernel("gather", getitem, cw.asarray(x)[:, columns], cw.asarray(rows))
    np.testing.assert_array_equal(got, x[rows, columns])


@pytest.mark.parametrize(("name", "length", "count"), SCATTERS)
def test_the_last_of_duplicates_wins_in_each_table(gpu_model, by_kernel, rng, name, length, count):
    # Most places are named once, so that a hashed table is crowded. Some are named from both ends.
    indices = rng.integers(0, length, count)
    indices[rng.integers(0, count, 300)] = indices[:300] - length
    expected = np.full(length, -1, np.int32)
    np.maximum.at(expected, indices, np.arange(count))
    args = (
        cw.full(length, -1, dtype=cw.int32),
        cw.asarray(indices),
        cw.arange(count, dtype=cw.int32),
    )
    np.testing.assert_array_equal(by_kernel(name, scattered, *args), expected)


@on_one_model
@pytest.mark.parametrize(("name", "length", "count"), SCATTERS)
def test_a_scatter_skips_a_bad_index_and_raises(gpu_model, name, length, count):
    indices = np.ones(count, np.int64)
    indices[-1] = 2**32
    x = cw.zeros(length, dtype=cw.int32)
    x[cw.asarray(indices)] = cw.arange(count, dtype=cw.int32)
    with pytest.raises(IndexError, match=f"index {2**32} is out of range .* length {length}"):
        cw.synchronize(gpu_model)
    assert x.tolist() == [0, count - 2] + [0] * (length - 2)


@pytest.mark.parametrize(("name", "count"), SEGMENT_SUMS)
def test_segments_of_any_scale_are_rounded_once(gpu_model, by_kernel, rng, name, count):
    least = -43 if gpu_model.info.subnormals else -30
    ids, scales = rng.integers(0, count, 6000), 10.0 ** np.linspace(least, 35, count)
    x = (rng.integers(-(2**24), 2**24, ids.size) / 2**24 * scales[ids]).astype(np.float32)
    got = by_kernel(name, cw.segment_sum, cw.asarray(x), cw.asarray(ids), count)
    np.testing.assert_array_equal(got, np.bincount(ids, x, count).astype(np.float32))


@on_one_model
def test_terms_far_above_and_below_the_rest_are_rounded_once_with_them(gpu_model, by_kernel, rng):
    count = 1000
    ids, x = rng.integers(0, count, 6000), rng.integers(-(2**24), 2**24, 6000).astype(np.float32)
    x[1::50] /= 2**10
    x[2::50] *= 2**10
    got = by_kernel("segment_sum", cw.segment_sum, cw.asarray(x), cw.asarray(ids), count)
    np.testing.assert_array_equal(got, np.bincount(ids, x, count).astype(np.float32))


@on_one_model
@pytest.mark.parametrize(("name", "count"), SEGMENT_SUMS)
def test_float64_keeps_small_terms_beside_large_ones(gpu_model, by_kernel, rng, name, count):
    ids, small = rng.integers(0, count, 3000), rng.normal(size=3000)
    x, every = np.r_[[1e12] * count, small, [-1e12] * count] * 1e-290, np.arange(count)
    ids = np.r_[every, ids, every]
    got = by_kernel(name, cw.segment_sum, cw.asarray(x), cw.asarray(ids), count)
    np.testing.assert_allclose(got, [math.fsum(x[ids == k]) for k in every], 1e-15, 1e-306)


@on_one_model
@pytest.mark.parametrize(("name", "count"), SEGMENT_SUMS)
def test_infinities_and_nans_stay_in_their_own_segments(gpu_model, by_kernel, name, count):
    x, ids = np.ones(3000, np.float32), np.arange(3000) % count
    x[[0, 1, 2, 2 + count, 3]] = np.inf, -np.inf, np.inf, -np.inf, np.nan
    got = by_kernel(name, cw.segment_sum, cw.asarray(x), cw.asarray(ids), count)
    np.testing.assert_array_equal(got, np.bincount(ids, x))


@pytest.mark.parametrize("gpu_model", ["bare"], indirect=True)
@pytest.mark.parametrize(("name", "count"), SEGMENT_SUMS)
def test_sums_carry_between_words_without_64_bit_atomics(least_gpu, by_kernel, rng, name, count):
    assert not gpu.limits(least_gpu).target.has("atomic_add", cw.uint64)
    x, ids = rng.integers(-(2**63), 2**63, 6000), rng.integers(-count, count, 6000)
    expected = np.zeros(count, np.int64)
    np.add.at(expected, ids, x)
    got = by_kernel(name, cw.segment_sum, cw.asarray(x), cw.asarray(ids), count)
    np.testing.assert_array_equal(got, expected)
