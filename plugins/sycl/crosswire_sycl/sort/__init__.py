"""Sorting and searching: the core's kernels. On a GPU, long lines are left to dpnp."""

from crosswire.kernels import sort
from crosswire.kernels.single import densified
from crosswire.kernels.sort.radix import Teamwork
from crosswire.plugin import Answer, Call
from crosswire_sycl.common import recipes
from crosswire_sycl.common.sources import source
from crosswire_sycl.device.card import refusal

ON_CORES = Teamwork(source("sort/radix.cl"), group=1, groups_per_unit=2, shortest_part=1 << 15)
"""A pass over such a part takes about 50 µs, and its two launches 10 to 30."""


def kernel(call: Call) -> Answer:
    device = call.device
    recipe = sort.recipe(call, None if device.info.kind == "gpu" else ON_CORES)
    return recipe and (refusal(device) or densified(call) or recipes.kernel(device, recipe))
