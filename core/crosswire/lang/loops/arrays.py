"""Arrays, as a loop-level kernel sees them: with a shape, and with every index checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from crosswire.lang import atomics, control, ir, tracing, trees
from crosswire.lang.builder import current
from crosswire.lang.control import Range
from crosswire.lang.conversions import cast, typed
from crosswire.lang.elementwise import apply
from crosswire.lang.pointers import Pointer, private
from crosswire.lang.values import Type, Value, known, type_of
from crosswire.plugin import DType
from crosswire.plugin.dtypes import int64, uint64

MOST_LOCAL_ELEMENTS = 1024
"""In one local array, which every work-item of a GPU has for itself."""
UNNAMED = "this local array"
ATOMIC_OPS = {"add": "add", "min": "minimum", "max": "maximum"}


class Access(NamedTuple):
    """One load, store or atomic update, for `conflicts`."""

    kind: str
    array: View
    indices: tuple[ir.Node, ...]
    marker: ir.Statement
    """A statement in the body that makes it."""
    place: tuple[str, int, str]


@dataclass(frozen=True, eq=False)
class View:
    """An array, or the part of it that some leading ``indices`` select."""

    name: str
    pointer: Pointer
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    weak: bool = False
    indices: tuple[ir.Node, ...] = ()
    on_store: Callable[[Any], object] = lambda value: None
    owner: object = None
    """The parallel loop whose iterations each have their own such array, if any."""

    @property
    def dtype(self) -> DType:
        return self.pointer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"an array in a kernel has shape, size, ndim and dtype, and no {name}: loop over its "
            "elements"
        )

    def taken_apart(self) -> tuple[Any, ...]:
        """How `state` joins rows of one array. Which row it then is, `conflicts` cannot tell."""

        def build(parts: list[Any]) -> View:
            offset = cast(parts[0], int64).node
            indices = (offset,) * len(self.indices)
            return replace(self, pointer=replace(self.pointer, offset=parts[0]), indices=indices)

        return (self.pointer.base, self.ndim), (self.pointer.offset,), build

    def as_range(self) -> Range:
        if not self.shape:
            raise TypeError("a zero-dimensional array has no items")
        return Range(0, self.shape[0], item=self.__getitem__)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_range())

    def __getitem__(self, key: Any) -> Any:
        part = self._select(key)
        if part.shape:
            return part
        value = part.pointer[0]
        part._note("load")
        return Value(value.dtype, *value.nodes, weak=self.weak)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._update("store", key, value, lambda pointer, value: pointer.store([value]))

    def atomic(self, name: str, key: Any, value: Any) -> Any:
        builder: Any = current()
        if builder.in_parallel and self.owner is not builder.in_parallel:
            return self._update("atomic", key, value, getattr(atomics, f"atomic_{name}"))
        old = self[key]
        self.on_store(value)
        self[key] = apply(ATOMIC_OPS[name], old, cast(value, self.dtype))
        return old

    def named(self, name: str) -> View:
        """A local array gets the first name that it is assigned to."""
        if self.name != UNNAMED:
            return self
        self.pointer.base.name = name
        return replace(self, name=name)

    def _update(self, kind: str, key: Any, value: Any, change: Callable[..., Any]) -> Any:
        part = self._select(key)
        if part.shape:
            raise TypeError(f"{self.name} needs an index for each axis here, to name one element")
        type_of(value)
        self.on_store(value)
        result = change(part.pointer, cast(value, self.dtype))
        part._note(kind)
        return result

    def _select(self, key: Any) -> View:
        indices = () if key is ... else key if isinstance(key, tuple) else (key,)
        if len(indices) > self.ndim:
            raise IndexError(f"too many indices for {self.name}, which has {self.ndim} axes here")
        pointer, count = self.pointer, len(indices)
        wide = [as_index(index) for index in indices]
        for index, length, stride in zip(wide, self.shape, self.strides, strict=False):
            pointer += checked(index, length) * stride
        nodes = (*self.indices, *[index.node for index in wide])
        shape, strides = self.shape[count:], self.strides[count:]
        return replace(self, pointer=pointer, shape=shape, strides=strides, indices=nodes)

    def _note(self, kind: str) -> None:
        builder = current()
        access = Access(kind, self, self.indices, builder.body[-1], tracing.place())
        builder.notes.setdefault("accesses", []).append(access)


class Cell(Value):
    """A zero-dimensional array, which also serves as the number that it holds at the start."""

    __slots__ = ("array",)
    array: View
    shape, ndim, size = (), 0, 1

    def __getitem__(self, key: Any) -> Any:
        return self.array[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array[key] = value


def as_index(index: Any) -> Value:
    if isinstance(index, slice | View | None):
        raise TypeError("a kernel indexes with integers alone: loop over the elements")
    dtype = type_of(index).dtype
    if dtype.kind not in "iu":
        raise TypeError(f"an index is an integer, and this one is {dtype}")
    index = apply("minimum", index, 2**63 - 1) if dtype == uint64 else index
    return cast(index, int64)


def checked(index: Value, length: Any) -> Any:
    """The index from the front. A check that has been made on this path is not made again."""
    if None not in (i := known(index), n := known(length)) and -n <= i < n:
        return i % n
    builder, size = current(), cast(length, int64)
    key = "index", *[x.node if known(x) is None else known(x) for x in (index, size)]
    if (node := builder.notes.get(key)) is None or not node.visible:
        node = builder.notes[key] = builder.emit("index", int64, index.node, size.node)
        node.name = index.node.name
    return Value(int64, node)


def local_array(shape: Any, element: Type, fill: Any) -> View:
    """A new array of the running iteration, or of the whole kernel outside a parallel loop."""
    lengths = [n.__index__() for n in (shape if isinstance(shape, tuple | list) else [shape])]
    size = math.prod(lengths)
    if size > MOST_LOCAL_ELEMENTS or min(lengths, default=0) < 0:
        raise ValueError(
            f"a local array has 0 to {MOST_LOCAL_ELEMENTS} elements, and this one has shape "
            f"{tuple(lengths)}: pass a larger one as an argument"
        )
    builder: Any = current()
    return builder.local_array(tuple(lengths), element, fill)


def in_private_memory(lengths: tuple[int, ...], element: Type, fill: Any, owner: object) -> View:
    size = math.prod(lengths)
    pointer = private(element.dtype, size)
    if isinstance(fill, list):
        for k, value in enumerate(fill):
            pointer[k] = value
    else:
        control.counting(Range(0, size), lambda k: pointer.__setitem__(k, fill), ())
    strides = tuple([math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))])
    return View(UNNAMED, pointer, lengths, strides, element.weak, owner=owner)


def from_items(items: Sequence[Any], element: Type) -> View:
    """A local array of the numbers in nested lists."""
    return local_array(shape_of(items), element, [typed(x, element) for x in trees.leaves(items)])


def shape_of(items: Any) -> tuple[int, ...]:
    if not isinstance(items, tuple | list):
        return ()
    shapes = set(map(shape_of, items))
    if len(shapes) > 1:
        raise ValueError("the rows of a local array must have one length")
    return len(items), *(shapes.pop() if shapes else ())


def atomic(name: str, array: Any, index: Any, value: Any) -> Any:
    """An atomic ``add``, ``min`` or ``max``, which gives the element's old value."""
    array = array.array if isinstance(array, Cell) else array
    if not isinstance(array, View):
        raise TypeError(f"atomic_{name} takes an array, an index and a number")
    if array.dtype.kind == "c" and name != "add":
        raise TypeError(f"atomic_{name} does not take {array.dtype}")
    return array.atomic(name, index, value)
