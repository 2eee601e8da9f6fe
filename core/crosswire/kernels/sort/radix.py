"""The launches of a radix sort for long lines, whose source CUDA C++ and OpenCL C share.

Between ``radix_items.h`` and ``radix.h``, a plugin's text defines how a group works together:

- ``BOUNDS``, a kernel's attributes; ``SHARED``, the memory of a group; ``MEET()``, its barrier;
- ``UNROLLED``, which stands before each loop over a part's elements;
- ``COUNT_ONE(bin)``, and ``across_group(range)``, which gives each member the `widest` of all;
- ``distribute(pass, totals, earlier)``, which moves the items of a pass to their places, given how
  many of each digit the line has in all, and before this part.
"""

import math
from typing import NamedTuple

import numpy as np

from crosswire.kernels import cgen, text
from crosswire.kernels.recipe import Recipe, Stage
from crosswire.plugin import Call, Spec, dtypes

DIGITS = 256


class Teamwork(NamedTuple):
    """How a device's groups sort."""

    source: str
    group: int
    groups_per_unit: int
    """That fill a compute unit. With fewer lines than fill the device, each is cut in parts."""
    shortest_part: int
    """Elements. Up to twice this, one group takes less time than the launches for parts."""


def recipe(call: Call, teamwork: Teamwork) -> Recipe:
    """The launches of a ``sort`` or an ``argsort``, once its input is dense."""
    (x,), (out,), axis, device = call.inputs, call.outputs, call.params["axis"], call.device
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    lines, room = x.size // length, teamwork.groups_per_unit * device.info.compute_units
    parts = max(1, min(room // lines, length // teamwork.shortest_part))
    position = dtypes.uint32 if length < 1 << 31 else dtypes.uint64
    separate = call.op.name == "argsort" and x.itemsize + position.itemsize > out.itemsize
    macros = _elements(call)
    macros |= {"Position": cgen.ctype(position), "SEPARATE": separate, "STRIDED": inner > 1}
    macros |= {"GROUP": teamwork.group, "GROUPS_PER_UNIT": teamwork.groups_per_unit}
    items, kernels = (text.read(__package__, f"{name}.h") for name in ("radix_items", "radix"))

    def stage(name: str, operands: int, *number: int) -> Stage:
        head = text.as_macros({**macros, name.upper(): 1}.items())
        code, shape = head + items + teamwork.source + kernels, (x.size, length, inner, parts)
        groups, arrays = lines * parts, tuple(range(operands))
        return Stage(name, code, groups, teamwork.group, arrays, (*shape, *number))

    spare = Spec(device, dtypes.uint8, (x.size, out.itemsize + separate * 2 * position.itemsize))
    if parts == 1:
        return Recipe("radix", (stage("whole", 3),), (spare,), packed=False)
    note_bytes = 2 * dtypes.uint64.itemsize + DIGITS * position.itemsize
    notes = Spec(device, dtypes.uint8, (lines * parts, note_bytes))
    passes = [stage(name, 4, byte) for byte in range(x.itemsize) for name in ("census", "deal")]
    return Recipe("radix, in parts", (stage("survey", 4), *passes), (spare, notes), packed=False)


def _elements(call: Call) -> dict[str, str | int]:
    """What ``radix_items.h`` must know of the elements and their order."""
    (x,), (out,) = call.inputs, call.outputs
    floating = dtypes.kind(x.dtype) == "f"
    infinity = np.array(np.inf if floating else 0, x.dtype).view(f"u{x.itemsize}")
    return {
        "Key": f"u{8 * x.itemsize}",
        "Word": f"u{8 * out.itemsize}",
        "FLOATING_POINT": floating,
        "SIGNED_INTEGER": x.dtype.kind == "i",
        "INFINITE_BITS": hex(infinity.item()),
        "POSITIONS": call.op.name == "argsort",
        "DESCENDING": call.params["descending"],
    }
