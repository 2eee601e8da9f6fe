"""The kernels that sort and search compile."""

import pytest

import crosswire as cw


@pytest.mark.parametrize(("length", "name"), [(64, "rank"), (1000, "bitonic")])
def test_short_lines_are_sorted_by_kernels_of_their_own(blank, compiled, length, name):
    assert compiled(cw.sort, blank((9, length), "bfloat16"), descending=True) == [name]
    assert compiled(cw.argsort, blank((length, 9), "float64"), axis=0) == [name]


def test_long_lines_are_sorted_by_their_digits(blank, compiled):
    assert compiled(cw.sort, blank((500, 5000), "bfloat16"), descending=True) == ["radix"]
    assert compiled(cw.argsort, blank((1 << 20, 2), "int64"), axis=0) == ["radix, in parts"]


def test_the_kernels_around_cufft_compile(blank):
    (route,) = cw.explain(cw.fft.irfft, blank((3, 40, 40), "complex64")).routes
    assert route.plugin == "cuda" and not route.declined


def test_a_search_is_one_kernel(blank, compiled):
    assert compiled(cw.searchsorted, blank((100,)), blank((7, 7))) == ["search"]
