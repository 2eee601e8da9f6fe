"""Functions that other ops define, and for which a plugin may have one kernel."""

from collections.abc import Iterator

import numpy as np

from crosswire.errors import LinAlgError
from crosswire.plugin import dtypes
from crosswire.testing.case import Case
from crosswire.testing.families import without_raising
from crosswire.testing.samples import LAYOUTS, Sample

_CALLS = {
    "concat": "cw.concat([x, y], axis=1)",
    "stack": "cw.stack([x, y], axis=-1)",
    "roll": "cw.roll(x, (2, -7), axis=(0, 2))",
    "tile": "cw.tile(x, (2, 1, 3))",
    "repeat": "cw.repeat(x, 3, axis=1)",
    "diff": "cw.diff(x, axis=1, n=2)",
    "eye": "cw.eye(4, 6, k=1, dtype=x.dtype)",
    "tril": "cw.tril(x, k=1)",
    "triu": "cw.triu(x, k=-1)",
    "take_along_axis": "cw.take_along_axis(x, i, axis=1)",
    "isin": "cw.isin(x, y[0, 0])",
    "count_nonzero": "cw.count_nonzero(x, axis=1)",
    "tensordot": "cw.tensordot(x, y, axes=((1, 2), (2, 1)))",
    "vecdot": "cw.vecdot(x, y)",
    "einsum": "cw.einsum('bij,bkj->bik', x, y)",
    "cross": "cw.linalg.cross(x[..., :3], y[..., :3])",
    "outer": "cw.linalg.outer(x[0, 0], y[1, 1])",
    "trace": "cw.linalg.trace(x, offset=1)",
    "matrix_power": "cw.linalg.matrix_power(x, 3)",
    "matrix_rank": "cw.linalg.matrix_rank(x)",
    "pinv": "cw.linalg.pinv(x[..., :2])",
    "vector_norm": "cw.linalg.vector_norm(x, axis=1)",
    "matrix_norm": "cw.linalg.matrix_norm(x)",
}


def cases(full: bool) -> Iterator[Case]:
    shape = (4, 6, 6)
    for name, code in _CALLS.items():
        for dtype in (dtypes.float32, dtypes.float64) if full else (dtypes.float32,):
            for layout in LAYOUTS if full else ("dense",):
                samples = dict.fromkeys("xy", Sample(dtype, shape, "whole", layout))
                samples["i"] = Sample(dtypes.int64, shape, "rng.integers(0, 6, shape)")
                yield Case(name, code, samples, slack=32, scale=1)
    yield from _not_finite()


def _not_finite() -> Iterator[Case]:
    answers = {"matrix_rank": [-1, 2], "pinv": [np.full((2, 2), np.nan), np.eye(2)]}
    for bad in np.nan, np.inf:
        samples = {"x": Sample(dtypes.float32, (2, 2, 2), [[[1, bad], [0, 1]], np.eye(2)])}
        for name, answer in answers.items():
            code = f"cw.linalg.{name}(x)"
            yield Case(name, code, samples, raises=LinAlgError)
            yield without_raising(Case(name, code, samples, 8, 1, np.array(answer)))
