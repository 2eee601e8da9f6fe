"""Rewrites a traced kernel for the `Facts` of a call, with fewer checks and narrower integers."""

from collections.abc import Mapping
from typing import Any

from crosswire.lang import control, ir
from crosswire.lang.elementwise import apply, where
from crosswire.lang.loops.copying import Copier
from crosswire.lang.loops.ranges import Facts
from crosswire.lang.values import Value
from crosswire.plugin import DType, failures
from crosswire.plugin.dtypes import bool_, int32, int64, uint32, uint64

_MEMORY = ir.ATOMICS | {"load", "store", "offset"}


class Specializer(Copier):
    """The copy of an int64 may be an int32, which is widened again wherever that is needed."""

    def __init__(self, facts: Facts, parameters: Mapping[ir.Node, ir.Node]) -> None:
        super().__init__(parameters)
        self._facts = facts

    def _as(self, node: ir.Node, dtype: DType) -> ir.Node:
        copy = self.of(node)
        return copy if node.space else self.builder.emit("cast", dtype, copy)

    def like(self, node: ir.Node, model: ir.Node) -> ir.Node:
        return self._as(node, model.dtype)

    def variable(self, node: ir.Variable) -> ir.Variable:
        copy = super().variable(node)
        copy.dtype = int32 if node in self._facts.narrow else node.dtype
        return copy

    def operation(self, node: ir.Operation) -> ir.Node:
        narrow, case = node in self._facts.narrow, self._facts.cases.get(node, "")

        def held(dtype: DType) -> DType:
            return int32 if narrow and dtype == int64 else dtype

        if node.op == "cast":
            return self._as(node.args[0], held(node.dtype))
        args = [self._as(arg, held(arg.dtype)) for arg in node.args]
        if node.op in _MEMORY:
            args[1] = self.of(node.args[1])
        if node.op in ("index", "floor_divide", "remainder"):
            a, b = [Value(arg.dtype, arg) for arg in args]
            if node.op == "index":
                return self._index(a, b, case, node.count).node
            return _divided(node.op, a, b, case).node
        op = node.op.removeprefix("wrapping_") if case == "exact" else node.op
        return self.builder.emit(op, held(node.dtype), *args, count=node.count, space=node.space)

    def _index(self, index: Value, length: Value, case: str, site: int) -> Any:
        plain = (
            where(index < 0, apply("add", index, length), index) if "negative" in case else index
        )
        if "outside" in case:
            bits = uint32 if index.dtype == int32 else uint64

            def fail() -> None:
                word = failures.word(site, apply("minimum", length.astype(int64), failures.LONGEST))
                self.builder.emit("fail", bool_, index.astype(int64).node, word.node)

            control.branch(plain.astype(bits) >= length.astype(bits), fail, lambda: None)
        return plain


def _divided(op: str, a: Value, b: Value, case: str) -> Any:
    if case == "near":
        return where(a >= b, a - b, a if a.kind == "u" else where(a < 0, a + b, a))
    if isinstance(b.node, ir.Constant) and (n := int(b.node.value)) > 0 and n & (n - 1) == 0:
        return a & (n - 1) if op == "remainder" else a >> n.bit_length() - 1
    return apply(op, a, b, promised=case == "exact")
