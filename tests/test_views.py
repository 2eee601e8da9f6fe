"""Views, indexing and in-place updates behave as NumPy's."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as nps
from numpy.testing import assert_array_equal

import crosswire as cw

shapes = nps.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def counted(shape):
    host = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    return host, cw.asarray(host, copy=True)


def assert_same(x, host):
    assert_array_equal(cw.to_numpy(x), host, strict=True)


@given(st.data(), shapes)
def test_a_view_of_a_view_reads_and_writes_the_base(device, data, shape):
    host, x = counted(shape)
    host_view, view = host, x
    for _ in range(2):
        key = data.draw(nps.basic_indices(host_view.shape, allow_newaxis=True))
        key = key if isinstance(key, tuple) else (key,)
        key = key if ... in key else (*key, ...)
        order = data.draw(st.permutations(range(host_view[key].ndim)))
        host_view, view = host_view[key].transpose(order), cw.permute_dims(view[key], order)
    assert_same(view, host_view)
    host_view += 100
    view += 100
    assert_same(x, host)


@given(st.data(), nps.array_shapes(min_dims=1, max_dims=3, max_side=6))
def test_reshape_is_a_view_exactly_where_numpys_is(device, data, shape):
    host, x = counted(shape)
    key = tuple(data.draw(st.sampled_from([np.s_[:], np.s_[::2], np.s_[::-1]])) for _ in shape)
    size = host[key].size
    first = data.draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0]))
    host_view, view = host[key].reshape(first, 1, -1), cw.reshape(x[key], (first, 1, -1))
    assert_same(view, host_view)
    host_view[...] = view[...] = -1
    assert_same(x, host)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[:, [0, 2, 0]],
        np.s_[[0, 1], :, [1, -2]],
        np.s_[0, :, [1, 2]],
        np.s_[..., None, [[0], [1]]],
        np.s_[None, [1], ..., 0],
        np.s_[::-1, [[0], [2]], [1, 3]],
        np.s_[:, [True, False, True]],
        np.s_[[]],
        True,
    ],
    ids=str,
)
def test_index_arrays_get_and_set_as_in_numpy(device, key):
    host, x = counted((2, 3, 4))
    assert_same(x[key], host[key])
    values = -1 - np.arange(host[key].size, dtype=np.int32).reshape(host[key].shape)
    host[key] = values
    x[key] = cw.asarray(values)
    assert_same(x, host)


@pytest.mark.parametrize("key", [3, (0, -5), (0, 0, 0), [0, 3], 1.5, (..., ...), [True, False]])
def test_a_bad_index_raises_and_changes_nothing(device, key):
    host, x = counted((3, 4))
    with pytest.raises(IndexError):
        x[key]
    with pytest.raises(IndexError):
        x[key] = 0
    assert_same(x, host)


def test_overlapping_operands_are_read_before_the_write(device):
    host, x = counted((70, 70))
    for array in (host, x):
        array[1:] += array[:-1]
        array += array.mT
        array -= array[0]
        array[...] = array[::-1]
        array[[0, 1]] = array[1::-1]
    assert_same(x, host)


def test_two_arrays_made_from_one_numpy_array_may_overlap(device):
    host = np.arange(5000, dtype=np.int32)
    expected = host[1:] + host[:-1]
    late, early = cw.asarray(host[1:]), cw.asarray(host[:-1])
    late += early
    assert_same(late, expected)


def test_a_broadcast_view_cannot_be_written(device):
    with pytest.raises(ValueError, match="read-only"):
        cw.broadcast_to(cw.zeros(3), (2, 3))[...] = 1


def test_an_in_place_update_keeps_dtype_and_shape(device):
    host, x = counted((3,))
    with pytest.raises(TypeError, match="int32"):
        x += 0.5
    with pytest.raises(ValueError, match="shape"):
        x += cw.ones((2, 3), dtype=cw.int32)
    assert_same(x, host)


def test_a_view_keeps_its_memory_after_the_base_is_dropped(device):
    view = cw.full(2**18, 7, dtype=cw.int32)[5:9]
    others = [cw.zeros(2**18, dtype=cw.int32) for _ in range(3)]
    cw.synchronize(*others)
    assert view.tolist() == [7] * 4
