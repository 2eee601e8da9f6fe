"""Writes a reduction's arithmetic as C, so that a plugin's kernel holds only the loops.

``accumulator.h`` lists the functions. Sums are kept in the result's own precision, so a kernel
must keep its serial chains short: a few thousand additions, joined in a tree.
"""

from functools import cache
from typing import NamedTuple

from crosswire.kernels import cgen
from crosswire.kernels.text import as_macros, read
from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import DType

_FUNCTIONS = read("crosswire.kernels", "accumulator.h")
_FOLDED_BY = {"any": "max", "all": "min", "argmin": "min", "argmax": "max"}


class Accumulator(NamedTuple):
    source: str
    """It follows `cgen.PRELUDE`, and defines ``Element``, ``Result``, ``Real`` and ``State``."""
    real: DType
    """``Real``, the type of the ``correction``."""
    state_bytes: int
    """The size of a ``State``, at the most."""


@cache
def accumulator(name: str, given: DType, result: DType, position: DType) -> Accumulator:
    """The reduction ``name`` from one dtype to another, with signed positions of a third."""
    fold = _FOLDED_BY.get(name, name)
    searches, spreads = name.startswith("arg"), name in ("var", "std")
    value = dtypes.widened(given if searches or (spreads and given.kind == "c") else result)
    real = dtypes.real_of(value) if value.kind in "fc" else dtypes.float32
    is_complex = value.kind == "c"
    macros = {"VALUE(x)": cgen.cast(given, value, cgen.load(given, "x"))}
    if searches:
        size = 2 * max(value.itemsize, position.itemsize)
        macros |= {
            "SEARCHES": ">=" if fold == "max" else "<=",
            "IDENTITY": cgen.identity(fold, value),
            "NOWHERE": cgen.identity("min", position),
        }
    elif spreads:
        size = 4 * real.itemsize
        macros |= {
            "SPREAD(x)": "sqrt(x)" if name == "std" else "(x)",
            "IS_COMPLEX": str(int(is_complex)),
            "RE(x)": "x.re" if is_complex else "x",
            "IM(x)": "x.im" if is_complex else "0",
            "RESULT(x)": cgen.store(result, cgen.cast(real, result, "x")),
        }
    else:
        size = value.itemsize
        macros |= {
            "IDENTITY": cgen.identity(fold, value),
            "COMBINE(a, b)": cgen.combine(fold, value, "a", "b"),
            "FINISH(x, count)": cgen.finish(fold, value, "x", "count"),
            "RESULT(x)": cgen.store(result, "x"),
        }
    types = {
        "Element": cgen.storage(given),
        "Result": cgen.storage(result),
        "Value": cgen.ctype(value),
        "Real": cgen.ctype(real),
        "Position": cgen.ctype(position),
    }
    typedefs = "".join(f"typedef {ctype} {alias};\n" for alias, ctype in types.items())
    return Accumulator(typedefs + as_macros(macros.items()) + _FUNCTIONS, real, size)
