"""A graph that is ready to run: its weights on their devices, and its nodes in stages.

A value is *known* if it follows from constants and shapes, so that the host can compute it. A stage
ends where a node needs any other value on the host, or where the device changes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, takewhile
from typing import Any, NamedTuple

import onnx

import crosswire as cw
from crosswire_onnx import operators
from crosswire_onnx.chains import Chain, chained
from crosswire_onnx.errors import NodeError, UnsupportedModelError
from crosswire_onnx.graph import Constants, Graph, Node
from crosswire_onnx.importing import Call
from crosswire_onnx.operators.control import Body
from crosswire_onnx.rewrites import rewritten
from crosswire_onnx.stages import Stage
from crosswire_onnx.steps import Env, Step, is_pointwise
from crosswire_onnx.values import MOST_FOLDED, Value, Weight, carried, is_foldable, is_text, upload

FUNCTIONS_KEPT = 64
"""The bodies of one node, for as many types and shapes of its inputs."""


class Weights:
    """Puts each constant on each device that uses it, once."""

    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self._placed: dict[tuple[str, cw.Device], Value] = {}
        self._packed: dict[tuple[str, cw.Device, tuple[int, ...]], Weight] = {}

    def on(self, name: str, device: cw.Device) -> Value:
        if (name, device) not in self._placed:
            self._placed[name, device] = x = upload(self.constants[name], device, copy=True)
            if not is_text(x):
                # A result may be a view of a weight, and is then copied.
                carried(x).flags.writeable = False
        return self._placed[name, device]

    def packed(self, node: Node, device: cw.Device) -> Value:
        """A node's second input: packed, if its operator and the device can use that."""
        name, packs = node.inputs[1], node.operator.packs
        is_new, x = (name, device) not in self._placed, self.on(name, device)
        if not packs or type(x) is not cw.Array or (weight := packs(x, **node.attributes)) is None:
            return x
        if (key := (name, device, weight.strides)) not in self._packed:
            if (found := cw.nn.pack(weight)) is weight:
                return x
            self._packed[key] = found
        if is_new:
            del self._placed[name, device]
        return self._packed[key]


class _Placed(NamedTuple):
    node: Node
    device: cw.Device
    cut: str
    folds: bool


class Program:
    """Takes the graph's inputs and then its ``captured`` values, and gives its outputs."""

    def __init__(
        self,
        graph: Graph,
        weights: Weights,
        devices: Sequence[cw.Device],
        known: Collection[str] = (),
    ) -> None:
        """``devices`` has the device of each node."""
        constants = weights.constants
        self.captured = tuple(name for name in graph.captures if name not in constants)
        self._inputs, self._outputs = graph.inputs + self.captured, graph.outputs
        self._given = {name: constants[name] for name in graph.outputs if name in constants}
        self._given[""] = None  # type: ignore[assignment]
        is_known = {"", *graph.captures} & {"", *constants, *known}
        placed = list(_placed(graph, devices, is_known))
        runs = [list(run) for _, run in groupby(placed, lambda each: (each.device, each.cut))]
        later: set[str] = set(graph.outputs)
        self.stages: list[tuple[Stage, list[str]]] = []
        for run in reversed(runs):
            self.stages.insert(0, _stage(run, weights, later, is_known))
        has_weights = any(constants[x].size > MOST_FOLDED for x in graph.captures if x in constants)
        self._has_weights, self._last = has_weights, (list[Any](), 0)
        if has_weights and not any(each.cut for each in placed):
            # Most such models only ever see one signature, which then never runs op by op.
            for stage, _ in self.stages:
                stage.traces_first_call = True

    def __call__(self, *values: Value, report: Any = None) -> list[Value]:
        if len(values) != len(self._inputs):
            count = len(self._inputs) - len(self.captured)
            raise ValueError(f"its subgraph has {count} inputs, which is not what it is given")
        env = dict(zip(self._inputs, values, strict=True)) | self._given
        shapes = [getattr(x, "shape", None) for x in values]
        self._last = _, repeats = shapes, self._last[1] + 1 if shapes == self._last[0] else 1
        for stage, finished in self.stages:
            stage(env, report, repeats)
            for name in finished:
                del env[name]
        return [env[name] for name in self._outputs]

    def rehearse(self, feeds: Callable[[], Iterable[Sequence[Value]]]) -> None:
        """Compiles the kernels that runs with such feeds would need before their first cut."""

        def each() -> None:
            for values in feeds():
                env = dict(zip(self._inputs, values, strict=True))
                # The model need not take these shapes. An error is for a real run to raise.
                with suppress(cw.CrosswireError, IndexError, NodeError, UnsupportedModelError):
                    for stage, _ in takewhile(lambda pair: not pair[0].cut, self.stages):
                        stage(env, None, 0)

        if self._has_weights:
            cw.explain(each)


def _placed(graph: Graph, devices: Sequence[cw.Device], known: set[str]) -> Iterator[_Placed]:
    """The nodes, with one before each that reads what it needs. It adds to ``known``."""
    read: dict[str, str] = {}
    for node, device in zip(graph.nodes, devices, strict=True):
        operator, inputs = node.operator, list(node.inputs)
        for i in operator.positions("read", inputs):
            if inputs[i] not in known and inputs[i] not in read and not operator.cut:
                read[inputs[i]] = f"{inputs[i]} on the host"
                known.add(read[inputs[i]])
                reader = operators.node("Read", [inputs[i]], [read[inputs[i]]], node.label)
                yield _Placed(reader, device, f"{node.label} needs a value on the host", False)
            inputs[i] = read.get(inputs[i], inputs[i])
        tensors = [inputs[i] for i in operator.positions("tensor", inputs)]
        if folds := operator.runs == "anywhere" and known.issuperset(tensors):
            known.update(node.outputs)
        cut = operator.cut and f"{node.label} {operator.cut}"
        yield _Placed(replace(node, inputs=tuple(inputs)), device, cut, folds)


def _stage(
    run: list[_Placed], weights: Weights, later: set[str], known: set[str]
) -> tuple[Stage, list[str]]:
    """A stage, and the values that no later one needs. It updates ``later`` for the one before."""
    made = [name for each in run for name in each.node.outputs]
    outputs = [name for name in made if name and name in later]
    live, steps = set(outputs), []
    places = {each.node: each for each in run}
    links = {each.node for each in run if is_pointwise(each.node) and not (each.folds or each.cut)}
    for nodes in reversed(chained([*places], links, live)):
        results = nodes[-1].outputs
        within = {node.outputs[0] for node in nodes[:-1]}
        needs = [x for node in nodes for x in node.needs if x not in within]
        needs = [name for name in needs if name not in weights.constants]
        finished = [x for x in dict.fromkeys([*needs, *results]) if x not in live]
        steps.append((_steps([places[node] for node in nodes], weights, known), finished))
        live = live.difference(results).union(needs)
    inputs, (_, device, cut, _) = sorted(live), run[0]
    finished = [name for name in inputs if name not in later]
    later.update(inputs)
    # Where nothing is traced, each value may stay on the host until an operator wants it.
    return Stage(steps[::-1], inputs, outputs, inputs if cut else known, device, cut), finished


def _steps(group: list[_Placed], weights: Weights, known: set[str]) -> Step | Chain:
    if len(group) == 1:
        return _step(group[0], weights, known)
    steps, placed = [], dict[str, Value]()
    for each in group:
        constants = _constants(each, weights)
        numbers = {i: x for i, x in constants.items() if not isinstance(x, cw.Array)}
        placed |= {each.node.inputs[i]: constants[i] for i in constants.keys() - numbers}
        steps.append(Step(each.node, numbers))
    return Chain(steps, placed)


def _constants(placed: _Placed, weights: Weights) -> dict[int, Value]:
    """A node's constant operands, each where its operator wants it."""
    node, device, _, folds = placed
    operator, constants = node.operator, {}
    tensors = operator.positions("tensor", node.inputs)
    for i, name in enumerate(node.inputs):
        if (value := weights.constants.get(name)) is not None:
            is_number = value.size == 1 and i in operator.numbers
            stays = is_foldable(value) and (folds or is_number or operator.runs == "as given")
            if stays or i not in tensors:
                constants[i] = value
            else:
                constants[i] = weights.packed(node, device) if i == 1 else weights.on(name, device)
    return constants


def _step(placed: _Placed, weights: Weights, known: set[str]) -> Step:
    node, device, constants = placed.node, placed.device, _constants(placed, weights)
    if node.operator is operators.FUNCTION:
        expanded = _Function(node.attributes["call"], device, {})
        return Step(replace(node, attributes={"call": expanded}), constants)
    bodies = {
        key: (Program(graph, weights, [device] * len(graph.nodes), known), graph.output_types)
        for key, graph in node.subgraphs.items()
    }
    return Step(node, constants, partial(_closures, bodies) if bodies else None)


def _closures(bodies: dict[str, tuple[Program, Any]], env: Env) -> dict[str, Body]:
    def closed(program: Program) -> Callable[..., list[Value]]:
        captured = [env[name] for name in program.captured]
        return lambda *values: program(*values, *captured)

    return {key: Body(closed(program), types) for key, (program, types) in bodies.items()}


@dataclass(frozen=True)
class _Function:
    """Runs the body that an operator's schema writes for the values that arrive."""

    call: Call
    device: cw.Device
    programs: dict[tuple[bytes, ...], Program]

    def __call__(self, *values: Value) -> list[Value]:
        types = [_type_of(value) for value in values]
        key = tuple(each.SerializeToString() for each in types)
        if (program := self.programs.get(key)) is None:
            graph, constants = rewritten(*self.call.body(types))
            program = Program(graph, Weights(constants), [self.device] * len(graph.nodes))
            if len(self.programs) >= FUNCTIONS_KEPT:
                self.programs.clear()
            self.programs[key] = program
        return program(*values)


def _type_of(value: Value) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, list):
        code = _type_of(value[0]).tensor_type.elem_type if value else onnx.TensorProto.FLOAT
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(code, None))
    code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_type_proto(code, value.shape)
