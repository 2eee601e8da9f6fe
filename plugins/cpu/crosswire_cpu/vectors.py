"""Vectors for kernels that Numba compiles. They are LLVM's, so they run on any processor.

A vector has the operators of its dtype, and ``v[i]``; a number beside it stands for each lane.
Comparisons give masks. Counts of lanes and dtypes must be constants: a global, or a variable of
the kernel's factory. A pointer to float16 or bfloat16 reads as float32, and rounds to store.
"""

import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel.registry import default_manager
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model
from numba.np.numpy_support import as_dtype

from crosswire.plugin import DType
from crosswire.plugin.dtypes import HALVES, int32, int64
from crosswire_cpu import exponential, values
from crosswire_cpu.pointers import Pointer
from crosswire_cpu.values import Value

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "_nrt": False,
}

helper: Callable[[Callable[..., Any]], Any] = numba.njit(**_OPTIONS)
"""Decorates a function that kernels call."""


class Vector(types.Type):
    def __init__(self, element: DType, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


class HalfPointer(types.Type):
    def __init__(self, element: DType) -> None:
        self.element = element
        super().__init__(f"{element}*")


register_model(HalfPointer)(models.OpaqueModel)
register_model(Vector)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, values.llvm_type(kind.element, kind.lanes)
    )
)


def pointer_type(dtype: DType) -> Any:
    """Numba's type for a pointer to this dtype."""
    return HalfPointer(dtype) if dtype in HALVES else types.CPointer(numba.from_dtype(dtype))


def lifted(function: Callable[..., Any]) -> Any:
    """Let kernels call a function of `Value` and `Pointer` objects, which writes code in place.

    It gets constant integers and dtypes as they are, and may take and return tuples.
    """

    @wraps(function)
    def name(*args: Any) -> Any:
        raise TypeError(f"{function.__name__} can be called only in a kernel")

    _register(name, function, lambda kinds: True, [(types.VarArg(types.Any),)])
    return name


def _register(
    name: Any, function: Any, accepts: Callable[[Any], bool], patterns: list[tuple[Any, ...]]
) -> None:
    class Template(AbstractTemplate):
        key, prefer_literal = name, True

        def generic(self, kinds: Any, keywords: Any) -> Any:
            if keywords or not accepts(kinds):
                return None
            # The result's type is found by writing the code once, into a function that is dropped.
            draft = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "draft")
            builder = ir.IRBuilder(draft.append_basic_block())
            lookup: Any = default_manager.lookup
            blanks = [ir.Argument(draft, lookup(kind).get_value_type()) for kind in kinds]
            return signature(
                _type_of(function(*map(partial(_wrap, builder), kinds, blanks))), *kinds
            )

    def lower(context: Any, builder: Any, typed: Any, args: Any) -> Any:
        result = function(*map(partial(_wrap, builder), typed.args, args))
        return _unwrap(context, builder, result)

    infer_global(name, types.Function(Template))
    for pattern in patterns:
        lower_builtin(name, *pattern)(lower)


def _wrap(builder: Any, kind: Any, raw: Any) -> Any:
    if isinstance(kind, types.IntegerLiteral | types.StringLiteral):
        return kind.literal_value
    if isinstance(kind, types.NumberClass | types.DType):
        return as_dtype(kind.dtype)
    if isinstance(kind, types.BaseTuple):
        parts = cgutils.unpack_tuple(builder, raw)
        return tuple(map(partial(_wrap, builder), cast(Any, kind), parts))
    if isinstance(kind, types.CPointer | HalfPointer):
        element = kind.element if isinstance(kind, HalfPointer) else as_dtype(kind.dtype)
        return Pointer(builder, raw, element) + 0
    element = kind.element if isinstance(kind, Vector) else as_dtype(types.unliteral(kind))
    return Value(builder, raw, element)


def _type_of(result: Any) -> Any:
    if isinstance(result, Value):
        return (
            Vector(result.dtype, result.lanes)
            if result.lanes > 1
            else numba.from_dtype(result.dtype)
        )
    if isinstance(result, Pointer):
        return pointer_type(result.dtype)
    return types.none if result is None else types.BaseTuple.from_types(list(map(_type_of, result)))


def _unwrap(context: Any, builder: Any, result: Any) -> Any:
    if isinstance(result, Value):
        return result.raw
    if isinstance(result, Pointer):
        address = result.address.raw
        return builder.inttoptr(address, context.get_value_type(_type_of(result)))
    if result is None:
        return context.get_dummy_value()
    parts = [_unwrap(context, builder, part) for part in result]
    return context.make_tuple(builder, _type_of(result), parts)


def _first(pointer: Pointer, count: Value | int, lanes: int) -> Value:
    return values.constant(pointer.builder, range(lanes), int64) < count


@lifted
def load(pointer: Pointer, index: Value, lanes: int, count: Value | None = None) -> Value:
    """``pointer[index : index + lanes]``. Lanes from ``count`` on are zero, and are not read."""
    return (pointer + index).load(lanes, None if count is None else _first(pointer, count, lanes))


@lifted
def store(pointer: Pointer, index: Value, vector: Value, count: Value | None = None) -> None:
    """Write a vector, or its first ``count`` lanes, converted to the pointer's dtype."""
    (pointer + index).store(vector, None if count is None else _first(pointer, count, vector.lanes))


@lifted
def gather(pointer: Pointer, indices: Value, mask: Value | None = None) -> Value:
    """The elements at a vector of indices."""
    return (pointer + indices).gather(mask)


@lifted
def scatter(pointer: Pointer, indices: Value, vector: Value, mask: Value | None = None) -> None:
    """Write each lane at its index."""
    (pointer + indices).scatter(vector, mask)


@lifted
def advance(pointer: Pointer, count: Value) -> Pointer:
    """The pointer so many elements on."""
    return pointer + count


@lifted
def prefetch(pointer: Pointer, index: Value) -> None:
    """Ask for an element's cache line. The index may be out of range."""
    (pointer + index).prefetch()


@lifted
def splat(number: Value, lanes: int) -> Value:
    """A typed number, such as ``np.float32(0)``, in every lane."""
    return number.splat(lanes)


@lifted
def counting(like: Value) -> Value:
    """0, 1, 2 and so on, in the dtype and length of a vector."""
    return values.constant(like.builder, range(like.lanes), int32).to(like.dtype)


@lifted
def total(vector: Value) -> Value:
    """The sum of the lanes, whose count is a power of two."""
    return _folded(operator.add, vector)


@lifted
def largest(vector: Value) -> Value:
    """The greatest of the lanes, whose count is a power of two."""
    return _folded(values.maximum, vector)


def _folded(combine: Callable[[Value, Value], Value], vector: Value) -> Value:
    while vector.lanes > 1:
        vector = combine(*vector.halves())
    return vector


astype, bitcast = lifted(Value.to), lifted(lambda item, dtype: item.view(dtype))
any_lane, halves = lifted(Value.any), lifted(Value.halves)
where, fma, exp = lifted(values.where), lifted(values.fma), lifted(exponential.exp)
maximum, minimum = lifted(values.maximum), lifted(values.minimum)
transposed = lifted(values.transposed)
sqrt = lifted(lambda x: values.intrinsic("sqrt", x))
rint = lifted(lambda x: values.intrinsic("rint", x))
copysign = lifted(lambda size, sign: values.intrinsic("copysign", size, sign))


def _has(wanted: type) -> Callable[[Any], bool]:
    return lambda kinds: any(isinstance(kind, wanted) for kind in kinds)


def _register_operators() -> None:
    pairs = [
        (Vector, Vector),
        *[p for n in (types.Number, types.Boolean) for p in ((Vector, n), (n, Vector))],
    ]
    names = "add sub mul truediv lshift rshift and or xor lt le gt ge eq ne"
    for name in names.split():
        function = getattr(operator, f"__{name}__")
        for form in filter(None, (function, getattr(operator, f"__i{name}__", None))):
            _register(form, function, _has(Vector), pairs)
    for function in (operator.neg, operator.invert, abs):
        _register(function, function, _has(Vector), [(Vector,)])
    _register(
        operator.getitem,
        Value.lane,
        lambda kinds: isinstance(kinds[0], Vector),
        [(Vector, types.Integer)],
    )
    _register(operator.getitem, operator.getitem, _has(HalfPointer), [(HalfPointer, types.Integer)])
    stores = [(HalfPointer, types.Integer, types.Number)]
    _register(operator.setitem, operator.setitem, _has(HalfPointer), stores)


_register_operators()
