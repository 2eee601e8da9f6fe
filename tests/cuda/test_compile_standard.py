"""The kernels that sort, search and solve small systems compile."""

import pytest

import crosswire as cw


@pytest.mark.parametrize(("length", "name"), [(64, "rank"), (4096, "bitonic")])
def test_short_lines_are_sorted_by_kernels_of_their_own(blank, compiled, length, name):
    assert compiled(cw.sort, blank((9, length), "bfloat16"), descending=True) == [name]
    assert compiled(cw.argsort, blank((length, 9), "float64"), axis=0) == [name]


def test_a_search_is_one_kernel(blank, compiled):
    assert compiled(cw.searchsorted, blank((100,)), blank((7, 7))) == ["search"]


@pytest.mark.parametrize("name", ["solve", "inv", "det", "slogdet", "cholesky"])
def test_a_batch_of_small_systems_is_one_kernel(blank, compiled, name):
    operands = [blank((100, 8, 8), "float64")] * (2 if name == "solve" else 1)
    assert compiled(getattr(cw.linalg, name), *operands) == [name]
