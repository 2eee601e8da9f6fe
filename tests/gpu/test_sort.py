"""Each method of sorting, at the lengths where it changes, and the compaction's edges."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu.sort import radix
from crosswire.ops.sort import FLATNONZERO
from crosswire.runtime.dispatch import apply

on_one_model = pytest.mark.parametrize("gpu_model", ["wide"], indirect=True)
IN_PARTS = 3 * radix.SHORTEST_PART + 1


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def check(by_kernel):
    def argsort_is_stable(name, x, axis=-1):
        got = by_kernel(name, cw.argsort, cw.asarray(x), axis=axis)
        np.testing.assert_array_equal(got, np.argsort(x, axis, stable=True))

    return argsort_is_stable


@on_one_model
@pytest.mark.parametrize(
    ("name", "length"),
    [("rank", 64), ("bitonic", 65), ("bitonic", 2048), ("radix", 2049), ("radix", 4097)],
)
def test_each_method_keeps_the_bits_and_the_order_of_ties(gpu_model, by_kernel, rng, name, length):
    x = rng.choice(np.float32([-0.0, 0.0, np.nan, -np.nan, -np.inf, 1.5]), (2, length, 3))
    expected = np.take_along_axis(x, np.argsort(x, 1, stable=True), 1)
    assert by_kernel(name, cw.sort, cw.asarray(x), axis=1).tobytes() == expected.tobytes()


@pytest.mark.parametrize(("name", "length"), [("radix", 4500), ("radix, in parts", IN_PARTS)])
def test_each_line_takes_the_passes_that_its_own_range_needs(gpu_model, check, rng, name, length):
    for spans in (1, 256), (257, 2**16 + 1), (2**24, 2**32 - 201):
        least = -(2**31) + 200  # Its low byte is not 0, so the first counts are rotated.
        x = np.int32([rng.integers(least, least + span, length) for span in spans])
        x[:, 0], x[:, -1] = least + np.array(spans) - 1, least
        check(name, x)


@pytest.mark.parametrize("gpu_model", ["bare"], indirect=True)
@pytest.mark.parametrize("dtype", [np.uint32, np.int32])
def test_integers_over_their_whole_range_are_sorted_both_ways(gpu_model, by_kernel, rng, dtype):
    x = rng.integers(0, 2**32, 5000).astype(dtype)
    for step in 1, -1:
        got = by_kernel("radix", cw.sort, cw.asarray(x), descending=step < 0)
        np.testing.assert_array_equal(got, np.sort(x)[::step])


@on_one_model
def test_64_bit_keys_carry_their_positions_apart_along_a_strided_line(gpu_model, check, rng):
    check("radix, in parts", rng.choice(rng.normal(size=5000), (IN_PARTS, 2)), axis=0)


@pytest.mark.parametrize("gpu_model", ["bare"], indirect=True)
def test_the_smallest_device_sorts_by_radix_what_does_not_fit_a_network(least_gpu, check, rng):
    check("radix", rng.choice(rng.integers(-(2**63), 2**63, 500), (2, 2000)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", "float16", "uint64"])
def test_the_smallest_device_sorts_a_line_in_parts(least_gpu, by_kernel, check, rng, dtype):
    x = (rng.integers(0, 2, IN_PARTS) * rng.uniform(0, 6e4, IN_PARTS)).astype(dtype)
    check("radix, in parts", x)
    got = by_kernel("radix, in parts", cw.sort, cw.asarray(x), descending=True)
    np.testing.assert_array_equal(got, np.sort(x)[::-1])


@pytest.mark.parametrize("start", [0, 3])
def test_a_mask_of_several_tiles_for_each_group_is_compacted(gpu_model, by_kernel, rng, start):
    mask = rng.random(300_007) < np.linspace(-0.2, 1.2, 300_007)
    expected = np.flatnonzero(mask[start:])
    for count in expected.size, 5000:
        got = by_kernel("compact", apply, FLATNONZERO, cw.asarray(mask)[start:], count=count)
        np.testing.assert_array_equal(got, expected[:count])
