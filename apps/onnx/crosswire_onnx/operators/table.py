"""The table of operators. Each is a function of its inputs, with its attributes as keywords.

Where ONNX turned an attribute into an input, one parameter with the attribute's name takes either.
A function gives one value, or a tuple of them. With a parameter ``outputs``, it is told how many
its node has.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

from crosswire_onnx.graph import Node

F = TypeVar("F", bound=Callable[..., Any])
Ints = Sequence[int]


@dataclass(frozen=True, eq=False)
class Operator:
    function: Callable[..., Any]
    since: int = 1
    """The first version of the operator that it follows."""
    runs: Literal["on a device", "anywhere", "as given"] = "on a device"
    """An operator that runs anywhere also takes NumPy arrays, and so can do shape arithmetic. One
    that takes its operands as given only hands them on."""
    reads: str = ""
    """The parameters whose values it needs in Python, as numbers and lists."""
    fetches: str = ""
    """The parameters whose values it needs on the host, as NumPy arrays."""
    inspects: str = ""
    """The parameters of which it needs only the dtype and shape."""
    numbers: Collection[int] = ()
    """The inputs that may be Python numbers, which `jit` writes into its kernels."""
    narrow: Literal["", "moves", "takes"] = ""
    """Whether it only moves the elements of a `Narrow` tensor, or takes one itself."""
    cut: str = ""
    """Why it cannot be traced."""
    random: bool = False
    """Its ``seed`` becomes a generator."""
    pointwise: bool = False
    """It broadcasts its operands, and works on each element by itself."""
    packs: Callable[..., Any] | None = None
    """From a constant second input and the attributes, it gives the weight as `cw.nn.pack` takes
    it, or None. The operator may then be given the packed weight."""
    most_outputs: float = float("inf")

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def _positional(self) -> list[str]:
        return [key for key, p in self.parameters.items() if p.kind < p.VAR_POSITIONAL]

    @cached_property
    def _roles(self) -> dict[int, str]:
        roles = dict.fromkeys(f"{self.reads} {self.fetches}".split(), "read")
        roles |= dict.fromkeys(self.inspects.split(), "inspected")
        return {self._positional.index(name): role for name, role in roles.items()}

    def positions(self, role: Literal["tensor", "read"], inputs: Sequence[str]) -> list[int]:
        """Those of the inputs that are given, and have this role."""
        return [i for i, x in enumerate(inputs) if x and self._roles.get(i, "tensor") == role]

    def lacks(self, inputs: int, attributes: Collection[str], outputs: int) -> str:
        """What it does not support of a node, if anything."""
        if inputs > len(self._positional) and inspect.Parameter.VAR_POSITIONAL not in self._kinds:
            return f"a form with {inputs} inputs"
        if outputs > self.most_outputs:
            return f"a form with {outputs} outputs"
        return next((f"its attribute {x!r}" for x in attributes if not self._takes(x)), "")

    def taken(self, inputs: int, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that it has parameters for."""
        given = self._positional[:inputs]
        return {key: x for key, x in attributes.items() if self._takes(key) and key not in given}

    def _takes(self, attribute: str) -> bool:
        return attribute in self.parameters or inspect.Parameter.VAR_KEYWORD in self._kinds

    @cached_property
    def _kinds(self) -> set[Any]:
        return {parameter.kind for parameter in self.parameters.values()}


_TABLE: dict[str, list[Operator]] = {}


def operator(*names: str, **facts: Any) -> Callable[[F], F]:
    """Enters a function in the table. The keywords are the fields of `Operator`."""

    def enter(function: F) -> F:
        for name in names:
            _TABLE.setdefault(name, []).append(Operator(function, **facts))
        return function

    return enter


def find(op_type: str, version: float = float("inf")) -> Operator | None:
    fitting = [each for each in _TABLE.get(op_type, ()) if each.since <= version]
    return max(fitting, key=lambda each: each.since, default=None)


def node(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], label: str, **attributes: Any
) -> Node:
    """A node of the newest version of an operator, or of one that only rewrites make."""
    found = find(op_type)
    assert found is not None, op_type
    return Node(op_type, found, tuple(inputs), tuple(outputs), attributes, label)


def choice(options: Mapping[Any, Any], given: Any, what: str) -> Any:
    """The entry for an attribute's value."""
    if given not in options:
        raise ValueError(f"{what} is one of {', '.join(map(str, options))}, not {given!r}")
    return options[given]


def axis_of(axis: int, rank: int) -> int:
    """An axis that may count from the end, as one from the start."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def single(value: Any) -> Any:
    """The number in a tensor that was read, which exporters often give an axis."""
    while isinstance(value, list):
        if len(value) != 1:
            raise ValueError(f"it needs one number, not {len(value)}")
        (value,) = value
    return value
