"""Runs one node: brings its operands to where its operator computes, and calls it."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from typing import Any

import numpy as np
import onnx

import crosswire as cw
from crosswire_onnx.errors import NodeError, UnsupportedModelError
from crosswire_onnx.graph import Node
from crosswire_onnx.layouts import pointwise
from crosswire_onnx.values import (
    CARRIERS,
    Host,
    Narrow,
    Value,
    Weight,
    carried,
    download,
    is_foldable,
    is_text,
    upload,
)

Env = MutableMapping[str, Value]

_PLAIN_TYPES = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for dtype in (*"?bBhHiIqQefd", cw.bfloat16)
}
_TENSORS = np.ndarray, cw.Array


class Step:
    """A node with its constant operands.

    ``bound`` gives, from the values that are at hand, the attributes that stand for subgraphs.
    """

    def __init__(
        self,
        node: Node,
        constants: Mapping[int, Value],
        bound: Callable[[Env], dict[str, Any]] | None = None,
    ) -> None:
        self.node, self._bound, operator = node, bound, node.operator
        self._operands = [constants.get(i) for i in range(len(node.inputs))]
        self._named = [(i, x) for i, x in enumerate(node.inputs) if x and i not in constants]
        self._tensors = operator.positions("tensor", node.inputs)
        read = operator.positions("read", node.inputs)
        self._read = [i for i in read if i not in constants]
        for i in set(read).intersection(constants):
            self._operands[i] = self._as_read(constants[i])
        self._runs, self._function = operator.runs, operator.function
        self.needs = [name for _, name in self._named]
        self._on_device = (
            partial(pointwise, self._function) if is_pointwise(node) else self._function
        )
        self._only = node.outputs[0] if len(node.outputs) == 1 else None
        self._keywords = dict(node.attributes)
        if "outputs" in operator.parameters:
            self._keywords["outputs"] = len(node.outputs)
        if operator.random:
            seed = self._keywords.get("seed")
            bits = None if seed is None else int(np.float64(seed).view(np.uint64))
            self._keywords["seed"] = cw.random.default_rng(bits)

    def __call__(self, env: Env, on_host: Callable[[Value], bool] = is_foldable) -> None:
        """Adds its results to ``env``. NumPy computes them, if it can and all is ``on_host``.

        The caller silences NumPy's warnings, as that takes longer than most shape arithmetic.
        """
        node, operands = self.node, self._operands.copy()
        for position, name in self._named:
            operands[position] = env[name]
        keywords = self._keywords | self._bound(env) if self._bound else self._keywords
        try:
            results = self._run(operands, keywords, on_host)
        except UnsupportedModelError as error:
            raise UnsupportedModelError(f"{node.label} cannot run: {error}") from error
        except (cw.CrosswireError, IndexError) as error:
            # A bad index keeps its type, as a trace or a GPU reports it later, from elsewhere.
            error.add_note(f"in {node.label}")
            raise
        except (ValueError, TypeError, KeyError, ArithmeticError, AttributeError) as error:
            given = ", ".join(_described(env[name]) for _, name in self._named)
            raise NodeError(f"{node.label} failed on {given or 'constants'}: {error}") from error
        if type(results) in _TENSORS and self._only:
            env[self._only] = results
            return
        if type(results) is not tuple:
            results = (results,)
        if len(results) < len(node.outputs):
            raise NodeError(
                f"{node.label} has {len(node.outputs)} outputs for {len(results)} results"
            )
        for name, result in zip(node.outputs, results, strict=False):
            env[name] = np.asarray(result) if isinstance(result, np.generic) else result

    def _run(
        self, operands: list[Value], keywords: dict[str, Any], on_host: Callable[[Value], bool]
    ) -> Any:
        for i in self._read:
            operands[i] = self._as_read(download(operands[i]))
        if self._runs == "as given":
            return self._function(*operands, **keywords)
        # Nearly all nodes have their operands in one place.
        is_placed, is_known = True, self._runs == "anywhere"
        for i in self._tensors:
            is_placed = is_placed and isinstance(operands[i], Weight)
            is_known = is_known and on_host(operands[i])
        if is_known or is_placed:
            return (self._function if is_known else self._on_device)(*operands, **keywords)
        return self._run_mixed(operands, keywords)

    def _as_read(self, value: Host) -> Any:
        return value if self.node.operator.fetches else value.tolist()

    def _run_mixed(self, operands: list[Value], keywords: dict[str, Any]) -> Any:
        """For operands that must first be moved, and for types that no device has."""
        operator, tensors = self.node.operator, [operands[i] for i in self._tensors]
        has_text = any(map(is_text, tensors))
        if has_text and operator.runs == "on a device":
            raise UnsupportedModelError("it does not take strings")
        if has_text:
            for i in self._tensors:
                operands[i] = download(operands[i])
            return operator.function(*operands, **keywords)
        narrow = next((x.dtype for x in tensors if getattr(x, "dtype", None) in CARRIERS), None)
        rank = -1
        if operator.numbers and narrow is None:
            rank = max((x.ndim for x in tensors if isinstance(x, cw.Array)), default=-1)
        for i, x in zip(self._tensors, tensors, strict=True):
            if type(x) is np.ndarray:
                is_number = x.size == 1 and x.ndim <= rank and i in operator.numbers
                operands[i] = x.item() if is_number else upload(x)
        if narrow is None:
            return self._on_device(*operands, **keywords)
        if operator.narrow == "takes":
            return operator.function(*operands, **keywords)
        if operator.narrow != "moves":
            raise UnsupportedModelError(f"it does not take {narrow}")
        results = operator.function(*map(carried, operands), **keywords)
        if type(results) is tuple:
            return tuple(Narrow(each, narrow) for each in results)
        return Narrow(results, narrow)


def is_pointwise(node: Node) -> bool:
    """Whether it works on each element by itself, and gives a type that devices have."""
    if node.op_type != "Cast":
        return node.operator.pointwise
    return node.attributes["to"] in _PLAIN_TYPES


def _described(value: Value) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "nothing" if value is None else f"{value.dtype}{list(value.shape)}"
