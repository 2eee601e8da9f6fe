"""Programs as `jit` makes them: chains, several outputs, and reductions along rows."""

from collections.abc import Iterator

import numpy as np

from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import float32, int8
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH, LARGE
from crosswire.testing.samples import LAYOUTS, Sample

_CHAIN = "f('add', f('multiply', f('tanh', x), y), f('multiply', x, c))"
_ROWS = {
    "f('subtract', x, f('max', x))": float32,
    "f('sum', f('multiply', x, x))": dtypes.int64,
    "(f('min', x), f('divide', x, f('mean', f('abs', x))))": float32,
    "f('prod', f('copysign', f.constant(1, cw.float32), x))": float32,
}


def cases(full: bool) -> Iterator[Case]:
    yield from _chains(full)
    yield from _rows(full)
    yield from _random()
    yield Case("fused", "cw.arange(3, 7000, 7)", expect=np.arange(3, 7000, 7))
    yield Case("fused", f"cw.arange({LARGE}, dtype=cw.float32)", expect=np.arange(LARGE))


def _chains(full: bool) -> Iterator[Case]:
    chain = f"fused(lambda f, x, y, c: {_CHAIN}, x, y, 0.5)"
    for layout in LAYOUTS if full else ("dense", "offset", "transposed"):
        for shape in ((37, 131), (1031, 1021)):
            samples = {"x": Sample(float32, shape, layout=layout), "y": Sample(float32, shape[1:])}
            yield Case("fused", chain, samples, slack=8, scale=4)
    for size in ((37, 131), (LARGE,)):
        # Each step is rounded to its dtype, so that fusing changes nothing.
        wraps = "fused(lambda f, x: f('floor_divide', f('add', x, x), x), x)"
        yield Case("fused", wraps, {"x": Sample(int8, size, 100)}, expect=-1)
        for half in dtypes.HALVES if full or len(size) > 1 else ():
            rounds = "fused(lambda f, x, y: f('subtract', f('multiply', x, y), x), x, y)"
            yield Case("fused", rounds, dict.fromkeys("xy", Sample(half, size)))
    several = (
        "fused(lambda f, x, n: (f('less', x, f.constant(0.25, cw.float32), dtype=cw.bool), "
        "f('maximum', x, f.cast(n, cw.float32)), f('add', f('index', dtype=cw.int64), n)), x, n)"
    )
    for layout in ("dense", "transposed"):
        x, n = Sample(float32, (9, 70), "special", layout), Sample("int64", (9, 1), "whole")
        yield Case("fused", several, {"x": x, "n": n})


def _random() -> Iterator[Case]:
    """Generators are programs on 64-bit words, and every device must give the same stream."""
    start = "rng = cw.random.default_rng(7); "
    yield Case("fused", f"{start}rng.random({HUGE_BATCH}, dtype=cw.float32)")
    yield Case("fused", f"{start}rng.integers(-5, 99, 300), rng.integers(-5, 99, 300)")
    yield Case("fused", f"{start}rng.standard_normal(5000, dtype=cw.float32)", slack=16, scale=4)


def _rows(full: bool) -> Iterator[Case]:
    shapes = [((33, 70), 1), ((70, 33), 0), ((3, 50257), 1), ((HUGE_BATCH, 3), 1), ((4, 9, 5), 1)]
    for (shape, axis), formula, layout in combinations(full, "rows", shapes, [*_ROWS], [*LAYOUTS]):
        code = f"fused(lambda f, x: {formula}, x, axis={axis})"
        yield Case("fused", code, {"x": Sample(_ROWS[formula], shape, layout=layout)}, slack=32)
