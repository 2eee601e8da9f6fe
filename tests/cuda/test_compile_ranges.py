"""The kernels that keep their partial results in range compile with NVRTC."""

import pytest

import crosswire as cw
from crosswire.testing import fused


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (cw.prod, "float32"),
        (cw.prod, "complex128"),
        (cw.std, "float64"),
        (cw.std, "complex128"),
        (cw.mean, "bfloat16"),
        (cw.mean, "complex64"),
    ],
)
def test_reductions_compile_along_and_across_rows(compiled, blank, function, dtype):
    x = blank((2**12, 2**10 + 1), dtype)
    assert compiled(function, x, axis=1) == ["reduce by rows"]
    assert compiled(function, x[:, :50], axis=1) == ["reduce by rows"]
    assert compiled(function, x[:, :8], axis=0)[0].startswith("reduce by columns")


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("shape", "name"), [((300, 500), "reduce by rows"), ((1, 2**24), "reduce by rows, split")]
)
def test_a_product_in_a_program_compiles(compiled, blank, shape, name, dtype):
    def product(x):
        return fused(lambda f, x: f("prod", x), x, axis=1)

    assert compiled(product, blank(shape, dtype)) == [name]


@pytest.mark.parametrize("function", [cw.nn.rms_norm, cw.nn.layer_norm])
@pytest.mark.parametrize("eps", [1e-5, 0.0])
def test_norms_compile(compiled, blank, function, eps):
    assert compiled(function, blank((300, 500)), eps=eps) == ["rows in registers"]


@pytest.mark.parametrize(("given", "wanted"), [("float16", "int8"), ("float64", "uint64")])
def test_saturating_casts_compile(compiled, blank, given, wanted):
    assert compiled(cw.astype, blank((999,), given), wanted) == ["elementwise"]
