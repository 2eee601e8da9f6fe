"""Memory, as a group-level kernel sees it: pointers to global, shared and private elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from crosswire.lang import ir
from crosswire.lang.builder import constant, current
from crosswire.lang.complexes import make_complex
from crosswire.lang.control import branch
from crosswire.lang.conversions import cast, decoded, encoded, stored, value_of
from crosswire.lang.values import Value, known, type_of
from crosswire.plugin import DType, dtypes

VECTOR_BYTES = 16
"""The widest load or store of one work-item."""


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of an element. No index is checked, and a store converts to ``dtype``."""

    base: ir.Node
    dtype: DType
    offset: Any = 0

    @property
    def nodes(self) -> tuple[ir.Node]:
        return (self.base,)

    def taken_apart(self) -> tuple[Any, ...]:
        """How `state` joins pointers: they may differ in their offsets."""
        return (self.base, self.dtype), (self.offset,), lambda new: replace(self, offset=new[0])

    def __add__(self, offset: Any) -> Pointer:
        return Pointer(self.base, self.dtype, self.offset + offset)

    def __sub__(self, offset: Any) -> Pointer:
        return Pointer(self.base, self.dtype, self.offset - offset)

    def __getitem__(self, index: Any) -> Any:
        return (self + index).load(1)[0]

    def __setitem__(self, index: Any, value: Any) -> None:
        (self + index).store([value])

    __iter__ = None

    def load(self, count: int) -> list[Any]:
        """A power of two of neighbours in one access, or few. The pointer `is_aligned` for them."""
        builder, kind, parts = current(), stored(self.dtype), []
        for index, width in self._accesses(count):
            node = builder.emit("load", kind, self.base, index, count=width)
            parts += components(node, width)
        if self.dtype.kind == "c":
            return list(map(make_complex, parts[::2], parts[1::2]))
        return [decoded(part, self.dtype) for part in parts]

    def stream(self, count: int) -> list[Any]:
        """`load`, of global memory that is read just once, and that no running kernel writes.

        It spares the caches, and need not wait for the kernel in front of this one.
        """
        builder, width = current(), min(count, VECTOR_BYTES // self.dtype.itemsize)
        if not builder.target.has(op := f"stream{width}", self.dtype):
            return self.load(count)
        places = [(self + skip).moved(self.dtype) for skip in range(0, count, width)]
        nodes = [builder.emit(op, self.dtype, place, count=width) for place in places]
        return [x for node in nodes for x in components(node, width)]

    def store(self, values: Sequence[Any]) -> None:
        """Write a power of two of neighbours. The pointer `is_aligned` for them."""
        builder, parts = current(), list[ir.Node]()
        for value in values:
            parts += self._parts(value)
        for index, width in self._accesses(len(values)):
            builder.emit("store", stored(self.dtype), self.base, index, *parts[:width], count=width)
            del parts[:width]

    def start_copy(self, source: Pointer, wanted: Any = True) -> None:
        """Have `VECTOR_BYTES` of global memory copied to this shared memory. Both are aligned.

        Unless they are ``wanted``, nothing is read and zeros are written. The copy may go on in the
        background until `await_copies`.
        """
        builder = current()
        if builder.target.has("start_copy"):
            nbytes = cast(wanted, dtypes.uint32) * VECTOR_BYTES
            args = self.moved(self.base.dtype), source.address.node, nbytes.node
            builder.emit("start_copy", dtypes.bool_, *args)
        else:
            count, zero = VECTOR_BYTES // 4, cast(0, dtypes.uint32)
            read = partial(source.view(dtypes.uint32).load, count)
            self.view(dtypes.uint32).store(branch(wanted, read, lambda: [zero] * count))

    def prefetch(self) -> None:
        """A hint to start this global memory on its way to the cache."""
        if current().target.has("prefetch"):
            current().emit("prefetch", dtypes.bool_, self.moved(self.base.dtype))

    def prefetch_run(self, count: Any) -> None:
        """The same for ``count`` elements, which are whole aligned vectors. It may do nothing."""
        if current().target.has("prefetch_run"):
            nbytes = cast(count * self.dtype.itemsize, dtypes.uint32)
            current().emit("prefetch_run", dtypes.bool_, self.moved(self.base.dtype), nbytes.node)

    def view(self, dtype: Any) -> Pointer:
        """The same address as a pointer to another dtype, for which it must be aligned."""
        dtype = dtypes.as_dtype(dtype)
        return self if dtype == self.dtype else Pointer(self.moved(stored(dtype)), dtype)

    def computed(self) -> Pointer:
        """The same address, worked out here. Constant offsets from it then cost no instruction."""
        return Pointer(self.moved(self.base.dtype), self.dtype)

    def or_else(self, other: Pointer, *, only_if: Any) -> Pointer:
        """This pointer if a condition holds, and else ``other``, which may be another array's."""
        kind, space = self.base.dtype, self.base.space
        if (other.dtype, other.base.space) != (self.dtype, space):
            raise TypeError("two pointers to choose between must have one dtype and kind of memory")
        test = cast(only_if, dtypes.bool_).node
        node = current().emit(
            "select", kind, test, self.moved(kind), other.moved(kind), space=space
        )
        return Pointer(node, self.dtype)

    @property
    def address(self) -> Any:
        """As a uint64. Only global memory has one."""
        node = current().emit("address", dtypes.uint64, self.moved(self.base.dtype))
        return Value(dtypes.uint64, node)

    def is_aligned(self, count: int) -> Any:
        """Whether `load` and `store` may move this many elements here, in global memory."""
        nbytes = min(count * self.dtype.itemsize, VECTOR_BYTES)
        return count == 1 or self.address.astype(dtypes.uint32) & (nbytes - 1) == 0

    def index(self, skip: int = 0) -> ir.Node:
        """The offset in the units of ``base``, which are halves of a complex number."""
        if type_of(self.offset).dtype.kind not in "biu":
            raise TypeError(f"an index is an integer, not {type_of(self.offset).dtype}")
        index = value_of((self.offset * 2 if self.dtype.kind == "c" else self.offset) + skip)
        return (index.astype(dtypes.int32) if index.kind == "b" else index).node

    def moved(self, kind: DType) -> ir.Node:
        """A node for this address, as a pointer to one of the dtypes of the IR."""
        if known(self.offset) == 0 and kind == self.base.dtype:
            return self.base
        return current().emit("offset", kind, self.base, self.index(), space=self.base.space)

    def _accesses(self, count: int) -> list[tuple[ir.Node, int]]:
        if count & (count - 1) and not current().target.any_run:
            raise ValueError(f"a vector has a power of two of elements, not {count}")
        count *= 2 if self.dtype.kind == "c" else 1
        if current().target.any_run:
            return [(self.index(0), count)]
        widest = 1 if self.base.space == "private" else VECTOR_BYTES // self.base.dtype.itemsize
        return [(self.index(skip), min(count, widest)) for skip in range(0, count, widest)]

    def _parts(self, value: Any) -> tuple[ir.Node, ...]:
        if self.dtype.kind == "c":
            return cast(value, self.dtype).nodes
        # Storing a 16-bit float rounds it, so a float32 needs no cast first.
        if self.dtype not in dtypes.HALVES or type_of(value).dtype != dtypes.float32:
            value = cast(value, self.dtype)
        return (encoded(value_of(value), self.dtype).node,)


def components(node: ir.Node, count: int) -> list[Value]:
    """The values of an op that gives ``count`` of them."""
    picks = [constant(k, dtypes.int32) for k in range(count)]
    nodes = (
        [current().emit("component", node.dtype, node, k) for k in picks] if picks[1:] else [node]
    )
    return [Value(node.dtype, part) for part in nodes]


def shared(dtype: Any, length: int) -> Pointer:
    """Unwritten memory of the work-group, aligned for any vector. Each call gives its own."""
    return _allocated("shared", dtypes.as_dtype(dtype), length)


def private(dtype: Any, length: int) -> Pointer:
    """Unwritten memory of the work-item. It lives in registers if every index is a constant."""
    return _allocated("private", dtypes.as_dtype(dtype), length)


def _allocated(space: ir.Space, dtype: DType, length: int) -> Pointer:
    parts = max(1, length.__index__()) * (2 if dtype.kind == "c" else 1)
    buffer = ir.Buffer(stored(dtype), parts, space=space)
    if space == "private":
        current().body.append(buffer)
    return Pointer(buffer, dtype)
