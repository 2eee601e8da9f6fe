"""Calls that no public function makes, for use in a case's code."""

from collections.abc import Callable, Sequence
from typing import Any

from crosswire.ops.checks import broadcast
from crosswire.ops.fused import FUSED
from crosswire.ops.products import FUSED_PRODUCT
from crosswire.plugin.call import OPS
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply


def apply_op(name: str, *operands: Any, **params: Any) -> Any:
    """Run the op of this name."""
    return apply(OPS[name], *operands, **params)


def fused(formula: Callable[..., Any], *operands: Any, axis: int | None = None) -> Any:
    """Run ``formula(builder, *values)`` as one `Program`, as `jit` would.

    Numbers take the first array's dtype. Results that are the same along ``axis`` are stored once.

    >>> print(fused(lambda f, x, y: f("add", f("square", x), y), cw.arange(3), 1))
    [1 2 5]
    """
    arrays = [x for x in operands if isinstance(x, Array)]
    builder = Builder(getattr(x, "dtype", arrays[0].dtype) for x in operands)
    results = formula(builder, *range(len(operands)))
    program = builder.finish(*(results if isinstance(results, tuple) else (results,)))
    per_row = tuple(v for v in program.outputs if program.reduces and v in program.per_row)
    shape = broadcast(*(x.shape for x in arrays))
    return apply(FUSED, *operands, program=program, shape=shape, axis=axis, per_row=per_row)


def fused_product(
    name: str,
    inputs: Sequence[Array],
    formula: Callable[..., Any] | None = None,
    *others: Array,
    norm: tuple[Array, float] | None = None,
    parts: int = 1,
    **options: Any,
) -> Any:
    """Run a product with its neighbours, as `jit` would.

    The epilogue is ``formula(builder, *parts, *others)``, and ``norm`` has a weight and an eps.

    >>> ones, negate = cw.ones((2, 2)), lambda f, y: f("negative", y)
    >>> print(fused_product("matmul", (ones, ones), negate, out_dtype=ones.dtype)[0])
    [-2. -2.]
    """
    op, (weight, eps) = OPS[name], norm or (None, None)
    product = op.rule(op, inputs[0].device, *[x._spec for x in inputs], **options)
    (sums,), epilogue = product.outputs, None
    if formula:
        f = Builder([*[sums.dtype] * parts, *[x.dtype for x in others]])
        epilogue = f.finish(formula(f, *range(parts + len(others))))
    return apply(
        FUSED_PRODUCT,
        *(*inputs, *[weight] * bool(norm), *others),
        product=op,
        options=tuple(product.params.items()),
        count=len(inputs),
        eps=eps,
        epilogue=epilogue,
        parts=parts,
        shape=(*sums.shape[:-1], sums.shape[-1] // parts),
    )
