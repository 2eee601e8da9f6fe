"""Runs the statements of a phase inside a group-level kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from crosswire.lang import atomics, ir
from crosswire.lang.builder import current
from crosswire.lang.loops import speculating
from crosswire.lang.loops.copying import Copier
from crosswire.lang.loops.phases import Phase
from crosswire.lang.pointers import Pointer
from crosswire.lang.values import Value
from crosswire.plugin import dtypes


class Inliner(Copier):
    """Making one copies the prelude. A failed index is left in ``report``."""

    def __init__(self, phase: Phase, args: Sequence[Any], report: Pointer | None) -> None:
        given = [arg.base if isinstance(arg, Pointer) else arg.node for arg in args]
        super().__init__(dict(zip(phase.parameters, given, strict=True)))
        for parameter, node in self.nodes.items():
            node.name = parameter.name
        self._report, self._whole = report, ir.Block()
        current().name = phase.name
        self.body(phase.prelude)

    def value(self, node: ir.Node) -> Any:
        return Value(self.of(node).dtype, self.of(node))

    def run(self, body: ir.Body, given: dict[Any, Any], results: dict[Any, Any]) -> list[Any]:
        """Copy a body that may fail. ``results`` has each value to give, and its stand-in then."""
        self.nodes |= {node: value.astype(node.dtype).node for node, value in given.items()}
        for node in given:
            self.nodes[node].name = self.nodes[node].name or node.name
        variables = [ir.Variable(node.dtype, name=node.name) for node in results.values()]
        first = [self.of(node) for node in results.values()]
        self.builder.body += [*variables, ir.Assign([*zip(variables, first, strict=True)])]
        self._whole = whole = ir.Block()
        with self.builder.nested() as whole.body:
            self.body(body)
            whole.body.append(ir.Assign([*zip(variables, map(self.of, results), strict=True)]))
        self.builder.body.append(whole)
        return [Value(variable.dtype, variable) for variable in variables]

    def copy_loop(self, loop: ir.Loop) -> None:
        if loop.range and speculating.suits(loop):
            # The loop itself then takes the last iterations, and any that fails.
            rest = replace(loop.range, start=ir.Variable(loop.range.start.dtype))
            self.nodes[rest.start] = speculating.in_batches(self, loop.range, loop.body)
            loop = ir.Loop(rest, loop.body, unroll=1)
        super().copy_loop(loop)

    def operation(self, node: ir.Operation) -> ir.Node:
        if node.op == "fail":
            assert self._report is not None
            self._report.store([*map(self.value, node.args)])
            self.builder.body.append(ir.Exit(self._whole))
            return ir.Constant(dtypes.bool_, False)
        if node.op in ("atomic_add", "atomic_min", "atomic_max"):
            base, index, value = node.args
            place = Pointer(self.of(base), node.dtype, self.value(index))
            return getattr(atomics, node.op)(place, self.value(value)).node
        return super().operation(node)
