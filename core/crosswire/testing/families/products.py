"""Products and convolutions with an epilogue, as `jit` makes them, or with packed weights."""

from collections.abc import Iterator
from functools import partial

from crosswire.plugin import DType, Shape
from crosswire.plugin.dtypes import bool_, float16, float32
from crosswire.testing.case import Case
from crosswire.testing.samples import Sample

_RECTIFIED = "lambda f, y, z: f('maximum', f('add', y, z), f.constant(0, f.dtype(y)))"
_MASKED = "lambda f, y, m, z: f.cast(f('where', m, f('multiply', y, z), z), cw.float16)"


def _product(
    left: Shape, right: Shape, other: Shape, dtype: DType = float32, layout: str = "dense"
) -> Case:
    """Whole numbers, so that no order of a sum changes it."""
    a, b = [Sample(dtype, shape, "rng.integers(-2, 3, shape)") for shape in (left, right)]
    samples = {"a": a, "b": b, "z": Sample(dtype, other, layout=layout)}
    code = f"fused_product('matmul', (a, b), {_RECTIFIED}, z, out_dtype=a.dtype)"
    return Case("fused_product", code, samples)


def cases(full: bool) -> Iterator[Case]:
    yield _product((300, 70), (70, 260), (260,))
    yield _product((3, 131, 300), (3, 300, 173), (3, 131, 173), layout="offset")
    yield _product((40, 5000), (5000, 36), (40, 1))
    yield _product((130, 72), (72, 136), (130, 136), float16)
    masked = _product((70, 33), (33, 90), (70, 90), layout="transposed")
    code = f"fused_product('matmul', (a, b), {_MASKED}, m, z, out_dtype=a.dtype)"
    yield Case("fused_product", code, {**masked.inputs, "m": Sample(bool_, (90,))})
    for filters, groups in (48, 1), (12, 12):
        window = _product((2, 12, 30, 28), (filters, 12 // groups, 3, 3), (2, filters, 30, 28))
        options = f"stride=(1, 1), dilation=(1, 1), padding=((1, 1), (1, 1)), {groups=}"
        code = f"fused_product('conv', (a, b), {_RECTIFIED}, z, {options})"
        yield Case("fused_product", code, window.inputs)
    last = _product((2, 9, 8, 24), (16, 3, 3, 24), (16,), float16).inputs
    options = "stride=(2, 1), dilation=(1, 1), padding=((1, 1), (0, 1)), groups=1"
    yield Case("conv_channels_last", f"apply_op('conv_channels_last', a, b, z, {options})", last)
    yield from _in_panels()


def _in_panels() -> Iterator[Case]:
    whole = partial(Sample, float32, values="rng.integers(-2, 3, shape)")
    samples = {"x": whole((2, 9, 7, 20)), "w": whole((1, 3, 2, 20, 16, 1)), "b": whole((13,))}
    how = "filters=13, stride=(2, 1), dilation=(1, 2), padding=((1, 1), (0, 3))"
    yield Case("panel_product", f"apply_op('panel_product', x, w, b, {how})", samples)
