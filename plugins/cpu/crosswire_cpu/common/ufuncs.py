"""NumPy's inner loops, which generated code calls for the functions that it does not write out."""

import ctypes
from collections.abc import Iterator

import numpy as np

from crosswire.plugin import DType
from crosswire.plugin.dtypes import float32, float64

_NAMES = (
    "log2 log10 sin cos tan sinh cosh asin acos atan asinh acosh atanh "
    "pow atan2 hypot nextafter floor_divide remainder"
)
BORROWED = frozenset(_NAMES.split())
TABLES = ("functions", "data")


class _Ufunc(ctypes.Structure):
    """The start of ``PyUFuncObject``, which is part of NumPy's C API."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.c_size_t),
        ("data", ctypes.c_size_t),
    )


def symbol_name(op: str, dtype: DType, table: str) -> str:
    """The linker's name for an entry of a ufunc's ``functions`` or ``data``."""
    return f"numpy_{op}_{dtype.char}_{table}"


def symbols() -> Iterator[tuple[str, int]]:
    """Each such name, with its address."""
    for op in BORROWED:
        ufunc = getattr(np, op)
        tables = _Ufunc.from_address(id(ufunc))
        for dtype in (float32, float64):
            place = ufunc.types.index(f"{dtype.char * ufunc.nin}->{dtype.char}")
            for table in TABLES:
                address = getattr(tables, table) + place * ctypes.sizeof(ctypes.c_void_p)
                yield symbol_name(op, dtype, table), address
