"""A product together with the work before and after it, which ``jit`` makes of several ops.

``fused_product(*inputs[, weight], *others, product=, options=, count=, eps=, epilogue=, parts=,
shape=)`` applies the op ``product`` to the first ``count`` operands, with the pairs of ``options``
as its parameters. That op is ``matmul``, ``conv``, ``quant_linear`` or ``expert_linear``. A kernel
for the last checks indices, so it sets `Kernel.reports`.

- Unless ``eps`` is None, the first input is replaced by its float32 ``rms_norm`` with ``weight``,
  which is contiguous.
- The last axis of the product is cut into one or two equal ``parts``, and each is reshaped to
  ``shape``. The ``epilogue`` is a `Program` with one output and no reduction. Its inputs are those
  parts, rounded to the product's dtype, and then ``others``, which broadcast to ``shape``.

No hook is asked. A backend that has `abilities.FusesProducts` answers with its method ``kernel``.
"""

from typing import Any

from crosswire.ops.fused import FUSED
from crosswire.plugin import Call, Device, Op, Program, Shape, Spec


def _rule(op: Op, device: Device, *specs: Spec, **params: Any) -> Call:
    product, count, epilogue = params["product"], params["count"], params["epilogue"]
    plain = product.rule(product, device, *specs[:count], **dict(params["options"]))
    out, operations = plain.outputs[0], plain.operations
    if epilogue:
        out = Spec(device, epilogue.dtypes[epilogue.outputs[0]], params["shape"])
        operations += out.size * len(epilogue.steps)
        first = len(specs) - len(epilogue.inputs) + params["parts"]
        others = zip(specs[first:], epilogue.inputs[params["parts"] :], strict=True)
        specs = (*specs[:first], *[x.dense(dtype) if x.scalar else x for x, dtype in others])
    return Call(op, device, specs, (out,), params, operations=operations)


def _portable(
    *operands: Any,
    product: Op,
    options: tuple[tuple[str, Any], ...],
    count: int,
    eps: float | None,
    epilogue: Program | None,
    parts: int,
    shape: Shape,
) -> Any:
    (x, *inputs), others = operands[:count], operands[count + (eps is not None) :]
    xp = x.__array_namespace__()
    x = x if eps is None else xp.nn.rms_norm(xp.astype(x, xp.float32), operands[count], eps)
    y = xp.apply(product, x, *inputs, **dict(options))
    if epilogue is None:
        return y
    cut = xp.unstack(xp.reshape(y, (-1, parts, y.shape[-1] // parts)), axis=1)
    cut = [xp.reshape(part, shape) for part in cut]
    return xp.apply(FUSED, *cut, *others, program=epilogue, shape=shape)


FUSED_PRODUCT = Op("fused_product", "product", _rule, portable=_portable, exact=True)
