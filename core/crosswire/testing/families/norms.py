"""Norms and determinants whose squares or products leave the range of their dtype."""

from collections.abc import Iterator

import numpy as np

from crosswire.plugin import DType, dtypes
from crosswire.plugin.dtypes import complex64, float32, float64
from crosswire.testing.case import Case
from crosswire.testing.samples import Sample

# The first scale of each dtype has subnormal squares, and the second has squares that vanish.
_SCALES: dict[DType, list[float]] = {
    float32: [1e-21, 1e-25, 1e-10, 1, 1e10, 1e20, 1e35],
    float64: [1e-160, 1e-300, 1e-77, 1, 1e77, 1e160, 1e305],
}
_SCALES |= {complex64: _SCALES[float32], dtypes.bfloat16: _SCALES[float32]}
_SCALES[dtypes.complex128] = _SCALES[float64]
_ORDERS = [2, 3, -2, 1, 0.5, 40, np.inf]
_SPECIAL = "[[0, 0], [0, 2], [np.inf, 2], [np.inf, np.inf], [np.nan, 2], [np.nan, np.inf]]"
_POSITIVE = [0, 2, np.inf, np.inf, np.nan, np.nan]
_NEGATIVE = [0, 0, 2, np.inf, np.nan, np.nan]
"""The norms of those rows, for each sign of the order."""


def _scaled(dtype: DType, unit: str, shape: tuple[int, ...]) -> tuple[Sample, np.ndarray]:
    """An array of that shape for each scale, and the scales."""
    scales = _SCALES[dtype]
    turn = "(0.6 + 0.8j)" if dtype.kind == "c" else "1"
    values = f"np.multiply.outer({scales}, {unit} * {turn})"
    return Sample(dtype, (len(scales), *shape), values), np.array(scales)


def _vector_norms(dtype: DType, order: float, length: int) -> Case:
    unit = f"np.resize([3.0, -4.0], {length})"
    x, scales = _scaled(dtype, unit, (length,))

    def expect(values: np.ndarray) -> np.ndarray:
        return scales * np.linalg.vector_norm(values / scales[:, None], axis=1, ord=order)

    code = f"cw.linalg.vector_norm(x, axis=1, ord={order})"
    return Case("vector_norm", code, {"x": x}, 32, expect=expect)


def _matrix_norms(dtype: DType, order: float | str, side: int) -> Case:
    x, scales = _scaled(dtype, f"(np.eye({side}) + np.eye({side}, k=1) / 4)", (side, side))

    def expect(values: np.ndarray) -> np.ndarray:
        return scales * np.linalg.norm(values / scales[:, None, None], order, (1, 2))  # type: ignore[arg-type]

    code = f"cw.linalg.matrix_norm(x, ord={order!r})"
    return Case("matrix_norm", code, {"x": x}, 32 + 2 * side, expect=expect)


def _determinants(dtype: DType, side: int) -> Iterator[Case]:
    """The product of the first pivots overflows or vanishes, and that of all is 1."""
    big = 2.0 ** (1000 if dtypes.real_of(dtype) == float64 else 100)
    diagonal = f"np.diag(np.repeat([{big}, {1 / big}], {side // 2}))"
    x = {"x": Sample(dtype, (2, side, side), f"[{diagonal}, np.flip({diagonal})]")}
    # A library adds up the pivots' logarithms, and rounds each.
    slack = side * np.log(big)
    yield Case("det", "cw.linalg.det(x)", x, slack, expect=1)
    yield Case("slogdet", "cw.linalg.slogdet(x)", x, slack, 1, (1, 0))


def cases(full: bool) -> Iterator[Case]:
    for dtype in _SCALES:
        # A plugin may hand short vectors to a library, and run long ones in its own kernels.
        for length in 2, 3000:
            for order in _ORDERS if full or dtype == float32 else _ORDERS[:2]:
                if abs(order) > 1 or length == 2:  # Else the result itself is out of range.
                    yield _vector_norms(dtype, order, length)
        if full or dtype in (float32, complex64):
            for side in 2, 50:
                for kind in "fro", "nuc", 2, -2, 1:
                    yield _matrix_norms(dtype, kind, side)
            for side in 4, 12:
                yield from _determinants(dtype, side)
    for dtype in float32, float64:
        for copies in 1, 2000:
            special = Sample(dtype, (6 * copies, 2), f"np.tile({_SPECIAL}, ({copies}, 1))")
            for order, answers in (2, _POSITIVE), (3, _POSITIVE), (-2, _NEGATIVE):
                code = f"cw.linalg.vector_norm(x, axis=1, ord={order})"
                yield Case("vector_norm", code, {"x": special}, 4, expect=np.tile(answers, copies))
    for values, norm in ([3e20, 4e20], 5e20), ([3e-25, 4e-25], 5e-25), ([3e38, 3e38], np.inf):
        x = {"x": Sample(float32, (2,), values)}
        yield Case("vector_norm", "cw.linalg.vector_norm(x)", x, 2, expect=norm)
