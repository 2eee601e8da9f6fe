"""Copies statements into the kernel that is being built, and folds what has become constant."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from crosswire.lang import ir
from crosswire.lang.builder import current


class Copier:
    """``nodes`` has the copy of each value so far. A subclass changes how some are made."""

    def __init__(self, nodes: Mapping[ir.Node, ir.Node] = {}) -> None:
        self.builder = current()
        self.nodes = dict(nodes)
        self.targets: dict[object, Any] = {}

    def of(self, node: ir.Node) -> ir.Node:
        return node if isinstance(node, ir.Constant) else self.nodes[node]

    def body(self, body: ir.Body) -> None:
        for statement in body:
            getattr(self, f"copy_{type(statement).__name__.lower()}")(statement)

    def nested(self, body: ir.Body) -> ir.Body:
        with self.builder.nested() as copy:
            self.body(body)
        return copy

    def like(self, node: ir.Node, model: ir.Node) -> ir.Node:
        """The copy of a value, to be assigned to or compared with a variable that is a copy."""
        return self.of(node)

    def variable(self, node: ir.Variable) -> ir.Variable:
        copy = self.nodes[node] = ir.Variable(node.dtype, name=node.name)
        return copy

    def operation(self, node: ir.Operation) -> ir.Node:
        args = map(self.of, node.args)
        return self.builder.emit(node.op, node.dtype, *args, count=node.count, space=node.space)

    def copy_operation(self, node: ir.Operation) -> None:
        copy = self.nodes[node] = self.operation(node)
        copy.name = copy.name or node.name

    def copy_variable(self, node: ir.Variable) -> None:
        self.builder.body.append(self.variable(node))

    def copy_buffer(self, node: ir.Buffer) -> None:
        self.builder.body.append(copy := replace(node, visible=True))
        self.nodes[node] = copy

    def copy_assign(self, statement: ir.Assign) -> None:
        variables: list[Any] = [self.of(variable) for variable, _ in statement.pairs]
        values = [
            self.like(value, v) for v, (_, value) in zip(variables, statement.pairs, strict=True)
        ]
        self.builder.body.append(ir.Assign([*zip(variables, values, strict=True)]))

    def copy_if(self, statement: ir.If) -> None:
        condition = self.of(statement.condition)
        copy = self.targets[statement] = ir.If(condition, *map(self.nested, ir.bodies(statement)))
        self.builder.body.append(copy)

    def copy_block(self, block: ir.Block) -> None:
        copy = self.targets[block] = ir.Block()
        copy.body = self.nested(block.body)
        self.builder.body.append(copy)

    def copy_loop(self, loop: ir.Loop) -> None:
        copy = self.targets[loop] = ir.Loop(unroll=loop.unroll)
        if loop.range:
            counter = self.variable(loop.range.counter)
            copy.range = ir.Range(
                counter, *[self.like(node, counter) for node in ir.operands(loop)]
            )
        copy.body = self.nested(loop.body)
        self.builder.body.append(copy)

    def copy_exit(self, statement: ir.Exit) -> None:
        self.builder.body.append(ir.Exit(self.targets[statement.target], statement.again))

    def copy_parallel(self, loop: ir.Parallel) -> None:
        copy = ir.Parallel([*map(self.variable, loop.counters)], [*map(self.of, loop.extents)])
        partials = [self.variable(each.partial) for each in loop.reductions]
        with self.builder.nested() as copy.body:
            self.body(loop.body)
            updated = [*map(self.like, [each.updated for each in loop.reductions], partials)]
        for each, partial, last in zip(loop.reductions, partials, updated, strict=True):
            total = self.variable(each.total)
            copy.reductions.append(ir.Reduction(each.op, each.identity, partial, last, total))
        self.targets[loop] = copy
        self.builder.body.append(copy)
