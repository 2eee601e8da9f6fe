"""Loads, stores and atomics.

Only global memory has pointers in Vulkan. So a pointer is a number here: an address, or an offset
in bytes into one array that holds all of a kernel's shared memory. An access moves whole words,
which are then taken apart, or else one or two bytes. A device that cannot store those gets two
atomic updates of the word around them.
"""

from collections.abc import Callable
from typing import NamedTuple

from crosswire.errors import UnsupportedError
from crosswire.lang import ir
from crosswire.lang.conversions import unsigned
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import DType
from crosswire.plugin.dtypes import uint32, uint64
from crosswire.plugin.layout import ceil_div
from crosswire_vulkan.spirv.arithmetic import Arithmetic
from crosswire_vulkan.spirv.module import BOOL, DEVICE, U32, U64, WORKGROUP, Code, type_of

_KINDS = {1: "%u8", 2: "%u16", 4: U32, 8: "%u32x2", 16: "%u32x4"}
"""By the bytes of an access."""
_LAYOUT = "workgroupMemoryExplicitLayout"
_ATOMICS = {"add": "IAdd", "min": "{}Min", "max": "{}Max", "or": "Or", "and": "And"}
_ATOMICS |= {"exchange": "Exchange", "compare_exchange": "CompareExchange"}


class Place(NamedTuple):
    """A pointer, as a value plus a constant, which a driver can fold into its instruction."""

    space: ir.Space
    start: str
    skip: int = 0
    array: str = ""
    """The variable of private memory, in which elements are counted and not bytes."""


class Accesses:
    """``ordered`` says whether a barrier of the kernel orders its accesses to global memory."""

    def __init__(
        self, code: Code, arithmetic: Arithmetic, shared_bytes: int, ordered: bool
    ) -> None:
        self._code, self._emit, self._constant = code, code.emit, code.constant
        self._arithmetic, self._shared_bytes, self._ordered = arithmetic, shared_bytes, ordered
        self._module, self._has = code.module, code.abilities.has

    def private(self, buffer: ir.Buffer) -> Place:
        kind, length = type_of(buffer.dtype), self._constant(buffer.length)
        array = self._module.declare(f"{kind}_by_{buffer.length}", f"OpTypeArray {kind} {length}")
        return Place("private", self._constant(0), 0, self._code.variable(array))

    def moved(self, place: Place, itemsize: int, index: str, dtype: DType, skip: int) -> Place:
        """So many elements on. ``index`` is a value of ``dtype``, or empty."""
        start, word, size = place.start, _word(place), 1 if place.array else itemsize
        if index:
            index = self._arithmetic.cast(word, dtype, index)
            if size > 1:
                index = self._emit("IMul", type_of(word), index, self._constant(size, word))
            start = self._emit("IAdd", type_of(word), start, index)
        return place._replace(start=start, skip=place.skip + skip * size)

    def number(self, place: Place) -> str:
        word = _word(place)
        if not place.skip:
            return place.start
        return self._emit("IAdd", type_of(word), place.start, self._constant(place.skip, word))

    def load(self, place: Place, dtype: DType, count: int) -> list[str]:
        if place.array:
            return [self._emit("Load", type_of(dtype), self._element(place, dtype))]
        return self.unpacked(self._load(place, count * dtype.itemsize), dtype, count)

    def store(self, place: Place, dtype: DType, values: list[str]) -> None:
        if place.array:
            return self._code.say("Store", self._element(place, dtype), *values)
        return self._store(place, len(values) * dtype.itemsize, self._packed(values, dtype))

    def start_copy(self, target: Place, source: Place, nbytes: str) -> Callable[[], None]:
        """Loads a vector, or else takes zeros, and gives what stores that in shared memory.

        The store waits for the load, so it should come late. That may be after the branch that has
        the load, so its operands are variables.
        """
        code, zero, nowhere = self._code, self._constant(0), self._constant(-1)
        start = code.variable(U32, "target", nowhere)
        words = [code.variable(U32, "copied") for _ in range(VECTOR_BYTES // 4)]

        def keep(values: list[str]) -> None:
            for word, value in zip(words, values, strict=True):
                code.say("Store", word, value)

        def finish() -> None:
            place = target._replace(start=self._emit("Load", U32, start))
            with code.when(self._emit("INotEqual", BOOL, place.start, nowhere)):
                self._store(place, VECTOR_BYTES, [self._emit("Load", U32, x) for x in words])
            code.say("Store", start, nowhere)

        code.say("Store", start, target.start)
        keep([zero] * len(words))
        with code.when(self._emit("INotEqual", BOOL, nbytes, zero)):
            keep(self._load(source, VECTOR_BYTES))
        return finish

    def atomic(self, name: str, place: Place, dtype: DType, *values: str) -> str:
        kind, is_global = type_of(dtype), place.space == "global"
        if place.array or not (is_global or kind == U32):
            raise UnsupportedError(
                f"Vulkan has no atomic {name} of {dtype} in {place.space} memory"
            )
        op = _ATOMICS[name].format("S" if dtype.kind == "i" else "U")
        if dtype.kind == "f":
            op = "FAddEXT"
            self._module.require(f"AtomicFloat{kind[2:]}AddEXT", "SPV_EXT_shader_atomic_float_add")
        elif kind == U64:
            self._module.require("Int64Atomics")
        pointer = self.pointer(place, dtype.itemsize, kind)
        scope, relaxed = self._constant(DEVICE if is_global else WORKGROUP), self._constant(0)
        return self._emit(
            f"Atomic{op}", kind, pointer, scope, *[relaxed] * len(values), *values[::-1]
        )

    def unpacked(self, words: list[str], dtype: DType, count: int, skip: int = 0) -> list[str]:
        """The values that lie in words, from byte ``skip`` of the first on."""
        size, kind = dtype.itemsize, type_of(dtype)
        if size < 4:
            starts = range(skip, skip + count * size, size)
            return [self._arithmetic.field(words[k // 4], dtype, k % 4 * 8) for k in starts]
        if size == 8:
            pairs = zip(words[::2], words[1::2], strict=True)
            words = [self._emit("CompositeConstruct", _KINDS[8], *pair) for pair in pairs]
        return words if kind == U32 else [self._emit("Bitcast", kind, word) for word in words]

    def widest(self, place: Place) -> int:
        """The most bytes of one access."""
        return 16 if place.space == "global" or self._has(_LAYOUT) else 4

    def pointer(self, place: Place, nbytes: int, kind: str = "") -> str:
        kind, module = kind or _KINDS[nbytes], self._module
        if place.space == "global":
            if nbytes < 4:
                module.require(f"StorageBuffer{8 * nbytes}BitAccess")
            pointer = module.pointer("PhysicalStorageBuffer", kind)
            return self._emit("ConvertUToPtr", pointer, self.number(place))
        length, path = self._shared_bytes // nbytes, []
        if self._has(_LAYOUT):  # Each width sees the memory through a variable of its own.
            module.require(
                "WorkgroupMemoryExplicitLayoutKHR", "SPV_KHR_workgroup_memory_explicit_layout"
            )
            if nbytes < 4:
                module.require(f"WorkgroupMemoryExplicitLayout{8 * nbytes}BitAccessKHR")
            name = module.block("Workgroup", f"%shared{nbytes}", kind, nbytes, length)
            path = [self._constant(0)]
        else:
            array = module.declare("%shared_array", f"OpTypeArray {U32} {self._constant(length)}")
            name = module.declare(
                "%shared", f"OpVariable {module.pointer('Workgroup', array)} Workgroup"
            )
        whole, part = divmod(place.skip, nbytes)
        shift = self._constant(nbytes.bit_length() - 1)
        offset = self.number(place._replace(skip=part))
        index = self._emit("ShiftRightArithmetic", U32, offset, shift)
        # This changes no index. Without it, NVIDIA's compiler joins the shift to each constant
        # that follows, and then masks every address anew, as it cannot see that they are aligned.
        if nbytes == VECTOR_BYTES:
            index = self._emit("GLSL.SMax", U32, index, self._constant(-self._shared_bytes))
        index = self.number(Place("shared", index, whole))
        return self._emit("AccessChain", module.pointer("Workgroup", kind), name, *path, index)

    def _element(self, place: Place, dtype: DType) -> str:
        pointer = self._module.pointer("Function", type_of(dtype))
        return self._emit("AccessChain", pointer, place.array, self.number(place))

    def _how(self, place: Place, nbytes: int) -> str:
        """Only an access that is not private is ordered by a barrier."""
        if place.space == "shared":
            return "NonPrivatePointer"
        return f"Aligned{'|NonPrivatePointer' * self._ordered} {nbytes}"

    def _is_direct(self, place: Place, nbytes: int) -> bool:
        if nbytes >= 4:
            return nbytes <= self.widest(place)
        memory = "storageBuffer" if place.space == "global" else _LAYOUT
        return self._has(f"shaderInt{8 * nbytes}", f"{memory}{8 * nbytes}BitAccess")

    def _around(self, place: Place) -> tuple[Place, str]:
        """The word that holds a byte, and the byte's first bit in it."""
        word, number = _word(place), self.number(place)
        start = self._emit("BitwiseAnd", type_of(word), number, self._constant(-4, word))
        low = self._arithmetic.cast(uint32, word, number)
        byte = self._emit("BitwiseAnd", U32, low, self._constant(3))
        return Place(place.space, start), self._emit("IMul", U32, byte, self._constant(8))

    def _load(self, place: Place, nbytes: int) -> list[str]:
        if self._is_direct(place, nbytes):
            pointer = self.pointer(place, nbytes)
            raw = self._emit("Load", _KINDS[nbytes], pointer, self._how(place, nbytes))
            if nbytes > 4:
                return self._code.parts(U32, raw, nbytes // 4)
            return [raw if nbytes == 4 else self._emit("UConvert", U32, raw)]
        if nbytes > 4:
            return [
                self._load(place._replace(skip=place.skip + k), 4)[0] for k in range(0, nbytes, 4)
            ]
        around, shift = self._around(place)
        return [self._emit("ShiftRightLogical", U32, *self._load(around, 4), shift)]

    def _store(self, place: Place, nbytes: int, words: list[str]) -> None:
        if self._is_direct(place, nbytes):
            op = "UConvert" if nbytes < 4 else "CompositeConstruct"
            raw = words[0] if nbytes == 4 else self._emit(op, _KINDS[nbytes], *words)
            self._code.say("Store", self.pointer(place, nbytes), raw, self._how(place, nbytes))
        elif nbytes > 4:
            for k, word in enumerate(words):
                self._store(place._replace(skip=place.skip + 4 * k), 4, [word])
        else:
            around, shift = self._around(place)
            for name, others in ("or", 0), ("and", -1):
                field = words[0], shift, self._constant(8 * nbytes)
                bits = self._emit("BitFieldInsert", U32, self._constant(others), *field)
                self.atomic(name, around, uint32, bits)

    def _packed(self, values: list[str], dtype: DType) -> list[str]:
        size, kind = dtype.itemsize, type_of(dtype)
        if size == 8:
            pairs = [self._emit("Bitcast", _KINDS[8], value) for value in values]
            return [word for pair in pairs for word in self._code.parts(U32, pair, 2)]
        if size == 4:
            return values if kind == U32 else [self._emit("Bitcast", U32, x) for x in values]
        if len(values) == 1:
            return values
        words = [self._constant(0)] * ceil_div(len(values) * size, 4)
        for k, value in enumerate(values):
            word, byte = divmod(k * size, 4)
            bits = self._arithmetic.field(value, unsigned(dtype))
            bits = self._emit("ShiftLeftLogical", U32, bits, self._constant(8 * byte))
            words[word] = self._emit("BitwiseOr", U32, words[word], bits)
        return words


def _word(place: Place) -> DType:
    return uint64 if place.space == "global" else uint32
