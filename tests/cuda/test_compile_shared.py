"""Users' kernels, and the kernels that all GPUs share, compile as CUDA C++."""

import pytest

import crosswire as cw
from crosswire import testing
from crosswire.bench import kernels
from crosswire.gpu import families
from crosswire.ops.fft import RFFTN
from crosswire.plugin import Kernel
from crosswire.runtime.signature import typed_call


def test_users_kernels_compile(blank, compiled):
    for function, _, args in kernels.cases(1):
        given = [blank(x.shape, x.dtype) if hasattr(x, "shape") else x for x in args]
        assert compiled(cw.kernel(function), *given) == [function.__name__]


CALLS = {
    "tanh": (cw.tanh, "complex64", (999,)),
    "transposed": (lambda x: x + x.T, "bfloat16", (300, 300)),
    "softmax": (cw.nn.softmax, "float16", (512, 1023)),
    "var": (lambda x: cw.var(x, axis=0), "float32", (4096, 512)),
    "scan": (cw.cumulative_sum, "int8", (1 << 22,)),
    "sort": (cw.argsort, "float64", (1 << 20,)),
    "matmul": (cw.matmul, "float32", (1024, 1024), (1024, 1024)),
    "solve": (cw.linalg.solve, "float32", (100, 40, 40), (100, 40, 2)),
    "eigh": (cw.linalg.eigh, "float32", (100, 6, 6)),
    "attention": (cw.nn.attention, "float16", *[(1, 4, 200, 64)] * 3),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_shared_kernel_of_each_kind_compiles(blank, name):
    function, dtype, *shapes = CALLS[name]
    routes = cw.explain(function, *[blank(shape, dtype) for shape in shapes]).routes
    assert {type(families.kernel(route.call)) for route in routes} == {Kernel}


def test_a_convolution_compiles_with_an_epilogue(blank, compiled):
    options = {"stride": (1, 1), "dilation": (1, 1), "padding": ((1, 1), (1, 1)), "groups": 1}

    def block(x, weight, gain):
        def formula(f, y, gain, x):
            return f("add", f("multiply", y, gain), x)

        return testing.fused_product("conv", (x, weight), formula, gain, x, **options)

    shapes = (8, 64, 28, 28), (64, 64, 3, 3), (64, 1, 1)
    (name,) = compiled(block, *[blank(shape, "float16") for shape in shapes])
    assert name.startswith("conv in")


@pytest.mark.parametrize("length", [1000, 1009, 1 << 20])
def test_the_shared_fourier_transforms_compile(blank, length):
    params = {"s": (length,), "axes": (1,), "norm": "backward"}
    assert type(families.kernel(typed_call(RFFTN, [blank((9, length))], params))) is Kernel
