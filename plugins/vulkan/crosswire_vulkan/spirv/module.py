"""What a module declares ahead of its functions, and the instructions of one function.

Every integer has an unsigned type, as it is the instruction that gives it a sign. One of 8 or 16
bits is held in 32, extended by its sign, so arithmetic needs no narrow types from the device.
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from crosswire.lang.fragments import PLACES
from crosswire.plugin import DType
from crosswire.plugin.dtypes import uint32

U32, U64, BOOL = "%u32", "%u64", "%bool"
DEVICE, WORKGROUP, SUB_GROUP = 1, 2, 3
"""Scopes."""

_SCALARS = {"%void": "OpTypeVoid", BOOL: "OpTypeBool"}
_SCALARS |= {f"%u{bits}": f"OpTypeInt {bits} 0" for bits in (8, 16, 32, 64)}
_SCALARS |= {f"%f{bits}": f"OpTypeFloat {bits}" for bits in (16, 32, 64)}
_SCALARS["%bf16"] = "OpTypeFloat 16 BFloat16KHR"
_CAPABILITIES = {"%u8": "Int8", "%u16": "Int16", "%f16": "Float16", "%f64": "Float64"}
_CAPABILITIES["%bf16"] = "BFloat16TypeKHR"


@dataclass(frozen=True)
class Abilities:
    """All that the code for a device depends on."""

    features: frozenset[str]
    """Those of the device's features and properties that are true, by Vulkan's names."""
    float_modes: tuple[tuple[str, int], ...]
    """Execution modes, each with a width in bits."""
    push_bytes: int
    sub_group: int
    native: frozenset[str]
    """The ops, as ``name.dtype``, that the driver gets right although Vulkan does not ask it to."""
    fragments: tuple[str, ...] = ()
    """The dtypes that cooperative matrices multiply."""
    orders: tuple[tuple[int, ...], ...] = (tuple(range(len(PLACES))),) * 3
    """For a left operand, a right one and sums: the element of a matrix at each of `PLACES`."""
    fast_float64: bool = False
    unrolls: bool = True
    """Whether loops are written out as a kernel asks, which only slows a CPU's compiler."""
    in_vectors: bool = False
    """A sub-group is the lanes of a CPU's vector, which never have to wait for each other."""

    def has(self, *features: str) -> bool:
        return self.features.issuperset(features)

    def __repr__(self) -> str:
        return repr([sorted(x) if isinstance(x, frozenset) else x for x in vars(self).values()])


class Module:
    """Each dict is in the order of its lines. Equal declarations have equal names in any module."""

    def __init__(self) -> None:
        self.capabilities: dict[str, None] = {}
        self.extensions: dict[str, None] = {}
        self.decorations: dict[str, None] = {}
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, str] = {}

    def include(self, other: "Module") -> None:
        for name, part in vars(other).items():
            getattr(self, name).update(part)

    def require(self, capability: str, extension: str = "") -> None:
        self.capabilities[capability] = None
        if extension:
            self.extensions[extension] = None

    def declare(self, name: str, definition: str, *decorations: str) -> str:
        if name not in self.declarations:
            for word in definition.split():
                self.type(word)
            self.declarations[name] = definition
            for each in decorations:
                member = "Member" * each[0].isdigit()
                self.decorations[f"Op{member}Decorate {name} {each}"] = None
        return name

    def type(self, name: str) -> str:
        """Declares the type, if it is a scalar or a vector such as ``%u32x4``."""
        if name in self.declarations:
            return name
        if name in _CAPABILITIES:
            self.require(_CAPABILITIES[name])
        if name in _SCALARS:
            self.declarations[name] = _SCALARS[name]
        elif vector := re.fullmatch(r"(%[a-z]+\d+)x(\d)", name):
            self.declare(name, f"OpTypeVector {vector[1]} {vector[2]}")
        return name

    def pointer(self, storage: str, kind: str) -> str:
        return self.declare(f"%{storage}_{kind[1:]}", f"OpTypePointer {storage} {kind}")

    def constant(self, value: Any, dtype: DType = uint32) -> str:
        kind = type_of(dtype)
        if dtype.kind == "b":
            return self.declare(f"%{bool(value)}".lower(), f"OpConstant{bool(value)} {BOOL}")
        text = _float(value, dtype) if dtype.kind == "f" else str(value % 2 ** int(kind[2:]))
        name = f"{kind}_{text.replace('-', 'n').replace('+', '').replace('.', '_')}"
        return self.declare(name, f"OpConstant {kind} {text}")

    def block(self, storage: str, name: str, kind: str, stride: int, length: int) -> str:
        """A variable that is a struct of one array, whose layout is stated."""
        array = f"OpTypeArray {kind} {self.constant(length)}"
        self.declare(f"{name}_array", array, f"ArrayStride {stride}")
        self.declare(f"{name}_block", f"OpTypeStruct {name}_array", "Block", "0 Offset 0")
        variable = f"OpVariable {self.pointer(storage, f'{name}_block')} {storage}"
        return self.declare(name, variable, *["Aliased"] * (storage == "Workgroup"))


class Code:
    """The instructions of one function. Results are named after ``hint``."""

    def __init__(self, module: Module, abilities: Abilities, prefix: str = "") -> None:
        self.module, self.abilities, self.constant = module, abilities, module.constant
        self.lines: list[str] = []
        self.variables: list[str] = []
        self.hint, self._prefix, self._count = "", prefix, 0

    def fresh(self, hint: str = "") -> str:
        self._count += 1
        hint = hint or self.hint
        return (
            f"%{self._prefix}{hint}__{self._count}" if hint or self._prefix else f"%{self._count}"
        )

    def say(self, op: str, *operands: object) -> None:
        """An instruction without a result."""
        self.lines.append(" ".join([f"Op{op}", *map(str, operands)]))

    def emit(self, op: str, kind: str, *operands: object, decoration: str = "") -> str:
        """An instruction with a result. One of GLSL's library is named like ``GLSL.Sqrt``."""
        result = self.fresh()
        if op.startswith("GLSL."):
            op, operands = "ExtInst", ("%glsl", op[5:], *operands)
        self.lines.append(
            " ".join([result, f"= Op{op}", self.module.type(kind), *map(str, operands)])
        )
        if decoration:
            self.module.decorations[f"OpDecorate {result} {decoration}"] = None
        return result

    def label(self, name: str) -> None:
        self.lines.append(f"{name} = OpLabel")

    @contextmanager
    def when(self, test: str) -> Iterator[None]:
        """What is written in the block runs only if the test holds."""
        then, merge = self.fresh("then"), self.fresh("merge")
        self.say("SelectionMerge", merge, "None")
        self.say("BranchConditional", test, then, merge)
        self.label(then)
        yield
        if not self.lines[-1].startswith(("OpBranch", "OpReturn")):
            self.say("Branch", merge)
        self.label(merge)

    def variable(self, kind: str, hint: str = "", first: str = "") -> str:
        name, pointer = self.fresh(hint), self.module.pointer("Function", kind)
        self.variables.append(f"{name} = OpVariable {pointer} Function {first}")
        return name

    def built_in(self, name: str, kind: str = U32) -> str:
        variable = f"OpVariable {self.module.pointer('Input', kind)} Input"
        return self.emit("Load", kind, self.module.declare(f"%{name}", variable, f"BuiltIn {name}"))

    def parts(self, kind: str, whole: str, count: int) -> list[str]:
        return [self.emit("CompositeExtract", kind, whole, k) for k in range(count)]

    def finish(self, name: str, returns: str, control: str, parameters: dict[str, str]) -> None:
        """Add the function to the module. ``parameters`` has the type of each."""
        kinds = [returns, *parameters.values()]
        signature = "%function_" + "_".join([kind[1:] for kind in kinds])
        self.module.declare(signature, f"OpTypeFunction {' '.join(kinds)}")
        head = [f"\n{name} = OpFunction {returns} {control} {signature}"]
        head += [f"{each} = OpFunctionParameter {kind}" for each, kind in parameters.items()]
        head += [f"{self.fresh('start')} = OpLabel", *self.variables]
        self.module.functions[name] = "\n".join([*head, *self.lines, "OpFunctionEnd"])


def type_of(dtype: DType) -> str:
    """The type that holds a value."""
    if dtype.kind == "b":
        return BOOL
    return f"%{'f' if dtype.kind == 'f' else 'u'}{max(32, 8 * dtype.itemsize)}"


def _float(value: float, dtype: DType) -> str:
    info = np.finfo(dtype)
    if not math.isfinite(value):
        return f"{'-' * (value < 0)}0x1{'.8' * math.isnan(value)}p+{info.maxexp}"
    return float(value).hex() if 0 < abs(value) < info.smallest_normal else repr(float(value))
