"""``x.flags``: what NumPy's flags say of an array's memory."""

import weakref

from crosswire.errors import UnsupportedError
from crosswire.runtime import pending
from crosswire.runtime.array import Array, ReadOnly
from crosswire.runtime.dispatch import active
from crosswire.runtime.explain import Rehearsal

_SHORT = {
    "a": "aligned",
    "c": "c_contiguous",
    "f": "f_contiguous",
    "w": "writeable",
    "o": "owndata",
}


class _Locked(ReadOnly):
    """The root of an array whose ``writeable`` flag was cleared."""

    __slots__ = ("former", "of")
    of: "weakref.ref[Array]"
    former: Array | None
    """The base that the array had before."""


def is_read_only(x: Array) -> bool:
    """Whether a write to this array raises."""
    return x._spec.repeats or x._root._read_only


class Flags:
    """Only ``writeable`` can be set. As in NumPy, it leaves the views that exist as they are."""

    __slots__ = ("_array",)
    aligned = True

    def __init__(self, array: Array) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return self._array._spec.contiguous

    @property
    def f_contiguous(self) -> bool:
        return self._array.T._spec.contiguous

    contiguous, fortran = c_contiguous, f_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def owndata(self) -> bool:
        """By this, Dask knows to copy a small slice, which would keep its whole chunk alive."""
        return self._array._base is None or not self._array._base.ndim

    @property
    def writeable(self) -> bool:
        return not is_read_only(self._array)

    @writeable.setter
    def writeable(self, wanted: bool) -> None:
        x = self._array
        if bool(wanted) == self.writeable:
            return
        if isinstance(active(), Rehearsal) or hasattr(x, "parts"):
            raise UnsupportedError(
                "the writeable flag cannot be set under jit(static=True), or when sharded"
            )
        pending.export(x)  # Its memory gets a second root, as if another library had it.
        root = x._root
        if not wanted:
            x._base = locked = _Locked(root._spec, root._handle)
            locked.of, locked.former = weakref.ref(x), None if root is x else root
        elif isinstance(root, _Locked) and root.of() is x:
            x._base = root.former
        else:
            raise ValueError("this array cannot be made writable: write to x.copy()")

    def __getitem__(self, name: str) -> bool:
        return bool(getattr(self, _SHORT.get(name.lower(), name.lower())))

    def __setitem__(self, name: str, value: bool) -> None:
        setattr(self, _SHORT.get(name.lower(), name.lower()), value)

    def __repr__(self) -> str:
        return "\n".join(f"  {name.upper()} : {self[name]}" for name in _SHORT.values())
