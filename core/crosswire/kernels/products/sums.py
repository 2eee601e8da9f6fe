"""What all products share: the dtype of their sums, and the text that goes before ``sums.h``."""

from functools import cache

from crosswire.kernels import cgen
from crosswire.kernels.recipe import PACK_BYTES
from crosswire.kernels.text import as_macros, read
from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import DType
from crosswire.plugin.layout import ceil_div


def accumulator(dtype: DType) -> DType:
    """The dtype in which products of ``dtype`` add up. Unsigned integers wrap without harm."""
    if dtype.kind in "iu":
        return dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
    return dtypes.widened(dtype)


def pack_length(dtype: DType, *multiples: int) -> int:
    """The most elements in one access, where its place and the lengths are ``multiples`` of it."""
    bits = PACK_BYTES // dtype.itemsize
    for multiple in multiples:
        bits |= multiple
    return bits & -bits


def file(name: str) -> str:
    """A kernel file of this package."""
    return read("crosswire.kernels.products", name)


@cache
def code(kernel: str, a: DType, b: DType, out: DType, /, **macros: int | str) -> str:
    """The whole text of a kernel that multiplies ``a`` by ``b`` and gives ``out``."""
    total = accumulator(out)
    defined: dict[str, int | str] = {
        "IS_COMPLEX": out.kind == "c",
        "REAL": cgen.ctype(dtypes.real_of(total)),
        "A": cgen.storage(a),
        "B": cgen.storage(b),
        "OUT": cgen.storage(out),
        "FROM_A(x)": _widened(a, total),
        "FROM_B(x)": _widened(b, total),
        "FROM_OUT(x)": _widened(out, total),
        "TO_OUT(x)": "(x)" if out.kind == "c" else cgen.store(out, f"({cgen.ctype(out)})(x)"),
        **macros,
    }
    return as_macros(defined.items()) + file("sums.h") + kernel


def _widened(dtype: DType, total: DType) -> str:
    if dtype.kind == "c":
        return "number((x).re, (x).im)"
    value = f"(REAL)({cgen.load(dtype, 'x')})"
    return f"number({value}, 0)" if total.kind == "c" else value


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal pieces of at most ``most`` that cover ``count``."""
    return ceil_div(count, ceil_div(count, most))
