"""`eigh` and `eigvalsh`: the core's kernels on a GPU, a matrix to a vector lane on a CPU."""

from collections.abc import Callable
from functools import partial

from crosswire.plugin import Answer, Call, Device, eigh
from crosswire_sycl import compile, launch


def kernel(call: Call) -> Answer:
    if not eigh.fits_group(call):
        return None
    return eigh.conversion(call) or eigh.group_kernel(call, partial(_launcher, call.device))


def _launcher(device: Device, step: eigh.Launch) -> Callable[..., None]:
    code = compile.source("eigh_groups.cl") + step.source
    function = compile.function(device, code, step.name, **step.defines)
    constants = (*step.constants, launch.Local(step.local_bytes))
    return launch.launcher(function, step.groups, step.threads, len(step.positions), *constants)
