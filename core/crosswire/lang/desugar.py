"""Replaces ``match``, and ``else`` after a loop, by the simpler statements that they stand for."""

import ast
from itertools import count
from typing import Any


class UnsupportedSyntax(Exception):
    def __init__(self, what: str, node: Any) -> None:
        super().__init__(f"a kernel cannot use {what}")
        self.line: int = node.lineno


class Desugarer(ast.NodeTransformer):
    """With ``asserts``, it also replaces each ``assert`` by a branch that raises."""

    def __init__(self, asserts: bool) -> None:
        self._asserts, self._numbers = asserts, count(1)
        self._flags: list[str | None] = []
        """For each enclosing loop that has an ``else``, the local that says whether it runs."""

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        if result is not node:
            for new in [new for statement in result for new in ast.walk(statement)]:
                if not hasattr(new, "lineno"):
                    ast.copy_location(new, node)
        return result

    def visit_For(self, node: ast.For | ast.While) -> Any:
        otherwise, node.orelse = node.orelse, []
        self._flags.append(flag := f"unbroken__{next(self._numbers)}" if otherwise else None)
        self.generic_visit(node)
        self._flags.pop()
        if flag is None:
            return node
        after = self.generic_visit(ast.If(_load(flag), otherwise, []))
        return [_assignment(flag, ast.Constant(True)), node, after]

    visit_While = visit_For

    def visit_Break(self, node: ast.Break) -> Any:
        flag = self._flags[-1]
        return [_assignment(flag, ast.Constant(False)), node] if flag else node

    def visit_Assert(self, node: ast.Assert) -> Any:
        if not self._asserts:
            return node
        fail = ast.Raise(ast.Call(_load("AssertionError"), [node.msg] if node.msg else [], []))
        return [ast.If(ast.UnaryOp(ast.Not(), node.test), [fail], []) if __debug__ else ast.Pass()]

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        name, rest = f"subject__{next(self._numbers)}", list[ast.stmt]()
        for case in reversed(node.cases):
            pattern, captures = case.pattern, list[ast.stmt]()
            if isinstance(pattern, ast.MatchAs) and pattern.name and not pattern.pattern:
                captures, pattern = [_assignment(pattern.name, _load(name))], ast.MatchAs()
            tests = [_test(pattern, name), *filter(None, [case.guard])]
            branch = ast.If(_joined(ast.And(), tests), case.body, rest)
            rest = [*captures, ast.copy_location(branch, case.pattern)]
        return [_assignment(name, node.subject), *rest]


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _joined(op: ast.boolop, tests: list[ast.expr]) -> ast.expr:
    return ast.BoolOp(op, tests) if tests[1:] else tests[0]


def _test(pattern: ast.pattern, subject: str) -> ast.expr:
    if isinstance(pattern, ast.MatchValue):
        return ast.Compare(_load(subject), [ast.Eq()], [pattern.value])
    if isinstance(pattern, ast.MatchSingleton):
        op = ast.Is() if pattern.value is None else ast.Eq()
        return ast.Compare(_load(subject), [op], [ast.Constant(pattern.value)])
    if isinstance(pattern, ast.MatchOr):
        return _joined(ast.Or(), [_test(each, subject) for each in pattern.patterns])
    if isinstance(pattern, ast.MatchAs) and not (pattern.name or pattern.pattern):
        return ast.Constant(True)
    raise UnsupportedSyntax("this pattern: match single values, or use 'if'", pattern)


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())
