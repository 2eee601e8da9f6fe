"""Hermitian eigenproblems. The samples are not symmetric, as only the lower triangle is read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from crosswire.plugin import DType, HostArray, Shape, dtypes
from crosswire.plugin.dtypes import complex64, complex128, float32, float64
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH
from crosswire.testing.samples import LAYOUTS, Sample

_SHAPES: list[Shape] = [
    (300, 3, 3),
    (300, 2, 2),
    (7, 1, 1),
    (2, 70, 4, 4),
    (70, 8, 8),
    (40, 13, 13),
    (20, 32, 32),
    (20, 33, 33),
    (5, 64, 64),
    (150, 150),
    (3, 3),
    (0, 3, 3),
    (HUGE_BATCH, 3, 3),
]
_NOISE = "rng.normal(size=shape)"
_ONE_MATRIX = "(np.arange(shape[0]) == {})[:, None, None] & np.eye(shape[1], k=-1, dtype=bool)"
_HARD = [
    f"np.where({_ONE_MATRIX.format(3)}, np.nan, {_NOISE})",
    f"np.where({_ONE_MATRIX.format(5)}, np.inf, {_NOISE})",
    f"np.where(np.tri(shape[1]), {_NOISE}, np.nan)",
    f"1e30 * {_NOISE}",
    f"1e-30 * {_NOISE}",
    "0",
    "np.eye(shape[1])",
    "(v := rng.normal(size=(*shape[:2], 1))) * v.mT",
    f"(q := np.linalg.qr({_NOISE})[0]) * (1 + np.arange(shape[1]) // 2 % 2) @ q.mT",
]


def _invariants(values: HostArray, vectors: HostArray) -> tuple[HostArray, ...]:
    adjoint = vectors.conj().mT
    return values, vectors * values[..., None, :] @ adjoint, adjoint @ vectors


def _norm(x: HostArray) -> Any:
    """A bound on each matrix's eigenvalues, to which errors are in proportion."""
    return 2 * np.linalg.norm(np.tril(x), axis=(-2, -1))[..., None]


def _both(dtype: DType, shape: Shape, values: str = "normal", layout: str = "dense") -> list[Case]:
    x = {"x": Sample(dtype, shape, values, layout)}
    slack = 16 + 2 * shape[-1]
    return [
        Case(
            "eigh",
            "cw.linalg.eigh(x)",
            x,
            4 if dtype in dtypes.HALVES else slack,
            lambda x: (_norm(x), _norm(x)[..., None], 1),
            invariants=_invariants,
        ),
        Case("eigvalsh", "cw.linalg.eigvalsh(x)", x, slack, _norm),
    ]


def cases(full: bool) -> Iterator[Case]:
    for shape in _SHAPES:
        yield from _both(float32, shape)[: 2 if full or shape[-1] in (3, 33) else 1]
    others = (float64, complex64, complex128, *dtypes.HALVES)
    for dtype, shape in combinations(
        full, "eigh", others, _SHAPES if full else _SHAPES[:1] + _SHAPES[4:7:2]
    ):
        yield from _both(dtype, shape)
    for layout, side in combinations(full, "layouts", list(LAYOUTS), (3, 8)):
        yield _both(float32, (70, side, side), layout=layout)[0]
    for values in _HARD:
        for side in (2, 3, 4, 8, 32, 33, 64, 150) if full else (3, 8, 33):
            yield from _both(float32, (9, side, side), values)[: 2 if full or side == 3 else 1]
    million = {"x": Sample(float32, (1_000_000, 2, 2), [[2, 0], [1, 2]])}
    yield Case("eigvalsh", "cw.linalg.eigvalsh(x)", million, 16, expect=[1, 3], memory=2**27)
