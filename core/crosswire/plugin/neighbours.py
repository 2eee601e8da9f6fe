"""What a kernel for the op ``fused_product`` does before and after its product.

`crosswire.ops.products` has the op's contract.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from crosswire.plugin.call import Call
from crosswire.plugin.dtypes import float32
from crosswire.plugin.layout import Loops, broadcast_strides, fold
from crosswire.plugin.program import Builder, Program
from crosswire.plugin.spec import Spec


class Neighbours(NamedTuple):
    """A kernel's arguments are the product's inputs, the norm's weight, ``others`` and ``out``."""

    out: Spec
    norm: Spec | None = None
    eps: float = 0.0
    epilogue: Program | None = None
    parts: int = 1
    others: tuple[Spec, ...] = ()

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """Those that follow the product's own."""
        return self.others if self.norm is None else (self.norm, *self.others)

    @property
    def loops(self) -> Loops:
        """Over the output, with the strides of the others and then its own."""
        shape = self.out.shape
        return fold(shape, [broadcast_strides(x, shape) for x in (*self.others, self.out)])

    def gate_and_sum(self) -> tuple[bool, bool] | None:
        """For a kernel that knows only the epilogues of a transformer's layer.

        It says whether the result is ``silu(first part) * second part``, and whether one contiguous
        array is then added, all in float32. It is None for any other epilogue.
        """
        program, gated, added = self.epilogue, self.parts == 2, bool(self.others)
        if program is None:
            return False, False
        is_dense = [x.contiguous and x.size == self.out.size and not x.scalar for x in self.others]
        if is_dense != [True] * added or program.inputs[0] != float32:
            return None
        f, value = Builder(program.inputs), 0
        if gated:
            below = f("add", f("exp", f("negative", 0)), f.constant(1, float32))
            value = f("multiply", f("divide", 0, below), 1)
        value = f("add", value, f.cast(self.parts, float32)) if added else value
        known = f.finish(f.cast(value, self.out.dtype))
        is_known = _tree(known, known.outputs[0]) == _tree(program, program.outputs[0])
        return (gated, added) if is_known else None


def _tree(program: Program, value: int) -> Any:
    """A value's expression, which is the same for either order of a sum or a product."""
    if value < len(program.inputs):
        return value
    op, args, dtype, constant = program.step(value)
    trees = [_tree(program, arg) for arg in args]
    return op, dtype, constant, frozenset(trees) if op in ("add", "multiply") else tuple(trees)


def product_of(call: Call) -> Call:
    """The product at the centre of a ``fused_product``. `neighbours_of` gives the rest."""
    given = call.params
    op, count, eps = given["product"], given["count"], given["eps"]
    product = op.rule(op, call.device, *call.inputs[:count], **dict(given["options"]))
    norm, others = (None if eps is None else call.inputs[count]), count + (eps is not None)
    found = Neighbours(
        call.outputs[0], norm, eps or 0.0, given["epilogue"], given["parts"], call.inputs[others:]
    )
    return replace(product, params={**product.params, "neighbours": found})


def neighbours_of(product: Call) -> Neighbours:
    """A plain product has none."""
    return product.params.get("neighbours") or Neighbours(product.outputs[0])
