"""Every kind of kernel compiles with NVRTC, for a card that need not be here."""

import pytest

import crosswire as cw
from crosswire.errors import PluginError
from crosswire.gpu import Source, compiling


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "bfloat16", "float32", "complex128"])
def test_elementwise_kernels_compile_for_each_layout(compiled, blank, dtype):
    x, y = blank((3000, 2000), dtype), blank((2000, 3000), dtype)
    assert compiled(cw.multiply, x, x[0]) == ["elementwise"]
    assert compiled(cw.equal, x[::2, 1::3], x[::2, :1]) == ["elementwise"]
    assert compiled(cw.add, x, y.mT) == ["elementwise, tiled"]


def test_an_array_past_32_bit_indices_compiles(compiled, blank):
    x = blank((2**17, 2**16), "int8")
    assert compiled(cw.add, x, x[0]) == ["elementwise"]
    assert compiled(cw.argmax, x) == ["reduce by rows, split"]


@pytest.mark.parametrize(
    ("shape", "axis", "name"),
    [
        ((10**6, 3), 1, "rows in registers"),
        ((4096, 4096), 1, "rows in registers"),
        ((4096, 1023), 1, "rows in registers"),
        ((500, 4096), 0, "rows in registers"),
        ((9, 2**15), 1, "rows in registers"),
        ((1, 2**24), 1, "rows in parts"),
    ],
)
def test_softmax_compiles_for_each_length_of_row(compiled, blank, shape, axis, name):
    assert compiled(cw.nn.softmax, blank(shape, "float16"), axis=axis) == [name]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(cw.sum, "float32"), (cw.var, "complex64"), (cw.argmin, "float16"), (cw.any, "int8")],
)
def test_reductions_compile_for_each_layout(compiled, blank, function, dtype):
    x = blank((2**12, 2**10, 4), dtype)
    assert compiled(function, x, axis=2) == ["reduce by rows"]
    assert compiled(function, x[1:, 1:, 1]) == ["reduce by rows, split"]
    assert compiled(function, x, axis=(0, 1)) == ["reduce by columns, split"]


def test_a_new_size_compiles_nothing(compiled, blank):
    compiled(cw.exp, blank((1000,)))
    before = compiling.loaded.cache_info().misses
    for size in range(1001, 1100):
        compiled(cw.exp, blank((size,)))
    assert compiling.loaded.cache_info().misses == before


def test_a_kernel_that_does_not_compile_is_named_with_the_compilers_reason(paper_card):
    text = 'extern "C" __global__ void broken(float* x) { *x = missing; }'
    with pytest.raises(PluginError, match=r"(?s)'broken' did not compile.*missing"):
        compiling.loaded(paper_card, Source("broken", text, 1, 1, 0, 0, 0, False))


@pytest.mark.parametrize("dtype", ["int8", "float16", "complex128"])
def test_scans_and_indexing_compile(compiled, blank, dtype):
    x, few, many = blank((10**6, 8), dtype), blank((9,), "int32"), blank((5000,), "int64")
    assert compiled(cw.cumulative_sum, x, axis=1) == ["scan"]
    assert compiled(cw.cumulative_prod, x, axis=0) == ["scan in parts"]
    assert compiled(x.__getitem__, many) == ["gather"]
    assert compiled(x.__setitem__, few, blank((8,), dtype)) == ["scatter"]
    assert compiled(x.__setitem__, (many, many), blank((), dtype)) == ["scatter"]
    each = blank(many.shape, dtype)
    assert compiled(x.__setitem__, (many, many), each) == ["scatter, by a hashed table"]
    assert compiled(cw.segment_sum, x[:5000], many, 7) == ["segment_sum, in shared memory"]
