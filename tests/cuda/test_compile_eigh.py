"""Each eigh kernel compiles, in each of its forms."""

import pytest

import crosswire as cw

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "dtype", ["float32", *[pytest.param(t, marks=slow) for t in ("float64", "complex64")]]
)
@pytest.mark.parametrize("shape", [(1000, 3, 3), (100, 20, 20), (12, 500, 500), (200, 900, 900)])
def test_eigh_has_kernels_of_its_own(paper_card, blank, compiled, shape, dtype):
    if (paper_card.info.architecture, shape[-1], dtype) == ("sm_75", 900, "float64"):
        # Its vectors exceed the 64 KiB that a block has there.
        assert cw.explain(cw.linalg.eigh, blank(shape, dtype)).routes[0].kernel.name == "cusolver"
        return
    expected = "jacobi" if shape[-1] == 3 else "divide and conquer"
    assert compiled(cw.linalg.eigh, blank(shape, dtype)) == [expected]


@pytest.mark.parametrize("function", [cw.linalg.eigh, cw.linalg.eigvalsh])
@pytest.mark.parametrize("shape", [(1000, 3, 3), (20, 100, 100)])
def test_the_widest_dtype_compiles(blank, compiled, function, shape):
    assert len(compiled(function, blank(shape, "complex128"))) == 1


@pytest.mark.parametrize("shape", [(1000, 1000), (50, 1025, 1025)])
def test_cusolver_takes_one_large_matrix_and_any_too_large_for_a_block(blank, shape):
    (route,) = cw.explain(cw.linalg.eigh, blank(shape, "float64")).routes
    assert route.kernel.name == "cusolver"
