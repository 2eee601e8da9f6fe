"""Writes a reduction's arithmetic as C, so that a kernel holds only the loops.

``accumulator.cl`` lists the functions. Sums are kept in the result's own precision, so a kernel
must keep its serial chains short: a few thousand additions, joined in a tree.
"""

from functools import cache
from typing import NamedTuple

from crosswire.kernels import moments
from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import DType
from crosswire_sycl.common import cgen, folds
from crosswire_sycl.common.sources import as_macros, source

_FUNCTIONS = source("reduce/accumulator.cl")
FOLDED_BY = {"any": "max", "all": "min", "argmin": "min", "argmax": "max"}


class Accumulator(NamedTuple):
    source: str
    """It defines ``Element``, ``Result``, ``Real`` and ``State``."""
    real: DType
    """``Real``, the type of the ``correction``."""
    state_bytes: int
    """The size of a ``State``, at the most."""


@cache
def accumulator(
    name: str, given: DType, result: DType, position: DType, short: bool
) -> Accumulator:
    """The reduction ``name`` from one dtype to another, with signed positions of a third.

    ``short`` says that it is a mean of rows that `moments.are_short`.
    """
    fold = FOLDED_BY.get(name, name)
    searches, spreads = name.startswith("arg"), name in ("var", "std")
    value = dtypes.widened(given if searches or (spreads and given.kind == "c") else result)
    real = dtypes.real_of(value) if value.kind in "fc" else dtypes.float32
    macros, first = {"VALUE(x)": cgen.cast(given, value, cgen.load(given, "x"))}, ""
    types = {
        "Element": cgen.storage(given),
        "Result": cgen.storage(result),
        "Value": cgen.ctype(value),
        "Real": cgen.ctype(real),
        "Position": cgen.ctype(position),
    }
    if searches:
        size = 2 * max(value.itemsize, position.itemsize)
        macros |= {
            "SEARCHES": ">=" if fold == "max" else "<=",
            "IDENTITY": cgen.identity(fold, value),
            "NOWHERE": cgen.identity("min", position),
        }
    elif spreads:
        size, first = 3 * real.itemsize + value.itemsize, source("common/scaled.cl")
        macros |= _spread(name, value, result)
    else:
        total = folds.fold(fold, value)
        size, first, types["Total"] = total.nbytes, total.definitions, total.ctype
        macros |= _total(total, result)
        if name == "mean" and moments.fills_range(given, value):
            size *= 1 if short else 2
            macros |= _only_shrunk(total) if short else _also_shrunk(value)
    typedefs = "".join(f"typedef {ctype} {alias};\n" for alias, ctype in types.items())
    return Accumulator(first + typedefs + as_macros(macros.items()) + _FUNCTIONS, real, size)


def _spread(name: str, value: DType, result: DType) -> dict[str, str]:
    real, is_complex = dtypes.real_of(value), value.kind == "c"
    return {
        "SPREAD(x, unit)": "sqrt(x) * unit" if name == "std" else "(x) * unit * unit",
        "COMPONENTS": "2" if is_complex else "1",
        "COMPONENT(x, c)": "(c ? x.im : x.re)" if is_complex else "x",
        "UNIT_OF": f"unit_{cgen.ctype(real)}",
        "PER_UNIT": f"per_unit_{cgen.ctype(real)}",
        "RESULT(x)": cgen.store(result, cgen.cast(real, result, "x")),
    }


def _total(total: folds.Fold, result: DType) -> dict[str, str]:
    macros = {
        "IDENTITY": total.identity,
        "TERM(x)": total.term("(x)"),
        "COMBINE(a, b)": total.combine("a", "b"),
        "NORMAL(x)": total.normal("x"),
        "FINISH(x, count)": total.value("x", "count"),
        "RESULT(x)": cgen.store(result, "x"),
    }
    if isinstance(total, folds.Product):
        macros |= {"TAKES_SEVERAL": "", "ONE_VALUE": cgen.literal(total.dtype, 1)}
    return macros


def _only_shrunk(total: folds.Fold) -> dict[str, str]:
    mean = f"({total.value('x', 'count')})"
    return {
        "TERM(x)": _times(total.dtype, "(x)", 1 / moments.SHORT_ROW),
        "FINISH(x, count)": _times(total.dtype, mean, moments.SHORT_ROW),
    }


def _also_shrunk(value: DType) -> dict[str, str]:
    return {
        "SHRUNK(x)": _times(value, "x", 1 / moments.HEADROOM),
        "RESTORED(x)": _times(value, "x", moments.HEADROOM),
        "IS_FINITE(x)": f"({cgen.operation('isfinite', value, 'x')})",
    }


def _times(dtype: DType, x: str, factor: float) -> str:
    by = cgen.literal(dtypes.real_of(dtype), factor)
    parts = f"make_{cgen.ctype(dtype)}({x}.re * {by}, {x}.im * {by})"
    return parts if dtype.kind == "c" else f"({x} * {by})"
