"""Branches and loops. They run in Python, between traces, and their bodies have traces too."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

import crosswire as cw
from crosswire_onnx.errors import UnsupportedModelError
from crosswire_onnx.operators.table import Ints, Operator, axis_of, operator, single
from crosswire_onnx.values import Host, Value, download, dtype_of, is_text, upload

_LOOPS: dict[str, Any] = {"runs": "as given", "cut": "loops"}


class Body(NamedTuple):
    """A subgraph, with the values that it takes from the graph around it."""

    run: Callable[..., list[Value]]
    output_types: Sequence[onnx.TypeProto]


def _called(*operands: Value, call: Callable[..., list[Value]]) -> tuple[Value, ...]:
    return tuple(call(*operands))


FUNCTION = Operator(_called, runs="as given", cut="runs as the function that its schema defines")


@operator("Read", runs="as given", fetches="x")
def read(x: Host) -> Host:
    """Stands between two stages, where the second needs a value of the first on the host."""
    return x


@operator("If", runs="as given", reads="condition", cut="branches")
def branch(condition: Any, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple((then_branch if single(condition) else else_branch).run())


def _stacked(turns: list[list[Value]], types: Sequence[onnx.TypeProto]) -> list[Value]:
    """Each output of all turns. After none, the body's declaration gives the dtype and shape."""
    if turns:
        columns = [upload(list(column)) for column in zip(*turns, strict=True)]
        return [(np if is_text(column[0]) else cw).stack(column) for column in columns]
    declared = [each.tensor_type for each in types]
    if not all(each.elem_type for each in declared):
        raise UnsupportedModelError("it makes no turn, and its body does not declare its outputs")
    return [
        np.empty((0, *(n.dim_value for n in t.shape.dim)), dtype_of(t.elem_type)) for t in declared
    ]


@operator("Loop", reads="count condition", **_LOOPS)
def loop(
    count: Any = None, condition: Any = None, *carried: Value, body: Body
) -> tuple[Value, ...]:
    goes_on, states, turns = condition is None or single(condition), list(carried), []
    for turn in itertools.count() if count is None else range(single(count)):
        if not goes_on:
            break
        again, *results = body.run(np.array(turn, np.int64), np.array(True), *states)
        goes_on, states = download(again).item(), results[: len(carried)]
        turns.append(results[len(carried) :])
    return *states, *_stacked(turns, body.output_types[1 + len(carried) :])


@operator("Scan", since=9, **_LOOPS)
def scan(
    *operands: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Value, ...]:
    carried = len(operands) - num_scan_inputs
    states, inputs, turns = list(operands[:carried]), [], []
    for i, x in enumerate(upload(list(operands[carried:]))):
        axis = axis_of(scan_input_axes[i] if scan_input_axes else 0, x.ndim)
        is_backward = scan_input_directions and scan_input_directions[i]
        inputs.append(cw.unstack(x, axis=axis)[:: -1 if is_backward else 1])
    for slices in zip(*inputs, strict=True):
        results = body.run(*states, *slices)
        states = results[:carried]
        turns.append(results[carried:])
    outputs = upload(_stacked(turns, body.output_types[carried:]))
    for i, x in enumerate(outputs):
        x = cw.flip(x, axis=0) if scan_output_directions and scan_output_directions[i] else x
        outputs[i] = cw.moveaxis(x, 0, scan_output_axes[i] if scan_output_axes else 0)
    return *states, *outputs
