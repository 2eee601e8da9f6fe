"""The launches of ``radix.cl``, which sorts long lines."""

import math

import numpy as np

from crosswire.kernels.launches import Run, in_turn
from crosswire.plugin import Call, Kernel, Spec, dtypes
from crosswire_sycl.common import cgen
from crosswire_sycl.common.sources import Defines, function, source
from crosswire_sycl.device.launch import launcher

DIGITS = 256
PARTS_PER_UNIT = 2
"""With fewer lines than this for each core, each line is cut in parts."""
SHORTEST_PART = 1 << 15
"""Elements. A pass over such a part takes about 50 µs, and its two launches 10 to 30."""


def kernel(call: Call) -> Kernel:
    """A ``sort`` or an ``argsort`` of a dense input."""
    (x,), (out,), axis, device = call.inputs, call.outputs, call.params["axis"], call.device
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    lines, room = x.size // length, PARTS_PER_UNIT * device.info.compute_units
    parts = max(1, min(room // lines, length // SHORTEST_PART))
    position = dtypes.uint32 if length < 1 << 31 else dtypes.uint64
    separate = call.op.name == "argsort" and x.itemsize + position.itemsize > out.itemsize
    floating = dtypes.kind(x.dtype) == "f"
    infinity = np.array(np.inf if floating else 0, x.dtype).view(f"u{x.itemsize}")
    defines: Defines = {
        "Key": f"u{8 * x.itemsize}",
        "Word": f"u{8 * out.itemsize}",
        "Position": cgen.ctype(position),
        "FLOATING_POINT": floating,
        "SIGNED_INTEGER": x.dtype.kind == "i",
        "INFINITE_BITS": hex(infinity.item()),
        "POSITIONS": call.op.name == "argsort",
        "DESCENDING": call.params["descending"],
        "SEPARATE": separate,
        "STRIDED": inner > 1,
        "DIGITS": DIGITS,
    }

    def stage(name: str, operands: int, *number: int) -> Run:
        own = defines | {name.upper(): 1}
        built = function(device, source("sort/radix.cl"), name, contract=True, **own)
        return launcher(built, lines * parts, 1, operands, x.size, length, inner, parts, *number)

    spare = Spec(device, dtypes.uint8, (x.size, out.itemsize + separate * 2 * position.itemsize))
    if parts == 1:
        return Kernel(stage("whole", 3), "radix", capturable=True, scratch=(spare,))
    note_bytes = 2 * dtypes.uint64.itemsize + DIGITS * position.itemsize
    notes = Spec(device, dtypes.uint8, (lines * parts, note_bytes))
    passes = [stage(name, 4, byte) for byte in range(x.itemsize) for name in ("census", "deal")]
    run = in_turn([stage("survey", 4), *passes])
    return Kernel(run, "radix, in parts", capturable=True, scratch=(spare, notes))
