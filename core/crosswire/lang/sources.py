"""Finds the syntax tree of a Python function."""

import __future__

import ast
import copy
import dis
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import TypeAlias

from crosswire.errors import KernelError

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

RUNTIME = "_crosswire"
"""The name by which a rewritten function knows the module `hooks`."""

_FOUND: dict[tuple[str, CodeType], Definition] = {}
_TELLING = ("LOAD_CONST", "LOAD_SMALL_INT", "BINARY_OP", "COMPARE_OP", "LOAD_FAST", "UNARY")


def definition(function: FunctionType) -> Definition:
    """The tree that a function was compiled from. The caller must not change it."""
    code = function.__code__
    if (key := (code.co_filename, code)) not in _FOUND:
        _FOUND[key] = _search(function)
    return _FOUND[key]


def remember(function: FunctionType, tree: Definition) -> None:
    """Give the tree of a function that has come from another process."""
    _FOUND[function.__code__.co_filename, function.__code__] = tree


def compiled(tree: Definition, like: CodeType) -> CodeType:
    """The code of a tree, with the free variables of the function that it came from."""
    inner = copy.copy(tree)
    inner.args = copy.copy(tree.args)
    inner.args.defaults, inner.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    module = ast.parse(f"def outer({', '.join([RUNTIME, *like.co_freevars])}): pass")
    body: list[ast.stmt]
    if isinstance(inner, ast.FunctionDef):
        # Under its own name it would be a local of `outer`, and hide the global that it calls.
        inner.decorator_list, inner.name = [], f"{RUNTIME}_function"
        body = [inner]
    else:
        body = [ast.Expr(inner)]
    module.body[0].body = body  # type: ignore[attr-defined]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(module), like.co_filename, "exec", flags, True)
    return [*nested([*nested(code)][-1])][-1].replace(
        co_name=like.co_name, co_qualname=like.co_qualname
    )


def nested(code: CodeType) -> Iterator[CodeType]:
    """The functions that are defined directly inside another."""
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def _search(function: FunctionType) -> Definition:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not text and code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        text = sys.orig_argv[-len(sys.argv)]
    if not text:
        raise KernelError(
            f"a kernel is compiled from its source, and Python has none for {code.co_name} (from "
            f"{code.co_filename}): define it in a file or a notebook"
        )
    found = _definitions(text).get(code.co_firstlineno, [])
    # pytest compiles `assert` to other code than Python does.
    altered = "@pytest_ar" in _names(code)
    if len(found) == 1 and (altered or (function.__module__ or "").startswith("crosswire.gpu")):
        return found[0]
    for tree in found:
        if _fingerprint(compiled(tree, code)) == _fingerprint(code):
            return tree
    raise KernelError(
        f"{code.co_filename} has changed since {code.co_name} was defined: import it again"
    )


@lru_cache(maxsize=64)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """The functions of a file by their first line, which is that of a decorator if there is one."""
    found: dict[int, list[Definition]] = {}
    try:
        module = ast.parse(text)
    except SyntaxError:
        return found
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *[name for inner in nested(code) for name in _names(inner)]]


def _fingerprint(code: CodeType) -> list[object]:
    """What an edit would change, and what the surrounding module does not."""
    steps = [
        step.argrepr
        for step in dis.get_instructions(code)
        if step.opname.startswith(_TELLING) and not isinstance(step.argval, CodeType)
    ]
    return [steps, code.co_names, *map(_fingerprint, nested(code))]
