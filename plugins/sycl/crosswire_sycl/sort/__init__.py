"""Sorting on the CPU device: a radix sort and a compaction in which a work-item is a whole core.

Short lines and searches take the shared kernels, which use no barrier and are as fast here.
"""

from crosswire.gpu import families
from crosswire.gpu.sort.short import LONGEST_RANKED
from crosswire.kernels.launches import in_turn
from crosswire.plugin import Answer, Call, Kernel, Spec, dtypes
from crosswire.plugin.layout import ceil_div, densified, round_up
from crosswire_sycl.common.sources import function, source
from crosswire_sycl.device.launch import launcher
from crosswire_sycl.sort import radix

SHORTEST_RUN = 16
MOST_RUNS_PER_UNIT = 32
"""Of a compaction. Each run adds up the counts of all before it, so their number is bounded."""


def kernel(call: Call) -> Answer:
    name, x = call.op.name, call.inputs[0]
    if name == "flatnonzero":
        return densified(call) or _compaction(call)
    if name in ("sort", "argsort") and x.shape[call.params["axis"]] > LONGEST_RANKED:
        return densified(call) or radix.kernel(call)
    return None if name == "top_k" else families.kernel(call)


def _compaction(call: Call) -> Kernel:
    device, size, room = call.device, call.inputs[0].size, call.outputs[0].size
    run = round_up(ceil_div(size, MOST_RUNS_PER_UNIT * device.info.compute_units), SHORTEST_RUN)
    runs, code = ceil_div(size, run), source("sort/compaction.cl")
    launches = [launcher(function(device, code, "compact"), runs, 1, 3, size, run, room)]
    if runs > 1:
        launches.insert(0, launcher(function(device, code, "tally"), runs, 1, 3, size, run))
    counts = Spec(device, dtypes.int64, (runs,))
    return Kernel(in_turn(launches), "compact", capturable=True, scratch=(counts,))
