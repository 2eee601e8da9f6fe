"""Sorting on the CPU device: a radix sort and a compaction in which a work-item is a whole core.

Short lines and searches take the shared kernels, which use no barrier and are as fast here.
"""

from crosswire.gpu import families
from crosswire.gpu.sort.short import LONGEST_RANKED
from crosswire.kernels import sort
from crosswire.kernels.sort.radix import Teamwork
from crosswire.plugin import Answer, Call
from crosswire.plugin.layout import densified
from crosswire_sycl.common import recipes
from crosswire_sycl.common.sources import source

ON_CORES = Teamwork(source("sort/radix.cl"), group=1, groups_per_unit=2, shortest_part=1 << 15)
"""A pass over such a part takes about 50 µs, and its two launches 10 to 30."""


def kernel(call: Call) -> Answer:
    name, x = call.op.name, call.inputs[0]
    is_short = name in ("sort", "argsort") and x.shape[call.params["axis"]] <= LONGEST_RANKED
    if is_short or name == "searchsorted":
        return families.kernel(call)
    recipe = sort.recipe(call, ON_CORES)
    return recipe and (densified(call) or recipes.kernel(call.device, recipe))
