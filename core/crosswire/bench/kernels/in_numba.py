"""The same programs under Numba, with ``prange`` for the outermost loop and no fast math."""

import ast
import inspect
import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from crosswire.plugin import Device

# Numba has no atomics on a CPU, so its users give each thread a histogram of its own.
_HISTOGRAM = """
def histogram(x, out):
    threads, bins = numba.get_num_threads(), len(out)
    own = np.zeros((threads, bins), out.dtype)
    for t in numba.prange(threads):
        for i in range(t * len(x) // threads, (t + 1) * len(x) // threads):
            own[t, min(int(x[i] * np.float32(bins)), bins - 1)] += 1
    out += own.sum(axis=0)
"""


class _Translation(ast.NodeTransformer):
    """Numba's floats are not weak, so literals become float32, as a careful user writes them."""

    def visit_For(self, node: ast.For) -> ast.stmt:
        self.generic_visit(node)
        if not (isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "cw.parallel"):
            return node
        targets = node.target.elts if isinstance(node.target, ast.Tuple) else [node.target]
        body = node.body
        for depth, (target, extent) in reversed(
            [*enumerate(zip(targets, node.iter.args, strict=True))]
        ):
            bounds = ast.unparse(extent).removeprefix("range")
            bounds = bounds if bounds[0] == "(" else f"({bounds})"
            loop = ("range" if depth else "numba.prange") + bounds
            body = [ast.For(target, ast.parse(loop, mode="eval").body, body, [])]
        return body[0]

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return _single(node) if isinstance(node.value, float) else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mult | ast.Div):
            whole = [ast.unparse(x) in ("1", "4", "width") for x in (node.left, node.right)]
            node.left, node.right = (
                _single(x) if w else x for x, w in zip((node.left, node.right), whole, strict=True)
            )
        return node


def _single(node: ast.expr) -> ast.expr:
    return ast.parse(f"np.float32({ast.unparse(node)})", mode="eval").body


def prepared(function: Callable[..., Any], args: list[Any], device: Device) -> tuple[Any, ...]:
    """What runs a program, what waits for it, and its first result."""
    numba, name = import_module("numba"), function.__name__
    tree = _Translation().visit(ast.parse(inspect.getsource(function)))
    if name == "squared_error":  # So long a sum would stall in float32.
        tree.body[0].body[0] = ast.parse("total = 0.0").body[0]
    scope = {"numba": numba, "np": np, "math": math}
    exec(_HISTOGRAM if name == "histogram" else ast.unparse(ast.fix_missing_locations(tree)), scope)
    given = [np.float32(x) if isinstance(x, float) else x for x in args]
    run = partial(numba.njit(parallel=True, error_model="numpy")(scope[name]), *given)
    result = run()
    return run, id, np.array(args[-1] if result is None else result, np.float64)
