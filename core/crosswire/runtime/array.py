"""The array: a spec, a backend's handle, and the memory that it is a view of."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, repeat
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from crosswire.errors import TraceError
from crosswire.plugin import Device, DType, Handle, Shape, Spec
from crosswire.runtime.declared import Declared

Number: TypeAlias = bool | int | float | complex | np.generic


class Array(Declared):
    """An n-dimensional array on one device. Make one with `asarray`, `zeros` and the like.

    >>> x = cw.asarray([[1, 2], [3, 4]])
    >>> print(x.mT @ x + 1)
    [[11 15]
     [15 21]]
    """

    __slots__ = ("__weakref__", "_base", "_handle", "_offset", "_spec")
    _read_only = False  # Of a root: whether its views refuse writes.

    def __init__(
        self, spec: Spec, handle: Handle, base: Array | None = None, offset: int = 0
    ) -> None:
        self._spec = spec
        self._handle = handle
        self._base = base  # The contiguous array that owns the memory, unless this one does.
        self._offset = offset  # From the start of that memory, in this array's own elements.

    @property
    def device(self) -> Device:
        return self._spec.device

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def ndim(self) -> int:
        return self._spec.ndim

    @property
    def size(self) -> int:
        return self._spec.size

    @property
    def itemsize(self) -> int:
        return self._spec.itemsize

    @property
    def nbytes(self) -> int:
        return self._spec.nbytes

    @property
    def _root(self) -> Array:
        return self if self._base is None else self._base

    def _view(self, shape: Shape, strides: Shape | None = None, skip: int = 0) -> Array:
        """Another way of seeing the same memory, starting ``skip`` elements after this one."""
        return self._seen_as(Spec(self._spec.device, self._spec.dtype, shape, strides), skip)

    def _seen_as(self, spec: Spec, skip: int = 0) -> Array:
        """`_view`, by its spec. In the real dtype of a complex array, it counts components."""
        root = self if self._base is None else self._base
        offset = self._offset * self._spec.itemsize // spec.itemsize + skip if spec.size else 0
        return Array(spec, spec.device.runtime.view(root._handle, spec, offset), root, offset)

    def __len__(self) -> int:
        if not self._spec.shape:
            raise TypeError("a zero-dimensional array has no length")
        return self._spec.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self))) if self.ndim == 1 else self._rows()

    def _rows(self) -> Iterator[Array]:
        """A view of each position along the first axis."""
        spec, length = self._spec, len(self)
        row, step = Spec(spec.device, spec.dtype, spec.shape[1:], spec.strides[1:]), spec.strides[0]
        if type(self) is Array and spec.form.in_numpy and row.ndim and row.size:
            # NumPy's own loop makes the handles in an eighth of the time.
            offsets = count(self._offset, step)
            return map(Array, repeat(row), self._handle, repeat(self._root), offsets)
        return map(self._seen_as, repeat(row, length), count(0, step))


Operand: TypeAlias = Array | Number


class Borrowed(Array):
    """The root of memory that another library owns, so that other roots may overlap it."""

    __slots__ = ()


class ReadOnly(Borrowed):
    """The root of borrowed memory that must not be written."""

    __slots__ = ()
    _read_only = True


class Placeholder(Array):
    """An array that has no memory. Its views are placeholders too."""

    __slots__ = ()

    def __init__(self, spec: Spec, base: Array | None = None, offset: int = 0) -> None:
        self._spec, self._base, self._offset = spec, base, offset

    def _seen_as(self, spec: Spec, skip: int = 0) -> Array:
        offset = self._offset * self._spec.itemsize // spec.itemsize + skip if spec.size else 0
        return type(self)(spec, self if self._base is None else self._base, offset)

    def _become(self, array: Array) -> None:
        """Turn into an ordinary array over another's memory. Whoever holds this one sees that."""
        self._spec, self._base, self._offset = array._spec, array._base, array._offset
        _set_handle(self, array._handle)
        self.__class__ = Array  # type: ignore[assignment]


_set_handle = vars(Array)["_handle"].__set__


class Abstract(Placeholder):
    """An array that will never have values, as in `explain` and while `jit` traces."""

    __slots__ = ()

    @property
    def _handle(self) -> Handle:
        raise TraceError(
            f"a traced array ({self._spec}) was used after its trace ended: return it from the "
            "jitted function, or update state in place (`self.pos += 1`, not `self.pos = ...`)"
        )

    def _shown(self) -> str:
        """The text that stands for its values."""
        return "<traced>"


class _SealedAbstract(Abstract):
    __slots__ = ()
    _read_only = True


def spec_of(x: Array) -> Spec:
    """The spec of an argument that must be an array."""
    try:
        return x._spec
    except AttributeError:
        name = type(x).__name__
        raise TypeError(
            f"this needs a Crosswire array, not {name}: make one with asarray()"
        ) from None


def sealed(new: Any) -> Any:
    """A read-only view of a new array, for where NumPy gives a view and a write would be lost."""
    root = new._root
    if hasattr(new, "parts"):
        return type(new)([sealed(part) for part in new.parts], new.axis)
    if isinstance(root, Abstract):
        root.__class__ = _SealedAbstract
        return Abstract(new._spec, root, new._offset)
    return Array(new._spec, new._handle, ReadOnly(root._spec, root._handle), new._offset)


def same_view(a: Array, b: Array) -> bool:
    """Whether two arrays are the same elements in the same order."""
    return a._spec is b._spec and a._offset == b._offset and a._root is b._root


def may_overlap(a: Array, b: Array) -> bool:
    """Whether two arrays of one device may share an element."""
    root_a, root_b = a if a._base is None else a._base, b if b._base is None else b._base
    if root_a is not root_b and (
        not (isinstance(root_a, Borrowed) or isinstance(root_b, Borrowed))
        or isinstance(root_a, Placeholder)
        or isinstance(root_b, Placeholder)
    ):
        return False
    # A root that is made read-only gets a twin, over the same handle.
    if root_a is root_b or root_a._handle is root_b._handle:
        start_a, start_b = a._offset * a._spec.itemsize, b._offset * b._spec.itemsize
    elif address := getattr(a._spec.device.runtime, "address", None):
        start_a, start_b = address(a._handle), address(b._handle)
    else:
        return False
    (low_a, high_a), (low_b, high_b) = byte_range(a, start_a), byte_range(b, start_b)
    return low_a < high_b and low_b < high_a


def overlap(a: Array, b: Array) -> bool:
    """`may_overlap`, but false too for views that interleave, as the columns of a matrix do."""
    if not (may_overlap(a, b) and a._spec.size and b._spec.size and a.device is b.device):
        return False
    if a._root is b._root or a._root._handle is b._root._handle:
        starts = [x._offset * x.itemsize for x in (a, b)]
    else:
        starts = [a.device.runtime.address(x._handle) for x in (a, b)]  # type: ignore[attr-defined]
    return bool(np.shares_memory(*map(_outline, (a, b), starts)))


def _outline(x: Array, start: int) -> Any:
    """A NumPy array with the same layout, for arithmetic on addresses alone."""
    strides = tuple([stride * x.itemsize for stride in x._spec.strides])
    interface = {"version": 3, "data": (start + 1, True), "typestr": f"|V{x.itemsize}"}
    return np.asarray(
        SimpleNamespace(__array_interface__=interface | {"shape": x.shape, "strides": strides})
    )


def byte_range(x: Array, start: int) -> tuple[int, int]:
    """The bytes that an array spans, if its first element is at ``start``."""
    low, high = x._spec.extent
    return start + low * x.itemsize, start + (high + 1) * x.itemsize
