"""Matrix products and determinants."""

import crosswire as cw
from crosswire_onnx.operators.table import operator
from crosswire_onnx.values import cast, widened


@operator("MatMul")
def matmul(a: cw.Array, b: cw.Array) -> cw.Array:
    return cw.matmul(a, b)


@operator("Gemm")
def gemm(
    a: cw.Array,
    b: cw.Array,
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
    product = cw.matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b)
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
