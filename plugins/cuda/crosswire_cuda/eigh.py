"""`eigh` and `eigvalsh`: the core's kernels, and cuSOLVER for a few large matrices."""

from collections.abc import Callable
from functools import partial

from crosswire.plugin import Answer, Call, Device, eigh
from crosswire_cuda import compile, launch


def kernel(call: Call) -> Answer:
    if not eigh.fits_group(call):
        return None
    return eigh.conversion(call) or eigh.group_kernel(call, partial(_launcher, call.device))


def _launcher(device: Device, step: eigh.Launch) -> Callable[..., None]:
    code = compile.source("eigh.cuh") + step.source
    function = compile.function(device, code, step.name, **step.defines)
    operands = len(step.positions)
    return launch.launcher(
        function, step.groups, step.threads, operands, *step.constants, shared=step.local_bytes
    )
