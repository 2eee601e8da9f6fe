"""`eigh` and `eigvalsh`: the core's solvers for a GPU or for a CPU. The largest go to oneMKL."""

from crosswire.kernels import eigh
from crosswire.kernels.eigh import cores, groups
from crosswire.plugin import Answer, Call, Kernel, Spec
from crosswire_sycl.common import recipes, sources
from crosswire_sycl.device import launch
from crosswire_sycl.device.card import refusal
from crosswire_sycl.linalg import eigh_code

SHARES_PER_UNIT = 4
"""A few, so that a core that is held up does not hold up the call."""


def kernel(call: Call) -> Answer:
    if refused := refusal(call.device):
        return refused
    if conversion := eigh.conversion(call):
        return conversion
    if call.device.info.kind == "cpu":
        return _on_cores(call) if eigh.extents(call)[1] <= cores.LARGEST else None
    recipe = groups.recipe(call, sources.source("linalg/eigh.cl"))
    return recipes.kernel(call.device, recipe) if recipe else None


def _on_cores(call: Call) -> Kernel:
    device, real = call.device, call.outputs[0].dtype
    plan = cores.plan(call, recipes.vector_bytes(device) // real.itemsize)
    code, by_rows = eigh_code.source(plan.code), plan.code.method == "rows"
    shares = min(plan.items, device.info.compute_units * (1 if by_rows else SHARES_PER_UNIT))
    constants = (*eigh.extents(call), plan.items, plan.workspace)
    function, operands = sources.function(device, code, "eigh"), len(call.outputs) + 2
    return Kernel(
        launch.launcher(function, shares, 1, operands, *constants, brief=launch.is_brief(call)),
        plan.code.method,
        capturable=True,
        scratch=(Spec(device, real, (shares * plan.workspace,)),),
    )
