"""Matrix products and determinants."""

from typing import Any

import crosswire as cw
from crosswire_onnx.operators.table import operator
from crosswire_onnx.values import Weight, cast, is_float, widened


def _lines(b: cw.Array, *, transB: int = 0, **others: Any) -> cw.Array | None:
    return None if b.ndim != 2 or not is_float(b.dtype) else b if transB else b.mT


@operator("MatMul", packs=_lines)
def matmul(a: cw.Array, b: Weight) -> cw.Array:
    return cw.matmul(a, b) if isinstance(b, cw.Array) else cw.nn.linear(a, b)


@operator("Gemm", packs=_lines)
def gemm(
    a: cw.Array,
    b: Weight,
    c: cw.Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> cw.Array:
    if not a.ndim or b.ndim != 2:
        raise ValueError("it needs a tensor with an axis, and a matrix")
    a = a.mT if transA and a.ndim > 1 else a
    lines = b.mT if isinstance(b, cw.Array) and not transB else b
    if c is not None and alpha == beta == 1 and c.shape == lines.shape[:1]:
        return cw.nn.linear(a, lines, c)
    product = cw.nn.linear(a, lines)
    product = product if alpha == 1 else product * alpha
    if c is not None and beta:
        product = product + cw.broadcast_to(c if beta == 1 else c * beta, product.shape)
    return cast(product, a.dtype)


@operator("Einsum")
def einsum(*operands: cw.Array, equation: str) -> cw.Array:
    return cast(cw.einsum(equation.replace(" ", ""), *operands), operands[0].dtype)


@operator("Det")
def determinant(x: cw.Array) -> cw.Array:
    return cast(cw.linalg.det(widened(x)), x.dtype)
