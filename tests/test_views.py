"""Views, indexing and in-place updates behave as NumPy's."""

import math
import pickle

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


def shuffle(x):
    x[0], x[1] = x[1], x[0]
    total, *others = x
    total += others[0]
    x[2, ...] += total
    return total


@pytest.mark.parametrize("run", [shuffle, cw.jit(shuffle)], ids=["eager", "jit"])
def test_one_element_is_a_copy_as_numpys_scalar_is(device, run):
    host, x = counted((3,))
    assert_same(run(x), shuffle(host))
    assert_same(x, host)


def waves(shape):
    host = np.arange(2 * math.prod(shape), dtype=np.float32).view(np.complex64).reshape(shape)
    return host, cw.asarray(host, copy=True)


def stir(z):
    before = z + 0
    z.imag = z.real[::-1] * 2 - z.imag
    z.real += 1
    z[..., 1:].imag[...] = 5
    fresh = z * 1j
    fresh.real[...] = 7
    z *= 2
    return before, fresh, fresh.imag, z.real + z.imag, z.T.imag


@pytest.mark.parametrize("run", [stir, cw.jit(stir)], ids=["eager", "jit"])
@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:, ::-2], np.s_[2, 3:4]], ids=str)
def test_real_and_imag_are_views_that_see_and_make_writes(device, run, key):
    host, z = waves((3, 4))
    for _ in range(3):
        for ours, theirs in zip(run(z[key]), stir(host[key]), strict=True):
            assert_same(ours, theirs)
        assert_same(z, host)


def test_a_jitted_write_to_a_component_is_seen_through_another_argument(device):
    def bump(part, whole):
        part += 1
        return whole + 0

    host, z = waves((4,))
    assert_same(cw.jit(bump)(z.imag, z), bump(host.imag, host))
    assert_same(cw.jit(lambda part: bump(part, z))(z.real), bump(host.real, host))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("wrap", [lambda f: f, cw.jit], ids=["eager", "jit"])
def test_the_components_of_a_sharded_array_are_views_too(device, axis, wrap):
    def update(z, imag):
        z.real += z.imag
        return z.T.imag * 2, imag.imag

    host, z = waves((5, 6))
    z = cw.shard(z, [device] * 2, axis=axis, weights=[1, 2])
    for ours, theirs in zip(wrap(update)(z, z.imag), update(host, host.imag), strict=True):
        assert_same(ours, theirs)
    assert_same(z, host)


def test_a_component_is_exported_and_pickled_as_its_own_values(device):
    host, z = waves((3, 4))
    assert_same(pickle.loads(pickle.dumps(z[1:].imag)), host[1:].imag)
    assert_array_equal(np.from_dlpack(z[1:].imag, device="cpu"), host[1:].imag, strict=True)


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
