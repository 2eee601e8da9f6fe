"""From ONNX's protobuf to a `Graph`: finds each node's operator, and inlines functions."""

from __future__ import annotations

import graphlib
from collections import ChainMap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

from crosswire_onnx import files, operators
from crosswire_onnx.errors import ModelError, UnsupportedModelError
from crosswire_onnx.graph import Constants, Graph, Node

NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())
"""The operators follow ONNX's definitions up to this version, if the onnx package has them."""
MOST_NESTING = 64
"""Of functions and subgraphs. A function that calls itself gets here."""
MOST_NODES = 1 << 20
"""After inlining, which can double a model's size with each function."""

_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


@dataclass(frozen=True)
class Scope:
    """What the nodes of a graph or of a function's body refer to."""

    opsets: dict[str, int]
    names: ChainMap[str, str] = field(default_factory=ChainMap)
    arguments: dict[str, Any] = field(default_factory=dict)
    """The attributes of the node that calls the function."""
    within: str = ""
    depth: int = 0


@dataclass(frozen=True)
class Call:
    """A node whose schema writes its body anew for the types of its inputs."""

    schema: OpSchema
    proto: onnx.NodeProto
    version: int
    within: str

    def check_subgraphs(self, opsets: dict[str, int], label: str) -> None:
        """The body is imported apart from the model, so its subgraphs must stand alone."""
        try:
            Importer().attributes(self.proto, Scope(opsets))
        except ModelError as error:
            raise UnsupportedModelError(
                f"{label} cannot run: its subgraph uses the model's values, functions or files"
            ) from error

    def body(self, types: Sequence[onnx.TypeProto]) -> tuple[Graph, Constants]:
        """A graph with an input for each of the node's."""
        text = self.schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            self.version, self.proto.SerializeToString(), [t.SerializeToString() for t in types]
        )
        function = onnx.FunctionProto.FromString(text)
        if not function.node:
            raise UnsupportedModelError("ONNX defines no function for these inputs and attributes")
        importer = Importer()
        names = tuple(map(importer.fresh, self.proto.input))
        outputs = tuple(map(importer.fresh, self.proto.output))
        scope = Scope({"": NEWEST_OPSET, self.schema.domain: self.version}, within=self.within)
        given = importer.defaults(self.schema, scope) | importer.attributes(self.proto, scope)
        nodes = importer.inlined(function, names, outputs, given, scope)
        return Graph(nodes, names, outputs), importer.constants


def imported(
    model: onnx.ModelProto, path: Path | None, fed: Collection[str] = ()
) -> tuple[Graph, Constants]:
    """The model's graph and constants. The initializers named in ``fed`` become inputs."""
    opsets = _opsets(model.opset_import)
    if opsets.get("", 0) > (known := onnx.defs.onnx_opset_version()):
        raise UnsupportedModelError(
            f"the model uses operator set {opsets['']}, and the newest known to onnx "
            f"{onnx.__version__} is {known}"
        )
    importer = Importer(model.functions, path)
    return importer.graph(model.graph, Scope(opsets), fed), importer.constants


class Importer:
    """Gives each value of a model a name of its own, and gathers the constants."""

    def __init__(
        self, functions: Iterable[onnx.FunctionProto] = (), path: Path | None = None
    ) -> None:
        self.constants: Constants = {}
        self._functions = {(f.domain, f.name, f.overload): f for f in functions}
        self._tensors, self._names, self._nodes = files.Tensors(path), 0, 0

    def fresh(self, name: str) -> str:
        self._names += 1
        return name and f"{name}:{self._names}"

    def graph(self, proto: onnx.GraphProto, outer: Scope, fed: Collection[str] = ()) -> Graph:
        scope = replace(outer, names=outer.names.new_child(), depth=outer.depth + 1)
        stored = {t.name: self._tensors.dense(t) for t in proto.initializer}
        for sparse in proto.sparse_initializer:
            stored[sparse.values.name] = self._tensors.sparse(sparse)
        given = [x.name for x in proto.input if x.name not in stored or x.name in fed]
        inputs = self._define(given, scope)
        for name in [name for name in stored if name not in fed]:
            self.constants[self._define([name], scope)[0]] = stored[name]
        nodes = self._all(proto.node, scope)
        outputs = self._find([x.name for x in proto.output], scope, "the graph's output")
        # Copies, since any part of a protobuf keeps all of it in memory.
        types = [onnx.TypeProto.FromString(x.type.SerializeToString()) for x in proto.output]
        return Graph(nodes, inputs, outputs, tuple(types))

    def inlined(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[str],
        outputs: Sequence[str],
        arguments: dict[str, Any],
        outer: Scope,
    ) -> list[Node]:
        if len(inputs) > len(function.input) or any(outputs[len(function.output) :]):
            raise ModelError(f"{function.name}{outer.within} has too many inputs or outputs")
        defaults = {a.name: self._value(a, outer) for a in function.attribute_proto}
        names = ChainMap(dict(zip_longest(function.input, inputs, fillvalue="")))
        opsets = outer.opsets | _opsets(function.opset_import)
        scope = Scope(opsets, names, defaults | arguments, outer.within, outer.depth + 1)
        nodes = self._all(function.node, scope)
        for inner, name in zip(function.output, outputs, strict=False):
            if name:
                found = self._find([inner], scope, f"the output of {function.name}")
                nodes.append(operators.node("Identity", found, (name,), f"Identity{scope.within}"))
        return nodes

    def _all(self, protos: Sequence[onnx.NodeProto], scope: Scope) -> list[Node]:
        self._nodes += len(protos)
        if scope.depth > MOST_NESTING:
            raise ModelError(f"functions or subgraphs are nested more than {MOST_NESTING} deep")
        if self._nodes > MOST_NODES:
            raise UnsupportedModelError(f"the model has more than {MOST_NODES:,} nodes")
        outputs = [self._define(proto.output, scope) for proto in protos]
        each = zip(protos, outputs, strict=True)
        return _ordered([node for pair in each for node in self._node(*pair, scope)])

    def _node(self, proto: onnx.NodeProto, outputs: tuple[str, ...], scope: Scope) -> list[Node]:
        """The nodes that stand for one: by an operator, by a function's body, or a constant."""
        domain = _domain(proto.domain)
        op_type = f"{domain}.{proto.op_type}" if domain else proto.op_type
        known_as = (
            repr(proto.name) if proto.name else f"that makes {next(iter(proto.output), '')!r}"
        )
        label = f"the {op_type} node {known_as}{scope.within}"
        inputs = _trimmed(self._find(proto.input, scope, f"an input of {label}"))
        attributes, outputs = self.attributes(proto, scope), _trimmed(outputs)
        inner = replace(scope, within=f" in {label}")
        if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            return self.inlined(function, inputs, outputs, attributes, inner)
        schema = _schema(proto, domain, scope.opsets, label)
        _check(schema, proto, inputs, attributes, label)
        if op_type == "Constant":
            self.constants[outputs[0]] = _constant(attributes, label)
            return []
        defaults = self.defaults(schema, scope)
        operator, lacking = operators.find(op_type, schema.since_version), "this operator"
        if operator:
            chosen = {key: x for key, x in attributes.items() if not _same(x, defaults.get(key))}
            if not (lacking := operator.lacks(len(inputs), chosen, len(outputs))):
                taken = operator.taken(len(inputs), defaults | attributes)
                return [Node(op_type, operator, inputs, outputs, taken, label)]
        opset = scope.opsets[domain]
        if version := _nearest(schema.function_opset_versions, opset):  # type: ignore[attr-defined]
            text = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
            function = onnx.FunctionProto.FromString(text)
            return self.inlined(function, inputs, outputs, defaults | attributes, inner)
        if version := _nearest(schema.context_dependent_function_opset_versions, opset):  # type: ignore[attr-defined]
            call = Call(schema, _alone(proto, inputs, outputs, attributes), version, inner.within)
            call.check_subgraphs(scope.opsets, label)
            return [Node(op_type, operators.FUNCTION, inputs, outputs, {"call": call}, label)]
        raise UnsupportedModelError(
            f"{label} cannot run: {lacking} is not supported (version {schema.since_version})"
        )

    def defaults(self, schema: OpSchema, scope: Scope) -> dict[str, Any]:
        values = {name: each.default_value for name, each in schema.attributes.items()}
        return {name: self._value(value, scope) for name, value in values.items() if value.type}

    def attributes(self, proto: onnx.NodeProto, scope: Scope) -> dict[str, Any]:
        found = {}
        for each in proto.attribute:
            if not each.ref_attr_name:
                found[each.name] = self._value(each, scope)
            elif each.ref_attr_name in scope.arguments:
                found[each.name] = scope.arguments[each.ref_attr_name]
        return found

    def _value(self, attribute: AttributeProto, scope: Scope) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return self.graph(attribute.g, scope)
            case AttributeProto.TENSOR:
                return self._tensors.dense(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._tensors.sparse(attribute.sparse_tensor)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)

    def _define(self, names: Iterable[str], scope: Scope) -> tuple[str, ...]:
        own = scope.names.maps[0]
        for name in filter(None, names):
            if name in own:
                raise ModelError(f"the value {name!r} is defined twice{scope.within}")
            own[name] = self.fresh(name)
        return tuple(name and own[name] for name in names)

    def _find(self, names: Iterable[str], scope: Scope, role: str) -> tuple[str, ...]:
        try:
            return tuple(name and scope.names[name] for name in names)
        except KeyError as error:
            raise ModelError(f"nothing defines {error}, which is {role}") from None


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _trimmed(names: tuple[str, ...]) -> tuple[str, ...]:
    return names if not names or names[-1] else _trimmed(names[:-1])


def _same(value: Any, default: Any) -> bool:
    return not isinstance(value, np.ndarray) and value == default


def _nearest(versions: Sequence[int], opset: int) -> int | None:
    """The version of a schema's function that is written for an operator set, or else the first."""
    return max((v for v in versions if v <= opset), default=min(versions, default=None))


def _schema(proto: onnx.NodeProto, domain: str, opsets: dict[str, int], label: str) -> OpSchema:
    try:
        schema = onnx.defs.get_schema(proto.op_type, opsets[domain], domain)
    except (onnx.defs.SchemaError, KeyError, TypeError):
        raise UnsupportedModelError(
            f"{label} cannot run: its operator is not a function of the model, and is not in "
            "a standard operator set that the model imports"
        ) from None
    if schema.since_version > NEWEST_OPSET:
        raise UnsupportedModelError(
            f"{label} cannot run: its operator changed in set {schema.since_version}, and the "
            f"newest known is {NEWEST_OPSET}"
        )
    return schema


def _check(
    schema: OpSchema,
    proto: onnx.NodeProto,
    inputs: Sequence[str],
    attributes: dict[str, Any],
    label: str,
) -> None:
    if not schema.min_input <= len(proto.input) or len(inputs) > schema.max_input:
        raise ModelError(f"{label} cannot have {len(inputs)} inputs")
    if not schema.min_output <= len(proto.output) <= schema.max_output:
        raise ModelError(f"{label} cannot have {len(proto.output)} outputs")
    for formal, name in zip_longest(schema.inputs, inputs[: len(schema.inputs)]):
        if formal.option == OpSchema.FormalParameterOption.Single and not name:
            raise ModelError(f"{label} lacks its input {formal.name}")
    formals = schema.attributes
    for each in proto.attribute:
        if each.name not in formals or each.type != int(formals[each.name].type):  # type: ignore[call-overload]
            raise ModelError(f"{label} cannot have an attribute {each.name!r} of this type")
    for name, attribute in formals.items():
        if attribute.required and name not in attributes:
            raise ModelError(f"{label} lacks its attribute {name!r}")


def _alone(
    proto: onnx.NodeProto, inputs: Sequence[str], outputs: Sequence[str], values: dict[str, Any]
) -> onnx.NodeProto:
    """A copy of a node that refers to nothing around it."""
    taken = [name and f"input{i}" for i, name in enumerate(inputs)]
    made = [name and f"output{i}" for i, name in enumerate(outputs)]
    alone = onnx.helper.make_node(proto.op_type, taken, made, domain=proto.domain)
    for each in proto.attribute:
        if not each.ref_attr_name:
            alone.attribute.append(each)
        elif each.name in values:
            alone.attribute.append(onnx.helper.make_attribute(each.name, values[each.name]))
    return alone


def _constant(attributes: dict[str, Any], label: str) -> Any:
    if len(attributes) != 1:
        raise ModelError(f"{label} needs exactly one value")
    ((name, value),) = attributes.items()
    return np.asarray(value, _CONSTANT_DTYPES.get(name.removeprefix("value_").removesuffix("s")))


def _ordered(nodes: list[Node]) -> list[Node]:
    """ONNX asks for sorted nodes, but some tools that edit models append theirs at the end."""
    makers = {name: i for i, node in enumerate(nodes) for name in node.outputs if name}
    before = {i: [makers[x] for x in node.needs if x in makers] for i, node in enumerate(nodes)}
    if all(j < i for i, earlier in before.items() for j in earlier):
        return nodes
    try:
        return [nodes[i] for i in graphlib.TopologicalSorter(before).static_order()]
    except graphlib.CycleError as error:
        raise ModelError(f"{nodes[error.args[1][0]].label} depends on its own result") from None
