"""`eigh` and `eigvalsh`: the shared kernels, or the core's for a CPU. The largest go to oneMKL."""

from crosswire.gpu import families
from crosswire.kernels import eigh
from crosswire.kernels.eigh import cores
from crosswire.plugin import Answer, Call, Kernel, Spec
from crosswire_sycl.common import products, sources
from crosswire_sycl.device import launch
from crosswire_sycl.linalg import eigh_code

LARGEST_ON_GPU = 1024
"""Rows. dpnp solves a batch one matrix at a time. This has not been timed on an Intel GPU."""
SHARES_PER_UNIT = 4
"""A few, so that a core that is held up does not hold up the call."""


def kernel(call: Call) -> Answer:
    info, (_, rows) = call.device.info, eigh.extents(call)
    if info.drawback:
        return None
    if info.kind != "cpu":
        return families.kernel(call) if rows <= LARGEST_ON_GPU else None
    return eigh.conversion(call) or (_on_cores(call) if rows <= cores.LARGEST else None)


def _on_cores(call: Call) -> Kernel:
    device, real = call.device, call.outputs[0].dtype
    plan = cores.plan(call, products.vector_bytes(device) // real.itemsize)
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
