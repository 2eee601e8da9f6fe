"""Searches, short sorts and a mask's positions, on any device that compiles C in work-groups."""

import math
from importlib.resources import files

from crosswire.kernels import cgen
from crosswire.kernels.products.recipe import Recipe, Stage, group_size
from crosswire.kernels.single import single_stage
from crosswire.plugin import dtypes
from crosswire.plugin.call import Call
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.spec import Spec

LONGEST_RANKED = 64
"""Elements. Ranking takes time that grows with the square of this."""
LONGEST_BITONIC = 4096
"""Elements. With their positions, those of 8 bytes take 40 KiB of local memory."""
SHORTEST_RUN = 16
MOST_GROUPS_PER_UNIT = 32
"""Of a compaction. Each group adds up the counts of all before it, so their number is bounded."""

_COMPACTION = files("crosswire.kernels").joinpath("compaction.h").read_text()
_SOURCE = files("crosswire.kernels").joinpath("sorting.h").read_text()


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
    if name == "flatnonzero":
        return _compaction(call)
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


def _compaction(call: Call) -> Recipe:
    device, size, room = call.device, call.inputs[0].size, call.outputs[0].size
    # A processor's core gains nothing from a group, and pays for its barriers.
    group = group_size(device) if device.info.kind == "gpu" else 1
    most = MOST_GROUPS_PER_UNIT * device.info.compute_units
    run = SHORTEST_RUN * ceil_div(size, most * group * SHORTEST_RUN)
    groups = ceil_div(size, run * group)
    code = f"#define GROUP {group}\n#define SHORTEST_RUN {SHORTEST_RUN}\n{_COMPACTION}"
    tally = Stage("tally", code, groups, group, (0, 2), (size, run))
    compact = Stage("compact", code, groups, group, (0, 1, 2), (size, run, room))
    stages = (tally, compact) if groups > 1 else (compact,)
    return Recipe("compact", stages, (Spec(device, dtypes.int64, (groups,)),), packed=False)
