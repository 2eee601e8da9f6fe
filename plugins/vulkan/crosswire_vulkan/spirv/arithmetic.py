"""The IR's operations on numbers, where they take one instruction or a few.

Vulkan lets a driver regroup any arithmetic of floats, unless it is marked ``NoContraction``.
"""

from collections.abc import Callable

from crosswire.plugin import DType
from crosswire.plugin.dtypes import bool_, float32, uint32, uint64
from crosswire_vulkan.spirv.module import U32, Code, type_of

_ORDERS = {"less": "LessThan", "less_equal": "LessThanEqual"}
_ORDERS |= {"greater": "GreaterThan", "greater_equal": "GreaterThanEqual"}
_WHOLE = {
    "add": "IAdd", "subtract": "ISub", "multiply": "IMul", "negative": "SNegate",
    "and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor", "not": "Not",
    "shift_left": "ShiftLeftLogical", "equal": "IEqual", "not_equal": "INotEqual",
    "count_ones": "BitCount",
}  # fmt: skip
# By the kind of the operands.
_INSTRUCTIONS = {
    "b": {
        "and": "LogicalAnd", "min": "LogicalAnd", "or": "LogicalOr", "max": "LogicalOr",
        "not": "LogicalNot", "equal": "LogicalEqual",
        "xor": "LogicalNotEqual", "not_equal": "LogicalNotEqual",
    },
    "i": _WHOLE | {op: f"S{name}" for op, name in _ORDERS.items()} | {
        "divide": "SDiv", "shift_right": "ShiftRightArithmetic",
        "min": "GLSL.SMin", "max": "GLSL.SMax",
    },
    "u": _WHOLE | {op: f"U{name}" for op, name in _ORDERS.items()} | {
        "divide": "UDiv", "modulo": "UMod", "shift_right": "ShiftRightLogical",
        "min": "GLSL.UMin", "max": "GLSL.UMax",
    },
    "f": {op: f"FOrd{name}" for op, name in _ORDERS.items()} | {
        "add": "FAdd", "subtract": "FSub", "multiply": "FMul", "negative": "FNegate",
        "divide": "FDiv", "approximate_divide": "FDiv",
        "equal": "FOrdEqual", "not_equal": "FUnordNotEqual",
        "abs": "GLSL.FAbs", "min": "GLSL.NMin", "max": "GLSL.NMax", "fma": "GLSL.Fma",
        "sqrt": "GLSL.Sqrt", "approximate_rsqrt": "GLSL.InverseSqrt",
        "approximate_exp2": "GLSL.Exp2",
    },
}  # fmt: skip
_ROUNDINGS = {"floor": "Floor", "ceil": "Ceil", "trunc": "Trunc", "rint": "RoundEven"}
_OVERFLOWING = {"IAdd", "ISub", "IMul", "SNegate"}
_LEAVING_RANGE = _OVERFLOWING | {"Not", "ShiftLeftLogical", "SDiv"}
_REGROUPED = {"FAdd", "FSub", "FMul", "FDiv", "GLSL.Fma"}


class Arithmetic:
    def __init__(self, code: Code) -> None:
        self._code, self._emit, self._constant = code, code.emit, code.constant

    def apply(self, op: str, dtype: DType, given: DType, *args: str) -> str:
        """``dtype`` is that of the result, and ``given`` that of the last operand."""
        name = _INSTRUCTIONS[given.kind].get(op.removeprefix("wrapping_"))
        if name is None:
            if op in _ROUNDINGS:  # A driver need not keep the sign of a zero.
                whole = self._emit(f"GLSL.{_ROUNDINGS[op]}", type_of(dtype), *args)
                return self._copysign(dtype, given, whole, *args)
            if op in _ORDERS:
                return self.apply(op, dtype, uint32, *[self.cast(uint32, bool_, x) for x in args])
            special: Callable[..., str] = getattr(self, "cast" if op == "cast" else f"_{op}")
            return special(dtype, given, *args)
        decoration = ""
        if name in _REGROUPED:
            decoration = "NoContraction"
        elif name in _OVERFLOWING and given.kind == "i" and not op.startswith("wrapping_"):
            decoration = "NoSignedWrap"
        result = self._emit(name, type_of(dtype), *args, decoration=decoration)
        return self.field(result, dtype) if name in _LEAVING_RANGE else result

    def field(self, word: str, dtype: DType, offset: int = 0) -> str:
        """A narrow integer from bits of a word. Any other value stays as it is."""
        if dtype.itemsize >= 4:
            return word
        # NVIDIA's compiler simplifies shifts and masks, and does not simplify bit fields.
        spare = 32 - 8 * dtype.itemsize
        op = "ShiftRightArithmetic" if dtype.kind == "i" else "ShiftRightLogical"
        top = self._emit("ShiftLeftLogical", U32, word, self._constant(spare - offset))
        return self._emit(op, U32, top, self._constant(spare))

    def cast(self, dtype: DType, given: DType, x: str) -> str:
        kind, sign = type_of(dtype), "S" if given.kind == "i" else "U"
        if dtype == given:
            return x
        if given.kind == "b":
            return self._emit("Select", kind, x, self._constant(1, dtype), self._constant(0, dtype))
        if dtype.kind == "b":
            return self.apply("not_equal", dtype, given, x, self._constant(0, given))
        if dtype.kind == "f":
            return self._emit("FConvert" if given.kind == "f" else f"Convert{sign}ToF", kind, x)
        if given.kind == "f":
            x = self._emit("ConvertFToS" if dtype.kind == "i" else "ConvertFToU", kind, x)
        elif kind != type_of(given):
            x = self._emit(f"{sign}Convert", kind, x)
        return self.field(x, dtype)

    def _bitcast(self, dtype: DType, given: DType, x: str) -> str:
        same = type_of(dtype) == type_of(given)
        return self.field(x, dtype) if same else self._emit("Bitcast", type_of(dtype), x)

    def _select(self, dtype: DType, given: DType, *args: str) -> str:
        return self._emit("Select", type_of(dtype), *args)

    def _modulo(self, dtype: DType, given: DType, a: str, b: str) -> str:
        """Vulkan leaves ``OpSRem`` undefined for a negative operand."""
        kind = type_of(dtype)
        return self._emit(
            "ISub", kind, a, self._emit("IMul", kind, self._emit("SDiv", kind, a, b), b)
        )

    def _multiply_high(self, dtype: DType, given: DType, a: str, b: str) -> str:
        pair = self._code.module.declare("%two_words", f"OpTypeStruct {U32} {U32}")
        return self._emit("CompositeExtract", U32, self._emit("UMulExtended", pair, a, b), 1)

    def _leading_zeros(self, dtype: DType, given: DType, x: str) -> str:
        return self._emit("ISub", U32, self._constant(31), self._emit("GLSL.FindUMsb", U32, x))

    def _copysign(self, dtype: DType, given: DType, size: str, sign: str) -> str:
        word, top = uint32 if dtype == float32 else uint64, 1 << 8 * dtype.itemsize - 1
        kind = type_of(word)
        parts = [
            self._emit(
                "BitwiseAnd", kind, self._emit("Bitcast", kind, x), self._constant(mask, word)
            )
            for x, mask in ((size, top - 1), (sign, top))
        ]
        return self._emit("Bitcast", type_of(dtype), self._emit("BitwiseOr", kind, *parts))

    def _approximate_reciprocal(self, dtype: DType, given: DType, x: str) -> str:
        return self.apply("approximate_divide", dtype, given, self._constant(1, dtype), x)

    def _from_float16(self, dtype: DType, given: DType, bits: str) -> str:
        half = self._emit("Bitcast", "%f16", self._emit("UConvert", "%u16", bits))
        return self._emit("FConvert", "%f32", half, decoration="NoContraction")

    def _to_float16(self, dtype: DType, given: DType, x: str) -> str:
        return self._pair_float16(dtype, given, x, self._constant(0, float32))

    def _pair_float16(self, dtype: DType, given: DType, *both: str) -> str:
        pair = self._emit("CompositeConstruct", "%f32x2", *both)
        halves = self._emit("FConvert", "%f16x2", pair, decoration="NoContraction")
        return self._emit("Bitcast", U32, halves)

    def _fma_pairs(self, dtype: DType, given: DType, *words: str) -> str:
        pairs = [self._emit("Bitcast", "%f16x2", word) for word in words]
        result = self._emit("GLSL.Fma", "%f16x2", *pairs, decoration="NoContraction")
        return self._emit("Bitcast", U32, result)

    def _dot4(
        self, dtype: DType, given: DType, a: str, b: str, total: str, op: str = "SDot"
    ) -> str:
        self._code.module.require("DotProduct", "SPV_KHR_integer_dot_product")
        self._code.module.require("DotProductInput4x8BitPacked")
        return self._emit("IAdd", U32, self._emit(op, U32, a, b, "PackedVectorFormat4x8Bit"), total)

    def _mixed_dot4(self, dtype: DType, given: DType, a: str, b: str, total: str) -> str:
        return self._dot4(dtype, given, b, a, total, "SUDot")
