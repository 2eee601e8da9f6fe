"""One launch for a search or for short sorts, on any device that compiles C in work-groups."""

import math
from importlib.resources import files

from crosswire.plugin import cgen
from crosswire.plugin.call import Call
from crosswire.plugin.layout import next_power_of_two
from crosswire.plugin.products.recipe import Recipe, group_size
from crosswire.plugin.single import single_stage

LONGEST_RANKED = 64
LONGEST_COMPACTED = 512
"""Elements. Both take time that grows with the square of this."""
LONGEST_BITONIC = 4096
"""Elements. With their positions, those of 8 bytes take 40 KiB of local memory."""

_SOURCE = files("crosswire.plugin").joinpath("sorting.h").read_text()


def recipe(call: Call) -> Recipe | None:
    """The launch for a call of the ``sort`` family once its inputs are dense, if it has one."""
    name, x, (out, *_) = call.op.name, call.inputs[0], call.outputs
    group = group_size(call.device)
    macros: dict[str, str | int] = {
        "E": cgen.storage(x.dtype),
        "T": cgen.ctype(x.dtype),
        "VALUE(e)": cgen.load(x.dtype, "(e)"),
    }

    def launch(kernel: str, items: int, *constants: int) -> Recipe:
        return single_stage(call, kernel, _SOURCE, macros, items, group, constants)

    if name == "searchsorted":
        macros["RIGHT"] = call.params["side"] == "right"
        return launch("search", out.size, out.size, x.size)
    if name == "flatnonzero" and x.size <= LONGEST_COMPACTED:
        return launch("compact", x.size, x.size, out.size)
    if name not in ("sort", "argsort"):
        return None
    axis = call.params["axis"]
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    macros["OUT"], macros["POSITIONS"] = cgen.storage(out.dtype), name == "argsort"
    macros["DESCENDING"] = call.params["descending"]
    if length <= LONGEST_RANKED:
        return launch("rank", x.size, x.size, length, inner)
    info, span = call.device.info, next_power_of_two(length)
    # On a processor without hardware for barriers, the library's radix sort is quicker.
    if info.kind != "gpu" or span > LONGEST_BITONIC:
        return None
    if span * (x.dtype.itemsize + 2) > info.local_memory:
        return None
    macros["SPAN"], group = span, min(span // 2, group)
    return launch("bitonic", x.size // length * group, length, inner)
