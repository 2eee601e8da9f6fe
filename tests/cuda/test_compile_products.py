"""Each kernel for sparse and dense products compiles, and is chosen where it should be."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.plugin.csr import Layout
from crosswire.testing import apply_op, fused_product


@pytest.mark.parametrize(
    ("a", "b", "dtype", "expected"),
    [
        ((100_000, 4, 4), (100_000, 4, 4), "float16", "matmul in registers"),
        ((32, 1, 128), (32, 128, 4096), "bfloat16", "matmul in registers"),
        ((2000, 2000), (2000, 2000), "int8", "matmul in tiles of 128 by 128"),
        ((2**22,), (2**22,), "complex128", "dot in parts"),
        ((2**31, 2), (2, 3), "float32", "matmul in registers"),
    ],
)
def test_matmul_has_a_kernel_for_each_kind_of_shape(blank, compiled, a, b, dtype, expected):
    assert compiled(cw.matmul, blank(a, dtype), blank(b, dtype)) == [expected]


@pytest.mark.parametrize(
    ("a", "b"), [((10_000, 4, 512), (512, 512)), ((8, 1, 512, 512), (8, 512, 512))]
)
def test_large_products_go_to_cublas_without_copies(blank, a, b):
    (route,) = cw.explain(cw.matmul, blank(a), blank(b).mT).routes
    assert route.kernel.name == "cuBLAS"


@pytest.mark.parametrize(
    ("rows", "formula", "expected"),
    [
        (4096, lambda f, y: f("abs", y), "matmul, pipelined in 128 by 192"),
        (128, None, "matmul, pipelined in 64 by 64 and 4 shares"),
        (6304, None, "cuBLAS"),
    ],
)
def test_hopper_takes_16_bit_products_where_it_wins(paper_card, blank, rows, formula, expected):
    if paper_card.info.architecture != "sm_90":
        pytest.skip("the pipeline is Hopper's")
    a, b = blank((rows, 3072), "float16"), blank((3072, 768), "float16")
    (route,) = cw.explain(fused_product, "matmul", (a, b), formula, out_dtype=a.dtype).routes
    assert route.kernel.name == expected


@pytest.mark.parametrize(
    ("dtype", "columns", "structure", "longest"),
    [
        ("float32", "uint16", "int32", 7),
        ("complex128", "int32", "int32", 9000),
        ("int8", "int64", "int64", 100),
    ],
)
def test_sparse_kernels_compile(blank, compiled, dtype, columns, structure, longest):
    layout = Layout(rows=1000, cols=1000, tiles=10, longest=longest, split=longest > 7)
    arrays = blank((18_000,), dtype), blank((18_000,), columns), blank((1045,), structure)
    a = cw.sparse.csr_array.__crosswire_unflatten__(arrays, (layout, False))
    assert compiled(lambda: a @ blank((1000,), dtype)) == ["csr_vector"]
    assert compiled(lambda: a @ blank((1000, 8), dtype)) == ["csr_matrix"]
    assert compiled(a.diagonal) == ["csr_vector"]


@pytest.mark.parametrize(("indices", "columns"), [("int32", "uint16"), ("int64", "int32")])
def test_the_kernel_that_lays_out_columns_compiles(blank, compiled, indices, columns):
    operands = blank((18_000,), indices), blank((11,), "int64")
    assert compiled(lambda: apply_op("csr_columns", *operands, dtype=np.dtype(columns))) == [
        "csr_columns"
    ]
