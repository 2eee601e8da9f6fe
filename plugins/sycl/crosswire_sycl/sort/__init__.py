"""Sorting and searching: the core's kernels. Long lines are left to dpnp."""

from crosswire.kernels import sorting
from crosswire.kernels.single import densified
from crosswire.plugin import Answer, Call
from crosswire_sycl.common import recipes
from crosswire_sycl.device import compile


def kernel(call: Call) -> Answer:
    recipe = sorting.recipe(call)
    if recipe is None:
        return None
    return compile.refusal(call.device) or densified(call) or recipes.kernel(call.device, recipe)
