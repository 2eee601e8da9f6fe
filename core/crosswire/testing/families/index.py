"""Getting and setting through integer arrays."""

from collections.abc import Iterator

from crosswire.plugin import Shape, dtypes
from crosswire.plugin.dtypes import float32, int32, int64
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH, LARGE
from crosswire.testing.samples import LAYOUTS, WRITABLE_LAYOUTS, Sample

_SIDE = 23
# The key, the shapes of i and j, and the shape that it selects from a cube.
_KEYS: list[tuple[str, Shape, Shape, Shape]] = [
    ("i", (40,), (), (40, _SIDE, _SIDE)),
    (":, i", (5, 8), (), (_SIDE, 5, 8, _SIDE)),
    ("..., i", (40,), (), (_SIDE, _SIDE, 40)),
    ("i, j", (9, 1), (7,), (9, 7, _SIDE)),
    ("i, :, j", (40,), (40,), (40, _SIDE)),
]


def _index(shape: Shape, length: int, dtype: object = int64, layout: str = "dense") -> Sample:
    return Sample(dtype, shape, f"rng.integers(-{length}, {length}, shape)", layout)


def cases(full: bool) -> Iterator[Case]:
    sizes = (dtypes.bool_, dtypes.bfloat16, float32, int64, dtypes.complex128)
    held, cube = dtypes.ALL if full else sizes, (_SIDE,) * 3
    for dtype, (key, i, j, selected), layout, integer in combinations(
        full, "index", held, _KEYS, WRITABLE_LAYOUTS, (int32, int64)
    ):
        samples = {
            "x": Sample(dtype, cube, "special", layout),
            "i": _index(i, _SIDE, integer, layout),
            "j": _index(j, _SIDE, integer),
        }
        yield Case("gather", f"x[{key}]", samples, signed_zeros=True)
        yield Case("scatter", f"x[{key}] = v; x", {**samples, "v": Sample(dtype, selected)})
    for layout in LAYOUTS:
        samples = {"x": Sample(float32, (50, 64), layout=layout), "i": _index((70,), 50)}
        yield Case("gather", "x[i]", samples)
    for shape, count in (((5000,), LARGE), ((900, 16), HUGE_BATCH), ((9, 4), 0)):
        samples = {"x": Sample(float32, shape), "i": _index((count,), shape[0])}
        yield Case("gather", "x[i]", samples)
        yield Case("scatter", "x[i] = v; x", {**samples, "v": Sample(float32, (count, *shape[1:]))})
    yield from _segments(full)
    yield from _known_answers()


def _segments(full: bool) -> Iterator[Case]:
    sizes = [((300, 7), 20), ((5000,), 9000), ((HUGE_BATCH, 2), 1), ((900, 130), 50), ((0, 3), 4)]
    added = dtypes.ALL if full else (float32, dtypes.float16, float32, int32)
    for (shape, count), dtype, layout in combinations(full, "ids", sizes, added, list(LAYOUTS)):
        samples = {"x": Sample(dtype, shape, "whole", layout), "i": _index(shape[:1], count)}
        yield Case("segment_sum", f"cw.segment_sum(x, i, {count})", samples)
    samples = {"x": Sample(float32, (3,)), "i": Sample(int64, (3,), [0, 4, 1])}
    yield Case("segment_sum", "cw.segment_sum(x, i, 4)", samples, raises=IndexError)


def _known_answers() -> Iterator[Case]:
    x = Sample(float32, (5,), 0)
    for wrong in (5, -6, 2**32 + 1):
        samples = {"x": x, "i": Sample(int64, (3,), [0, wrong, 1])}
        yield Case("gather", "x[i]", samples, raises=IndexError)
        yield Case("scatter", "x[i] = 1; x", samples, raises=IndexError)
    yield Case("gather", "x[[0, 5]]", {"x": x}, raises=IndexError)
    yield Case("scatter", "x[[0, 5]] = 1; x", {"x": x}, raises=IndexError)
    counting = Sample(float32, (HUGE_BATCH,), "np.arange(*shape)")
    samples = {"x": x, "i": Sample(int64, (HUGE_BATCH,), 2), "v": counting}
    yield Case("scatter", "x[i] = v; x", samples, expect=[0, 0, HUGE_BATCH - 1, 0, 0])
