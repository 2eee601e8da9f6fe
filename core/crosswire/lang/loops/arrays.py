"""Arrays, as a loop-level kernel sees them: with a shape, and with every index checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

from crosswire.lang import atomics, control, hooks, ir, tracing, trees
from crosswire.lang.builder import current
from crosswire.lang.control import Range
from crosswire.lang.conversions import cast, typed
from crosswire.lang.elementwise import apply, where
from crosswire.lang.loops import raising
from crosswire.lang.pointers import Pointer, private
from crosswire.lang.state import BINARY, OTHER_OPERATORS
from crosswire.lang.values import Type, Value, known, type_of, weak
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
    """An array, or a part of it that integers and slices select."""

    name: str
    pointer: Pointer
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    weak: bool = False
    indices: tuple[tuple[int, Any], ...] = ()
    """Each axis of the whole array that an integer has selected from, with that integer."""
    on_store: Callable[[Any], object] = lambda value: None
    owner: object = None
    """The parallel loop whose iterations each have their own such array, if any."""
    axes: tuple[int, ...] = ()
    """The axis of the whole array that each of its own is."""
    sliced: bool = False
    """Whether an axis has been cut, so that `conflicts` cannot tell which element an index is."""
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", self.axes or tuple(range(self.ndim)))

    @property
    def dtype(self) -> DType:
        return self.pointer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> View:
        return replace(
            self, shape=self.shape[::-1], strides=self.strides[::-1], axes=self.axes[::-1]
        )

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"an array in a kernel has shape, size, ndim, dtype and T, and no {name}: loop over "
            "its elements, use Python's sum, min or max of a row, or do this before the call"
        )

    def taken_apart(self) -> tuple[Any, ...]:
        """How `state` joins rows of one array. Which row it then is, `conflicts` cannot tell."""

        def build(parts: list[Any]) -> View:
            offset = cast(parts[0], int64).node
            indices = tuple([(axis, offset) for axis, _ in self.indices])
            sizes = dict(zip(("shape", "strides"), parts[1:], strict=False))
            pointer = replace(self.pointer, offset=parts[0])
            return replace(self, pointer=pointer, indices=indices, **sizes)

        sizes = (self.shape, self.strides) if self.sliced else ()
        return (self.pointer.base, self.axes, self.sliced), (self.pointer.offset, *sizes), build

    def as_range(self) -> Range:
        if not self.shape:
            raise TypeError("a zero-dimensional array has no items")
        return Range(0, self.shape[0], item=self.__getitem__)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_range())

    def __getitem__(self, key: Any) -> Any:
        part = self.select(key)
        return part if part.shape else part.load()

    def __setitem__(self, key: Any, value: Any) -> None:
        if (part := self.select(key)).shape:
            return _fill(part, value)
        type_of(value)
        self.on_store(value)
        return part.store(cast(value, self.dtype))

    def load(self) -> Value:
        """The element, of a part that has no axes."""
        value = self.pointer[0]
        self._note("load")
        return Value(value.dtype, *value.nodes, weak=self.weak)

    def store(self, value: Value) -> None:
        self.pointer.store([value])
        self._note("store")

    def atomic(self, name: str, value: Value) -> Any:
        builder: Any = current()
        if builder.in_parallel and self.owner is not builder.in_parallel:
            old = getattr(atomics, f"atomic_{name}")(self.pointer, value)
            self._note("atomic")
            return old
        self.store(cast(apply(ATOMIC_OPS[name], old := self.load(), value), self.dtype))
        return old

    def named(self, name: str) -> View:
        """A local array gets the first name that it is assigned to."""
        if self.name != UNNAMED:
            return self
        self.pointer.base.name = name
        return replace(self, name=name)

    def shares_memory(self, other: View) -> bool:
        return self.pointer.base is other.pointer.base

    def select(self, key: Any) -> View:
        pointer, indices, sliced = self.pointer, self.indices, self.sliced
        shape, strides, axes = [], [], []
        for item, length, stride, axis in zip(
            self.each_axis(key), self.shape, self.strides, self.axes, strict=True
        ):
            if not isinstance(item, slice):
                pointer += checked(index := as_index(item), length, self.name) * stride
                indices += ((axis, index.node),)
                continue
            if any(part is not None for part in (item.start, item.stop, item.step)):
                first, length, step = _cut(item, length)
                pointer, stride, sliced = pointer + first * stride, stride * step, True
            shape.append(length)
            strides.append(stride)
            axes.append(axis)
        sizes: Any = {"shape": (*shape,), "strides": (*strides,), "axes": (*axes,)}
        return replace(self, pointer=pointer, indices=indices, sliced=sliced, **sizes)

    def each_axis(self, key: Any) -> list[Any]:
        """An index or a slice for every axis."""
        items = [*key] if isinstance(key, tuple) else [key]
        place = next((k for k, item in enumerate(items) if item is ...), len(items))
        del items[place : place + 1]
        if len(items) > self.ndim:
            raise IndexError(f"too many indices for {self.name}, which has {self.ndim} axes here")
        return [*items[:place], *[slice(None)] * (self.ndim - len(items)), *items[place:]]

    def _note(self, kind: str) -> None:
        if not self.sliced:
            builder, nodes = current(), [node for _, node in sorted(self.indices)]
            access = Access(kind, self, tuple(nodes), builder.body[-1], tracing.place())
            builder.notes.setdefault("accesses", []).append(access)


def _refuse_arithmetic(self: View, *others: Any) -> NoReturn:
    raise TypeError(
        f"a kernel computes with numbers, and {self.name} is an array here: loop over its elements"
    )


View.refuse = _refuse_arithmetic  # type: ignore[attr-defined]
for _name in (*BINARY, *[f"r{name}" for name in BINARY], *OTHER_OPERATORS, "matmul", "bool"):
    setattr(View, f"__{_name}__", _refuse_arithmetic)


def _cut(part: slice, length: Any) -> tuple[Any, Any, int]:
    """The first index, the length and the step of a slice, whose ends are clamped as in Python."""
    step = 1 if part.step is None else part.step.__index__()
    if all(end is None or known(end) is not None for end in (part.start, part.stop, length)):
        chosen = range(length)[part]
        return chosen.start, len(chosen), step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def end(given: Any, default: Any) -> Any:
        if given is None:
            return default
        index = as_index(given)
        index = where(index < 0, index + length, index)
        return typed(apply("minimum", apply("maximum", index, low), high), weak("i"))

    first = end(part.start, low if step > 0 else high)
    last = end(part.stop, high if step > 0 else low)
    return first, apply("maximum", Range(first, last, step).counted().stop, 0), step


def _fill(part: View, value: Any) -> None:
    """Assign a number, a tuple or another array to a row, or to any part that has axes."""
    if isinstance(value, View) and value.shares_memory(part):
        raise TypeError(f"both sides are parts of {part.name}: copy their elements in a loop")
    depth = value.ndim if isinstance(value, View) else len(shape_of(value))
    if depth > part.ndim:
        raise ValueError(f"this value has {depth} axes, and the part of {part.name} has fewer")
    if depth < part.ndim:
        return hooks.each(Range(0, part.shape[0]), lambda k: part.__setitem__(k, value), ())
    length = value.shape[0] if isinstance(value, View) else len(value)
    unequal = ValueError(f"this part of {part.name} and the value have different lengths")
    control.branch(part.shape[0] != length, lambda: raising.throw(unequal), lambda: None)
    numbers = Range(0, length) if isinstance(value, View) else tuple(range(length))
    return hooks.each(numbers, lambda k: part.__setitem__(k, value[k]), ())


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
    if isinstance(index, slice | View | list | tuple | None):
        raise TypeError("a kernel indexes with integers and slices alone: loop over the elements")
    dtype = type_of(index).dtype
    if dtype.kind not in "iu":
        raise TypeError(f"an index is an integer, and this one is {dtype}: use // or int()")
    index = apply("minimum", index, 2**63 - 1) if dtype == uint64 else index
    return cast(index, int64)


def checked(index: Value, length: Any, name: str) -> Any:
    """The index from the front. A check that has been made on this path is not made again."""
    if None not in (i := known(index), n := known(length)) and -n <= i < n:
        return i % n
    builder, size = current(), cast(length, int64)
    key = "index", *[x.node if known(x) is None else known(x) for x in (index, size)]
    if (node := builder.notes.get(key)) is None or not node.visible:
        node = builder.notes[key] = raising.index_check(name, index.node, size.node)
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
    if (part := array.select(index)).shape:
        raise TypeError(f"{array.name} needs an index for each axis here, to name one element")
    type_of(value)
    array.on_store(value)
    return part.atomic(name, cast(value, array.dtype))
