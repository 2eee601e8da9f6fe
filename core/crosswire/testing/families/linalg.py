"""Decompositions and solvers. Factors are judged by what they must satisfy."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from crosswire.errors import LinAlgError
from crosswire.plugin import DType, HostArray, Shape, dtypes
from crosswire.plugin.dtypes import float32
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH, without_raising
from crosswire.testing.samples import LAYOUTS, Sample

_SQUARE: list[Shape] = [(50, 3, 3), (2, 3, 17, 17), (70, 70), (5, 1, 1), (0, 3, 3)]
_OBLONG: list[Shape] = [(50, 4, 3), (2, 3, 9, 17), (70, 40), (5, 1, 1), (0, 3, 3)]
# Near the identity, so well conditioned and positive definite, with a determinant near 1.
_NOISE = "(rng.normal(size=shape) + (1j if dtype.kind == 'c' else 0) * rng.normal(size=shape))"
_TAME = f"np.eye(*shape[-2:]) + {_NOISE} * (1 - np.eye(*shape[-2:])) / (8 * shape[-1] ** 0.5)"
_PIVOTING = f"({_TAME})[..., ::-1, :]"
_SPACED = f"{_TAME} + np.eye(shape[-1]) * np.arange(shape[-1])"


def _qr(q: HostArray, r: HostArray) -> tuple[Any, ...]:
    return q @ r, q.conj().mT @ q, np.tril(r, -1)


def _svd(u: HostArray, s: HostArray, vh: HostArray) -> tuple[Any, ...]:
    k = s.shape[-1]
    return s, u[..., :k] * s[..., None, :] @ vh[..., :k, :], u.conj().mT @ u, vh @ vh.conj().mT


def _eigvals(w: HostArray) -> tuple[Any, ...]:
    return np.sort(w.real), np.sort(w.imag)


def _eig(w: HostArray, v: HostArray, x: HostArray) -> tuple[Any, ...]:
    return *_eigvals(w), x @ v - v * w[..., None, :], np.linalg.norm(v, axis=-2)


# The op, its call, its values, and the invariants of its results.
_TABLE: list[tuple[str, str, str, Callable[..., tuple[Any, ...]] | None]] = [
    ("cholesky", "cholesky(x)", _TAME, None),
    ("solve", "solve(x, b)", _PIVOTING, None),
    ("inv", "inv(x)", _PIVOTING, None),
    ("det", "det(x)", _PIVOTING, None),
    ("slogdet", "slogdet(x)", _PIVOTING, None),
    ("qr", "qr(x)", _PIVOTING, _qr),
    ("qr", "qr(x, mode='complete')", _PIVOTING, _qr),
    ("svd", "svd(x)", _PIVOTING, _svd),
    ("svd", "svd(x, full_matrices=False)", _PIVOTING, _svd),
    ("svdvals", "svdvals(x)", _PIVOTING, None),
    ("eig", "eig(x) + (x,)", _SPACED, _eig),
    ("eigvals", "eigvals(x)", _SPACED, _eigvals),
]


def _call(row: tuple[Any, ...], dtype: DType, shape: Shape, layout: str = "dense") -> Case:
    name, code, values, invariants = row
    samples = {"x": Sample(dtype, shape, values, layout)}
    if name == "solve":
        samples["b"] = Sample(dtype, (*shape[:-1], 5), layout=layout)
    side = max(shape[-2:])
    scale = side if name.startswith("eig") else 1
    return Case(name, f"cw.linalg.{code}", samples, 32 + 2 * side, scale, invariants=invariants)


def _raising(case: Case) -> Case:
    return Case(case.op, case.code, case.inputs, raises=LinAlgError)


def _one_cause_each(dtype: DType, shape: Shape) -> Iterator[Case]:
    """A singular matrix raises. A NaN does not, and in a right side it stays in its column."""
    side = shape[-1]
    last_row = f"(np.arange({side})[:, None] == {side - 1})"
    singular = Sample(dtype, shape, f"np.where({last_row}, 0, np.eye({side}))")
    with_nan = Sample(dtype, shape, f"np.where({last_row}, np.nan, np.eye({side}))")
    middle = f"{last_row} & (np.arange(3) == 1)"
    sides = Sample(dtype, (*shape[:-1], 3), f"np.where({middle}, np.nan, {_NOISE})")
    for name, code, _, _ in _TABLE[:3]:
        others = {"b": sides} if name == "solve" else {}
        yield Case(name, f"cw.linalg.{code}", {"x": singular, **others}, raises=LinAlgError)
        yield Case(name, f"cw.linalg.{code}", {"x": with_nan, **others}, expect=np.nan)
    system = {"x": Sample(dtype, shape, _PIVOTING), "b": sides}
    yield Case("solve", "cw.linalg.solve(x, b)", system, 32 + 2 * side, 1, np.linalg.solve)
    yield Case("solve", "cw.linalg.solve(x, b[..., 1:2])", system, expect=np.nan)


def cases(full: bool) -> Iterator[Case]:
    taken = (float32, dtypes.complex64, dtypes.float64, dtypes.complex128)
    for row in _TABLE:
        name, code, values, invariants = row
        shapes = _OBLONG if name in ("qr", "svd", "svdvals") else _SQUARE
        for shape, dtype, layout in combinations(full, code, shapes, taken, list(LAYOUTS)):
            yield _call(row, dtype, shape, layout if len(shape) > 2 else "transposed")
        if full or name in ("cholesky", "solve", "det"):
            yield _call(row, float32, (HUGE_BATCH, 3, 3))
        if name not in ("qr", "det", "slogdet"):
            # One singular or NaN matrix gives NaN, and the rest of its batch is right.
            bad = "np.nan" if name.startswith(("svd", "eig")) else "0"
            spoilt = f"np.where(np.arange(6)[:, None, None] == 2, {bad}, {values})"
            case = _call((name, code, spoilt, invariants), float32, (6, 4, 4))
            yield without_raising(case)
            yield case if name.startswith("svd") else _raising(case)
    # Each size is past the limit of another of our kernels.
    for side, dtype in (3, float32), (12, float32), (12, dtypes.complex64), (130, float32):
        for batch in (), (2,):
            if full or side < 100 or batch:
                yield from _one_cause_each(dtype, (*batch, side, side))
