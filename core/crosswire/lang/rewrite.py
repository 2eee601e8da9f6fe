"""Rewrites a function so that running it traces its control flow.

Python itself evaluates everything else, which is what makes it the template language. Each body of
an ``if`` or a loop becomes an inner function that shares the locals, and `hooks` decides whether to
run it as Python would or to trace it:

    if x > 0:                   def then():
        y = f(x)                    nonlocal y
                                    y = hooks.callee(f)(x)
                                hooks.branch(x > 0, then, None)
"""

import ast
import copy
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from crosswire.lang.desugar import Desugarer, UnsupportedSyntax
from crosswire.lang.sources import RUNTIME, Definition

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NEVER: dict[type[ast.AST], str] = {
    ast.Global: "'global': return the value, or store it in an array",
    ast.Delete: "'del'",
    ast.ClassDef: "a class: define it outside the function",
    ast.AsyncFunctionDef: "'async'",
    **dict.fromkeys([ast.Try, ast.TryStar], "'try': arithmetic raises nothing, so test with 'if'"),
    ast.With: "'with'",
    **dict.fromkeys([ast.Yield, ast.YieldFrom], "'yield': write the loop where it is used"),
    **dict.fromkeys([ast.Import, ast.ImportFrom], "'import': move it out of the function"),
}
_ONLY_IN_TEMPLATES: dict[type[ast.AST], str] = {
    ast.Nonlocal: "'nonlocal': return the new value",
    **dict.fromkeys([ast.Dict, ast.DictComp], "a dict: use a NamedTuple, or a list"),
    **dict.fromkeys([ast.Set, ast.SetComp], "a set: use a tuple"),
}
"""These act while a kernel is traced, which is not what Python would make of them."""
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt"}
_COMPARISONS |= {ast.GtE: "ge", ast.Is: "is_", ast.IsNot: "is_not"}
_PARTIAL = {ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow"}
"""The operators for which Python's own numbers may raise."""


def rewritten(tree: Definition, checked: bool) -> Definition:
    """``checked`` is for a loop-level kernel and the functions that it calls."""
    return _Rewriter(checked).whole(tree)


def assigned(body: Iterable[ast.AST]) -> list[str]:
    """The names that statements bind in their own scope."""
    names: dict[str, None] = {}
    for node in own_nodes(body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names[node.id] = None
        elif isinstance(node, ast.FunctionDef):
            names[node.name] = None
    return [*names]


def own_nodes(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of some statements, but for those inside an inner scope."""
    for node in body:
        yield node
        if not isinstance(node, _SCOPES):
            yield from own_nodes(ast.iter_child_nodes(node))


def parameters(arguments: ast.arguments) -> list[str]:
    starred = [arg for arg in (arguments.vararg, arguments.kwarg) if arg]
    return [
        a.arg for a in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *starred)
    ]


def without_annotations(node: ast.FunctionDef) -> ast.FunctionDef:
    node.returns = None
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return node


def hook(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(_load(RUNTIME), name, ast.Load()), [*args], [])


def binding(name: str, hook_name: str) -> ast.stmt:
    """``name = hook("name", name)``."""
    return ast.Assign(
        [ast.Name(name, ast.Store())], hook(hook_name, ast.Constant(name), _load(name))
    )


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _arguments(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def at(place: ast.AST, statements: list[ast.stmt]) -> list[ast.stmt]:
    """New statements get the first line of what they stand for, which an error then shows."""
    for statement in statements:
        if not hasattr(statement, "lineno"):
            statement.lineno = statement.end_lineno = place.lineno  # type: ignore[attr-defined]
            statement.col_offset = statement.end_col_offset = 0
    return statements


class Expressions(ast.NodeTransformer):
    """Rewrites assignments, calls and the operators that need it, and refuses what cannot be."""

    def __init__(self, checked: bool) -> None:
        self._checked, self._numbers = checked, count()
        self._refused = _NEVER | _ONLY_IN_TEMPLATES if checked else _NEVER
        self._bind = "bind" if checked else "name"

    def visit(self, node: ast.AST) -> Any:
        if what := self._refused.get(type(node)):
            raise UnsupportedSyntax(what, node)
        result = super().visit(node)
        if isinstance(node, ast.stmt):
            return at(node, result if isinstance(result, list) else [result])
        return ast.copy_location(result, node) if isinstance(node, ast.expr) else result

    def each(self, body: Iterable[ast.stmt]) -> list[ast.stmt]:
        return [new for statement in body for new in self.visit(statement)]

    def bindings(self, names: Iterable[str]) -> list[ast.stmt]:
        return [binding(name, self._bind) for name in names]

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        names = assigned(node.targets)
        return [self.generic_visit(node), *self.bindings(names)]  # type: ignore[list-item]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is None:
            return [ast.Pass()]
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        if self._checked and isinstance(node.target, ast.Name):
            value = ast.copy_location(ast.BinOp(_load(node.target.id), node.op, node.value), node)
            return self.visit_Assign(ast.copy_location(ast.Assign([node.target], value), node))
        return [self.generic_visit(node), *self.bindings(assigned([node.target]))]  # type: ignore[list-item]

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = hook(self._bind, ast.Constant(node.target.id), self.visit(node.value))
        return node

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if self._checked and not node.ops[1:] and (op := _COMPARISONS.get(type(node.ops[0]))):
            return hook("compared", ast.Constant(op), node.left, node.comparators[0])
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        return ast.Expr(hook("throw", node.exc or ast.Constant(None))) if self._checked else node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        node.value = node.value and self.unified("return", self.visit(node.value))
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = [self.arm(node, self.visit(arm)) for arm in (node.body, node.orelse)]
        return ast.IfExp(self.visit(node.test), *arms)

    def unified(self, key: str, value: ast.expr) -> ast.expr:
        """In a user's kernel, the values with one key have one type, as those of a local do."""
        return hook("unified", ast.Constant(key), value) if self._checked else value

    def arm(self, choice: ast.IfExp, value: ast.expr) -> ast.expr:
        place = choice.lineno, choice.col_offset, choice.end_col_offset
        return self.unified(f"if at {place}", value)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            raise UnsupportedSyntax(
                "an assignment to an attribute: use a local, or an element of an array", node
            )
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = hook("indexable", node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = hook("checked_callee" if self._checked else "callee", node.func)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if self._checked and (name := _PARTIAL.get(type(node.op))):
            if name == "pow" and isinstance(getattr(node.right, "op", None), ast.USub):
                # In Python `2 ** -k` is a float, and a type cannot depend on the sign of k.
                node.left = ast.BinOp(node.left, ast.Mult(), ast.Constant(1.0))
            return hook("total", ast.Constant(name), node.left, node.right)
        return node

    def whole(self, tree: Definition) -> Definition:
        """A rewritten copy of a function."""
        result = self.visit(Desugarer(asserts=self._checked).visit(copy.deepcopy(tree)))
        return result[0] if isinstance(result, list) else result


class _Rewriter(Expressions):
    """Rewrites control flow too."""

    def _inner(self, body: list[ast.stmt], *given: str) -> tuple[ast.stmt, ast.expr]:
        """A function of these statements that shares the locals, and the name of it."""
        name, shared = f"{RUNTIME}_{next(self._numbers)}", assigned(body)
        head: list[ast.stmt] = [ast.Nonlocal(shared)] if shared else []
        inside = [*head, *self.each(body)] or [ast.Pass()]
        function: Any = ast.FunctionDef(name, _arguments(*given), inside, [], None)
        function.type_params = []
        return function, _load(name)

    def _later(self, value: ast.expr) -> ast.Lambda:
        if any(isinstance(node, ast.NamedExpr) for node in own_nodes([value])):
            raise UnsupportedSyntax("':=' where it may not be evaluated: use a statement", value)
        return ast.Lambda(_arguments(), self.visit(value))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        outer = [s for s in node.body if isinstance(s, ast.Nonlocal)]
        body = [s for s in node.body if not isinstance(s, ast.Nonlocal)]
        given = parameters(node.args)
        others = {*given, *[name for statement in outer for name in statement.names]}
        # An annotation makes a name local without binding it, as `nonlocal` needs.
        declared: list[ast.stmt] = [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1)
            for name in assigned(body)
            if name not in others
        ]
        early = [s for s in body if not isinstance(s, ast.Return)]
        if any(isinstance(part, ast.Return) for part in own_nodes(early)):
            inner, name = self._inner(body)
            body = [inner, ast.Return(hook("returning", name))]
        elif isinstance(body[-1], ast.Return):
            last = body.pop()
            body = [*self.each(body), self.generic_visit(last)]  # type: ignore[list-item]
        else:
            body = self.each(body)
        entry = self.bindings(given) if self._checked else []
        node.body = at(node, [*self.each(outer), *declared, *entry, *body])
        return without_annotations(node)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        super().visit_Return(node)
        return ast.Expr(hook("leave", node.value or ast.Constant(None)))

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return ast.Expr(hook("stop"))

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return ast.Expr(hook("skip"))

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        (then, first), (otherwise, second) = self._inner(node.body), self._inner(node.orelse)
        return [then, otherwise, ast.Expr(hook("branch", self.visit(node.test), first, second))]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        item = f"{RUNTIME}_item"
        unpack = ast.copy_location(ast.Assign([node.target], _load(item)), node.target)
        names = ast.Constant(tuple(assigned([node.target, *node.body])))  # type: ignore[arg-type]
        body, name = self._inner([unpack, *node.body], item)
        return [body, ast.Expr(hook("each", self.visit(node.iter), name, names))]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        negated = ast.copy_location(ast.UnaryOp(ast.Not(), node.test), node.test)
        test = ast.If(negated, at(node, [ast.Break()]), [])
        statements = at(node, [test, *node.body])
        names = ast.Constant(tuple(assigned(statements)))  # type: ignore[arg-type]
        body, name = self._inner(statements)
        return [body, ast.Expr(hook("repeat", name, names))]

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return hook("negation", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = [self._later(arm) for arm in (node.body, node.orelse)]
        for arm in arms:
            arm.body = self.arm(node, arm.body)
        return hook("choice", self.visit(node.test), *arms)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        first, *others = node.values
        rest = ast.copy_location(ast.BoolOp(node.op, others), node) if others[1:] else others[0]
        name = "both" if isinstance(node.op, ast.And) else "either"
        return hook(name, self.visit(first), self._later(rest))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1:
            if isinstance(node.ops[0], ast.In | ast.NotIn):
                found = hook("contains", self.visit(node.left), self.visit(node.comparators[0]))
                return found if isinstance(node.ops[0], ast.In) else hook("negation", found)
            return super().visit_Compare(node)
        # The middle operand is evaluated once, as the argument of a function that has the rest.
        left, middle = (f"{RUNTIME}_{next(self._numbers)}" for _ in range(2))
        tests = [
            ast.Compare(_load(left), node.ops[:1], [_load(middle)]),
            ast.Compare(_load(middle), node.ops[1:], node.comparators[1:]),
        ]
        chain = ast.BoolOp(ast.And(), [ast.copy_location(test, node) for test in tests])
        function = ast.Lambda(_arguments(left, middle), self.visit(ast.copy_location(chain, node)))
        return ast.Call(function, [self.visit(node.left), self.visit(node.comparators[0])], [])
