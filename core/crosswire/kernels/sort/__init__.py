"""Sorts, searches and a mask's positions, on any device that compiles C in work-groups."""

import math

from crosswire.kernels import cgen, text
from crosswire.kernels.recipe import Recipe, Stage, group_size
from crosswire.kernels.single import single_stage
from crosswire.kernels.sort import radix
from crosswire.plugin import Call, Spec, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two

LONGEST_RANKED = 64
"""Elements. Ranking takes time that grows with the square of this."""
LONGEST_BITONIC = 4096
"""Elements. With their positions, those of 8 bytes take 40 KiB of local memory."""
RADIX_FROM = 2049
"""Elements, where a GPU has both. Set on an H200, by sorting 2^24 floats."""
SHORTEST_RUN = 16
MOST_GROUPS_PER_UNIT = 32
"""Of a compaction. Each group adds up the counts of all before it, so their number is bounded."""


def recipe(call: Call, teamwork: radix.Teamwork | None) -> Recipe | None:
    """The launches for a call of the ``sort`` family once its inputs are dense, if it has any.

    Long lines need the ``teamwork`` of the radix sort.
    """
    if call.op.name in ("sort", "argsort"):
        return _sort(call, teamwork)
    build = {"searchsorted": _search, "flatnonzero": _compaction}.get(call.op.name)
    return build(call) if build else None


def _search(call: Call) -> Recipe:
    (table, values), right = call.inputs, call.params["side"] == "right"
    group = group_size(call.device)
    return _comparing(call, "search", values.size, group, (values.size, table.size), RIGHT=right)


def _sort(call: Call, teamwork: radix.Teamwork | None) -> Recipe | None:
    (x,), (out,), axis, info = call.inputs, call.outputs, call.params["axis"], call.device.info
    length, inner, group = x.shape[axis], math.prod(x.shape[axis + 1 :]), group_size(call.device)
    order = {
        "OUT": cgen.storage(out.dtype),
        "POSITIONS": call.op.name == "argsort",
        "DESCENDING": call.params["descending"],
    }
    if length <= LONGEST_RANKED:
        return _comparing(call, "rank", x.size, group, (x.size, length, inner), **order)
    # A processor has no hardware for the barriers of a network.
    if teamwork and (length >= RADIX_FROM or info.kind != "gpu"):
        return radix.recipe(call, teamwork)
    span = next_power_of_two(length)
    if span > LONGEST_BITONIC or span * (x.itemsize + 2) > info.local_memory:
        return None
    group = min(span // 2, group)
    items = x.size // length * group
    return _comparing(call, "bitonic", items, group, (length, inner), SPAN=span, **order)


def _comparing(
    call: Call, name: str, items: int, group: int, constants: tuple[int, ...], **macros: str | int
) -> Recipe:
    """A kernel of ``comparisons.h``."""
    dtype, source = call.inputs[0].dtype, text.read(__package__, "comparisons.h")
    types = {"E": cgen.storage(dtype), "T": cgen.ctype(dtype), "VALUE(e)": cgen.load(dtype, "(e)")}
    return single_stage(call, name, source, {**types, **macros}, items, group, constants)


def _compaction(call: Call) -> Recipe:
    device, size, room = call.device, call.inputs[0].size, call.outputs[0].size
    # A processor's core gains nothing from a group, and pays for its barriers.
    group = group_size(device) if device.info.kind == "gpu" else 1
    most = MOST_GROUPS_PER_UNIT * device.info.compute_units
    run = SHORTEST_RUN * ceil_div(size, most * group * SHORTEST_RUN)
    groups = ceil_div(size, run * group)
    head = text.as_macros({"GROUP": group, "SHORTEST_RUN": SHORTEST_RUN}.items())
    code = head + text.read(__package__, "compaction.h")
    tally = Stage("tally", code, groups, group, (0, 2), (size, run))
    compact = Stage("compact", code, groups, group, (0, 1, 2), (size, run, room))
    stages = (tally, compact) if groups > 1 else (compact,)
    return Recipe("compact", stages, (Spec(device, dtypes.int64, (groups,)),), packed=False)
