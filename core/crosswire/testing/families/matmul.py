"""Matrix products."""

from collections.abc import Iterator

from crosswire.plugin import DType, Shape, dtypes
from crosswire.plugin.dtypes import float16, float32
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH, of_kinds
from crosswire.testing.samples import LAYOUTS, Sample

_SHAPES: list[tuple[Shape, Shape]] = [
    ((37, 131), (131, 29)),
    ((6, 33, 40), (6, 40, 17)),
    ((256, 320), (320, 192)),
    ((1, 700), (700, 300)),
    ((300, 700), (700,)),
    ((9000,), (9000,)),
    ((5, 9, 40), (40,)),
    ((50, 4, 64), (64, 48)),
    ((3, 1, 8, 5), (4, 5, 7)),
    ((HUGE_BATCH, 3, 3), (HUGE_BATCH, 3, 3)),
    ((40, 1), (1, 50)),
    ((4, 0), (0, 5)),
    ((0, 4, 3), (3, 5)),
]


def _product(
    dtype: DType, shapes: tuple[Shape, Shape], layout: str = "dense", code: str = "a @ b"
) -> Case:
    # Rounding errors that all point one way, as in a sum of equal terms, would exceed the slack.
    values = "whole" if layout == "broadcast" and len(shapes[0]) == 1 else "normal"
    samples = {name: Sample(dtype, s, values, layout) for name, s in zip("ab", shapes, strict=True)}
    return Case("matmul", code, samples, 8, lambda a, b: abs(a * 1.0) @ abs(b * 1.0))


def _of_bytes(shapes: tuple[Shape, Shape], layout: str) -> Case:
    a = Sample(dtypes.uint8, shapes[0], "rng.integers(0, 256, shape)")
    b = Sample(dtypes.int8, shapes[1], "rng.integers(-128, 128, shape)", layout)
    return Case("byte_matmul", "cw.matmul(a, b, out_dtype=cw.int32)", {"a": a, "b": b})


def cases(full: bool) -> Iterator[Case]:
    for shapes in _SHAPES:
        yield _product(float32, shapes)
    for layout, shapes in combinations(full, "layouts", list(LAYOUTS), _SHAPES[:3]):
        yield _product(float32, shapes, layout)
    some = [*dtypes.FLOATS, *dtypes.COMPLEXES, dtypes.int8, dtypes.int64]
    every = combinations(
        full, "dtypes", of_kinds("iufc") if full else some, _SHAPES[:9], [*LAYOUTS]
    )
    for dtype, shapes, layout in every:
        yield _product(dtype, shapes, layout)
    yield _product(dtypes.complex64, ((50, 4, 64), (64, 48)), "broadcast")
    widening = "cw.matmul(a, b, out_dtype=cw.float32)"
    for shapes, half in combinations(full, "widening", _SHAPES[:10], dtypes.HALVES):
        yield _product(half, shapes, code=widening)
    for shapes, layout in combinations(
        full, "bytes", _SHAPES if full else _SHAPES[:4], ["transposed", "dense", "offset"]
    ):
        yield _of_bytes(shapes, layout)

    batch = Sample(float32, (6, 33, 40), layout="broadcast")
    yield Case("matmul", "a @ b.mT", {"a": batch, "b": Sample(float32, (6, 17, 40))}, 8, 40)
    exact = {
        "a": Sample(float32, (128, 128), 1024.5),
        "b": Sample(float32, (128, 128), "np.eye(128)"),
    }
    yield Case("matmul", "a @ b", exact, expect=1024.5)
    eights = {"a": Sample(float16, (16, 4096), 8), "b": Sample(float16, (4096, 16), 8)}
    yield Case("matmul", widening, eights, expect=262_144)
    ones = {"a": Sample(float16, (16, 3000), 1), "b": Sample(float16, (3000, 16), 1)}
    yield Case("matmul", "a @ b", ones, expect=3000)
    if full:
        # 10,000 copies of the right operand would take 10 GB.
        code = "cw.ones((10000, 4, 512), dtype=cw.float32) @ cw.ones((512, 512), dtype=cw.float32)"
        yield Case("matmul", code, expect=512, memory=2**29)
