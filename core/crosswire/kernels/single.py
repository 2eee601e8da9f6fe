"""Recipes of one launch over dense arrays."""

from collections.abc import Mapping

from crosswire.kernels.recipe import Recipe, Stage
from crosswire.kernels.text import as_macros
from crosswire.plugin.call import Call
from crosswire.plugin.layout import ceil_div


def single_stage(
    call: Call,
    name: str,
    source: str,
    macros: Mapping[str, str | int],
    items: int,
    group: int,
    constants: tuple[int, ...],
) -> Recipe:
    """At least ``items`` work-items, in groups of ``GROUP``, given all of the call's arrays."""
    head = as_macros({**macros, "GROUP": group, name.upper(): 1}.items())
    operands = tuple(range(len(call.inputs) + len(call.outputs)))
    stage = Stage(name, head + source, ceil_div(items, group), group, operands, constants)
    return Recipe(name, (stage,), packed=False)
