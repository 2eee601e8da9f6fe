"""`eigh` and `eigvalsh`: the core's kernels, and cuSOLVER for a few large matrices."""

from collections.abc import Callable
from functools import partial

from crosswire.plugin import Answer, Call, Device, eigh
from crosswire.plugin.eigh import groups
from crosswire_cuda import compile, launch

LARGEST_CLUSTER = 8
"""What every card from sm_90 on allows, unless it is a small slice of one."""
CUSOLVER_NS_PER_ROW = 10_000


def kernel(call: Call) -> Answer:
    info = call.device.info
    clusters = int(info.architecture.removeprefix("sm_")) >= 90 and info.compute_units >= 32
    team = LARGEST_CLUSTER if clusters else 1
    if conversion := eigh.conversion(call):
        return conversion
    if groups.fits(call):
        return groups.kernel(call, partial(_launcher, call.device), team)
    return None


def _launcher(device: Device, step: groups.Launch) -> Callable[..., None]:
    code = compile.source("eigh.cuh") + step.source
    function = compile.function(device, code, step.name, **step.defines)
    operands = len(step.positions)
    return launch.launcher(
        function, step.groups, step.threads, operands, *step.constants, shared=step.local_bytes
    )
