"""Writes a whole kernel, or one of the routines that kernels call."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from crosswire.gpu import Source
from crosswire.lang import ir
from crosswire.lang.render import layout
from crosswire.plugin import DType
from crosswire.plugin.dtypes import bfloat16, float16, uint32, uint64
from crosswire.plugin.layout import round_up
from crosswire_vulkan.spirv import arguments
from crosswire_vulkan.spirv.accesses import Accesses, Place
from crosswire_vulkan.spirv.flow import Flow
from crosswire_vulkan.spirv.matrices import Matrices
from crosswire_vulkan.spirv.module import (
    SUB_GROUP,
    U32,
    WORKGROUP,
    Abilities,
    Code,
    Module,
    type_of,
)

WALKS = "; Its work-groups loop over a barrier."
"""In the text of a kernel whose groups each take long, such as a matrix product."""

Routines = Callable[[str, DType], Module | None]
"""Gives the module of the function ``%op_dtype``, if that stands in for an instruction."""

_ALWAYS = (
    "Shader Int64 PhysicalStorageBufferAddresses VulkanMemoryModel VulkanMemoryModelDeviceScope"
)
_BARRIERS = {"barrier": WORKGROUP, "sub_group_barrier": SUB_GROUP}
_AMONG_LANES = {"shuffle", "shuffle_xor", "shuffle_up", "ballot", "sub_group_barrier"}
_AMONG_LANES |= ir.FRAGMENT_OPS
_ORDERS_SHARED, _ORDERS_GLOBAL = 0x8 | 0x100 | 0x2000 | 0x4000, 0x40
"""A barrier acquires and releases, and makes writes available and visible."""


class _Function(Flow):
    """Operations on numbers and on private memory."""

    def __init__(self, code: Code, routines: Routines) -> None:
        super().__init__(code)
        self._routines = routines

    def operation(self, node: ir.Operation | ir.Buffer) -> Any:
        assert isinstance(node, ir.Operation)
        return self.apply(node.op, node.dtype, node.args[-1].dtype, *map(self.value, node.args))

    def apply(self, op: str, dtype: DType, given: DType, *args: str) -> str:
        """`Arithmetic.apply`, or a call of the routine that stands in for it."""
        if not (routine := self._routines(op, given)):
            return self.arithmetic.apply(op, dtype, given, *args)
        if (name := f"%{op}_{given}") not in self.code.module.functions:
            self.code.module.include(routine)
        return self.code.emit("FunctionCall", type_of(dtype), name, *args)


def routine(
    name: str, function: ir.Function, result: ir.Node, abilities: Abilities, routines: Routines
) -> Module:
    code = Code(Module(), abilities, f"{name}_")
    writer = _Function(code, routines)
    writer.results |= {node: code.fresh("x") for node in function.parameters}
    writer.body(function.body)
    code.say("ReturnValue", writer.value(result))
    parameters = {writer.results[node]: type_of(node.dtype) for node in function.parameters}
    code.finish(f"%{name}", type_of(result.dtype), "Inline", parameters)
    return code.module


class Kernel(_Function):
    def __init__(
        self, function: ir.Function, contract: bool, abilities: Abilities, routines: Routines
    ) -> None:
        super().__init__(Code(Module(), abilities), routines)
        self._function, self._contract = function, contract
        statements = list(ir.walk(function.body))
        self._used = Counter([node for each in statements for node in ir.operands(each)])
        self._ops = {each.op for each in statements if isinstance(each, ir.Operation)}
        self._shared_bytes = 0
        for node in self._used:
            if isinstance(node, ir.Buffer) and node.space == "shared":
                self.results[node] = Place("shared", self.code.constant(0), self._shared_bytes)
                self._shared_bytes += round_up(node.length * node.dtype.itemsize, 16)
        self._ordering = set(_ordering_barriers(function.body, _updates_in_place(statements)))
        self._accesses = Accesses(
            self.code, self.arithmetic, self._shared_bytes, bool(self._ordering)
        )
        self._matrices = Matrices(self.code, self._accesses)
        self._sums: dict[ir.Node, tuple[str, int]] = {}
        """Integers that are another plus a constant."""
        self._factors: dict[ir.Node, list[str]] = {}
        self._buffers = [node for node in function.parameters if node.space]
        self._numbers = [node for node in function.parameters if not node.space]
        self._number_bytes = struct.calcsize(layout([node.dtype for node in self._numbers], 0))
        self._argument_bytes = arguments.size(len(self._buffers), self._number_bytes)

    def source(self) -> Source:
        function, code, body = self._function, self.code, self._function.body
        while body and isinstance(last := body[-1], ir.Block):
            self.outermost.add(last)
            body = last.body
        offset = arguments.BUFFERS
        for node in *self._buffers, *self._numbers:
            dtype = uint64 if node.space else node.dtype
            offset = round_up(offset, dtype.itemsize) + dtype.itemsize
            if node in self._used:
                code.hint = "given"
                value = self._argument(offset - dtype.itemsize, dtype)
                self.results[node] = Place("global", value) if node.space else value
        if self.body(function.body):
            code.say("Return")
        code.finish("%main", "%void", "None", {})
        sizes = function.group_size, len(self._buffers), self._number_bytes, self._shared_bytes, 0
        return Source(function.name, "\n".join(filter(None, self._lines())), *sizes, self._contract)

    def _lines(self) -> Iterator[str]:
        module, abilities, function = self.code.module, self.code.abilities, self._function
        modes = [f"LocalSize {function.group_size} 1 1"]
        for mode, width in abilities.float_modes:
            module.require(mode)
            modes.append(f"{mode} {width}")
        # Otherwise the lanes of a sub-group need not meet again after a branch.
        if self._ops & _AMONG_LANES and abilities.has("shaderMaximalReconvergence"):
            module.extensions["SPV_KHR_maximal_reconvergence"] = None
            modes.append("MaximallyReconvergesKHR")
        loops = [each for each in ir.walk(function.body) if isinstance(each, ir.Loop)]
        inside = (getattr(each, "op", "") for loop in loops for each in ir.walk(loop.body))
        shown = [
            name for name, text in module.declarations.items() if text.startswith("OpVariable")
        ]
        yield from (f"; The kernel {function.name!a}.", WALKS * ("barrier" in inside))
        yield from [f"OpCapability {name}" for name in (*_ALWAYS.split(), *module.capabilities)]
        yield from [f'OpExtension "{name}"' for name in module.extensions]
        yield '%glsl = OpExtInstImport "GLSL.std.450"'
        yield "OpMemoryModel PhysicalStorageBuffer64 Vulkan"
        yield " ".join(['OpEntryPoint GLCompute %main "main"', *shown])
        yield from [f"OpExecutionMode %main {mode}" for mode in modes]
        yield from module.decorations
        yield from [f"{name} = {text}" for name, text in module.declarations.items()]
        for text in module.functions.values():
            yield "\n" + "\n".join(filter(None, text.splitlines()))

    def _argument(self, offset: int, dtype: DType) -> str:
        room = self.code.abilities.push_bytes
        cut = room - arguments.ADDRESS_BYTES
        if self._argument_bytes <= room or offset < cut:
            return self._pushed(offset, dtype)
        return self._accesses.load(
            Place("global", self._pushed(cut, uint64), offset - cut), dtype, 1
        )[0]

    def _pushed(self, offset: int, dtype: DType) -> str:
        code, length = self.code, min(self._argument_bytes, self.code.abilities.push_bytes) // 4
        block, words = code.module.block("PushConstant", "%pushed", U32, 4, length), []
        for word in range(offset // 4, (offset + dtype.itemsize + 3) // 4):
            path = block, code.constant(0), code.constant(word)
            pointer = code.emit("AccessChain", code.module.pointer("PushConstant", U32), *path)
            words.append(code.emit("Load", U32, pointer))
        return self._accesses.unpacked(words, dtype, 1, offset % 4)[0]

    def operation(self, node: ir.Operation | ir.Buffer) -> Any:
        if isinstance(node, ir.Buffer):
            return self._accesses.private(node)
        op, args, accesses = node.op, node.args, self._accesses
        if op in ("load", "store", "offset") or op in ir.ATOMICS:
            place = accesses.moved(
                self.value(args[0]), args[0].dtype.itemsize, *self._index(args[1])
            )
            values = [*map(self.value, args[2:])]
            if op == "load":
                values = accesses.load(place, node.dtype, node.count)
                return values if node.count > 1 else values[0]
            if op == "store":
                return accesses.store(place, node.dtype, values)
            return place if op == "offset" else accesses.atomic(op[7:], place, node.dtype, *values)
        if node.space:  # A choice between two pointers.
            test, *places = map(self.value, args)
            kind = type_of(uint64 if node.space == "global" else uint32)
            return Place(
                node.space, self.code.emit("Select", kind, test, *map(accesses.number, places))
            )
        if op in _BARRIERS:
            scope = self.code.constant(_BARRIERS[op])
            orders = self.code.constant(_ORDERS_SHARED | _ORDERS_GLOBAL * (node in self._ordering))
            # Lavapipe would make the whole group wait, and so mix up its barriers.
            if op == "sub_group_barrier" and self.code.abilities.in_vectors:
                return self.code.say("MemoryBarrier", scope, orders)
            return self.code.say("ControlBarrier", scope, scope, orders)
        if special := getattr(self, f"_op_{op}", None):
            return special(node, *args)
        if op == "add" and node.dtype.kind == "i" and node.dtype.itemsize >= 4:
            for known, other in args, args[::-1]:
                if isinstance(known, ir.Constant):
                    index, _, skip = self._index(other)
                    self._sums[node] = index, skip + int(known.value)
        fuses = self._contract and f"fma.{node.dtype}" in self.code.abilities.native
        if fuses and (result := self._contracted(node)):
            return result
        return super().operation(node)

    def _contracted(self, node: ir.Operation) -> str | None:
        """A sum with a product that has no other use, as one ``fma``, just as Clang joins them.

        It is not left to the driver, as one that may fuse them may also regroup.
        """
        dtype, apply = node.dtype, self.apply
        if node.op == "multiply" and self._used[node] == 1:
            self._factors[node] = [*map(self.value, node.args)]
        for side in (0, 1) if node.op in ("add", "subtract") else ():
            if factors := self._factors.get(node.args[side]):
                terms = [*factors, self.value(node.args[1 - side])]
                if node.op == "subtract":
                    negated = 0 if side else 2
                    terms[negated] = apply("negative", dtype, dtype, terms[negated])
                return apply("fma", dtype, dtype, *terms)
        return None

    def _index(self, node: ir.Node) -> tuple[str, DType, int]:
        if isinstance(node, ir.Constant):
            return "", node.dtype, int(node.value)
        index, skip = self._sums.get(node) or (self.value(node), 0)
        return index, node.dtype, skip

    def _op_component(self, node: ir.Operation, whole: ir.Node, number: ir.Constant) -> str:
        return self.value(whole)[number.value]

    def _op_address(self, node: ir.Operation, pointer: ir.Node) -> str:
        return self._accesses.number(self.value(pointer))

    def _op_local_id(self, node: ir.Operation) -> str:
        code, lanes = self.code, self.code.abilities.sub_group
        if self._function.group_size % lanes or not self._ops & _AMONG_LANES:
            return code.built_in("LocalInvocationIndex")
        # Vulkan does not promise that work-items form sub-groups in the order of that index.
        first = code.emit("IMul", U32, code.built_in("SubgroupId"), code.constant(lanes))
        return code.emit("IAdd", U32, first, self._lane())

    def _lane(self) -> str:
        self.code.module.require("GroupNonUniform")
        return self.code.built_in("SubgroupLocalInvocationId")

    def _op_group_id(self, node: ir.Operation, axis: ir.Constant) -> str:
        code = self.code
        own = code.emit("CompositeExtract", U32, code.built_in("WorkgroupId", "%u32x3"), axis.value)
        first = self._pushed(arguments.FIRST_GROUP + 4 * int(axis.value), uint32)
        return self.arithmetic.cast(node.dtype, uint32, code.emit("IAdd", U32, first, own))

    def _op_group_count(self, node: ir.Operation, axis: ir.Constant) -> str:
        count = self._pushed(arguments.GROUP_COUNT + 4 * int(axis.value), uint32)
        return self.arithmetic.cast(node.dtype, uint32, count)

    def _op_to_float16(self, node: ir.Operation, x: ir.Node) -> str:
        """A compiler takes a conversion there and back for no change, unless a zero hides it."""
        bits = self.apply(node.op, node.dtype, x.dtype, self.value(x))
        return self.code.emit("BitwiseOr", U32, bits, self._unknown_zero())

    def _unknown_zero(self) -> str:
        count = self._pushed(arguments.GROUP_COUNT + 8, uint32)
        return self.code.emit("ShiftRightLogical", U32, count, self.code.constant(31))

    def _op_shuffle(self, node: ir.Operation, value: ir.Node, given: ir.Node) -> str:
        code, lane = self.code, self.value(given)
        code.module.require("GroupNonUniformShuffle")
        if node.op == "shuffle_up":
            lane = code.emit("ISub", U32, self._lane(), lane)
        if node.op != "shuffle_xor":  # A lane that does not exist would give an undefined value.
            lane = code.emit("BitwiseAnd", U32, lane, code.constant(code.abilities.sub_group - 1))
        op = "GroupNonUniformShuffle" + "Xor" * (node.op == "shuffle_xor")
        return code.emit(op, type_of(node.dtype), code.constant(SUB_GROUP), self.value(value), lane)

    _op_shuffle_xor = _op_shuffle_up = _op_shuffle

    def _op_ballot(self, node: ir.Operation, condition: ir.Node) -> str:
        code, test = self.code, self.value(condition)
        code.module.require("GroupNonUniformBallot")
        votes = code.emit("GroupNonUniformBallot", "%u32x4", code.constant(SUB_GROUP), test)
        return code.parts(U32, votes, 1)[0]

    def _op_load_pitched_fragment(
        self, node: ir.Operation, first: ir.Node, like: ir.Node, *how: Any
    ) -> list[str]:
        return self._matrices.load(self.value(first), like.dtype, *[x.value for x in how])

    def _op_multiply_float16_fragments(self, node: ir.Operation, *args: ir.Node) -> list[str]:
        return self._matrices.multiply(float16, *map(self.value, args))

    def _op_multiply_bfloat16_fragments(self, node: ir.Operation, *args: ir.Node) -> list[str]:
        return self._matrices.multiply(bfloat16, *map(self.value, args))

    def _op_await_copies(self, node: ir.Operation) -> None:
        """`Flow` has written their stores by now."""

    def _op_start_copy(self, node: ir.Operation, *args: ir.Node) -> None:
        target, address, nbytes = map(self.value, args)
        self.postponed.append(self._accesses.start_copy(target, Place("global", address), nbytes))


def _writes(statement: ir.Statement) -> bool:
    """Whether it writes global memory."""
    return (
        isinstance(statement, ir.Operation)
        and (statement.op == "store" or statement.op in ir.ATOMICS)
        and statement.args[0].space == "global"
    )


def _arrays(pointer: ir.Node) -> set[ir.Node]:
    if not isinstance(pointer, ir.Operation):
        return {pointer}
    return {array for arg in pointer.args if arg.space for array in _arrays(arg)}


def _updates_in_place(statements: list[ir.Statement]) -> bool:
    read, written = set[ir.Node](), set[ir.Node]()
    for each in statements:
        if isinstance(each, ir.Operation) and (each.op == "load" or _writes(each)):
            (read if each.op == "load" else written).update(_arrays(each.args[0]))
    return not read.isdisjoint(written)


def _ordering_barriers(body: ir.Body, needed: bool) -> Iterator[ir.Statement]:
    """The barriers that must order global memory, which makes them wait for loads in flight.

    One need not if it precedes every write there, in a kernel that reads no array that it writes.
    """
    for statement in ir.walk(body):
        inside = ir.walk(statement.body) if isinstance(statement, ir.Loop) else [statement]
        needed = needed or any(map(_writes, inside))
        if needed and getattr(statement, "op", "") in _BARRIERS:
            yield statement
