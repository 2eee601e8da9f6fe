"""`eigh` and `eigvalsh`: the core's vector solvers, and LAPACK for tiny calls and huge matrices."""

import cmath
from functools import partial

import numpy as np
from numpy.linalg import _umath_linalg

from crosswire.kernels import eigh
from crosswire.kernels.eigh import cores
from crosswire.plugin import Answer, Call, HostArray, Kernel
from crosswire.plugin.numpy_backend import quiet

TINY_ROWS = 8
"""With no more rows in all, LAPACK takes a few microseconds, and nothing need be compiled."""
ONE_CORE_UP_TO, ONE_CORE_IS_WORTH = 512, 4
"""A matrix gets one core here, which at 500 x 500 took a third of LAPACK's time on one or two.
Larger ones go to LAPACK if it has more than so many threads for each."""


def kernel(call: Call) -> Answer:
    if conversion := eigh.conversion(call):
        return conversion
    batch, n = eigh.extents(call)
    if batch * n <= TINY_ROWS:
        lapack = _lapack(call, capturable=True)
        lapack.run.native = partial(_native, call)  # type: ignore[attr-defined]
        return lapack
    few = batch * ONE_CORE_IS_WORTH < call.device.info.compute_units
    if n > (ONE_CORE_UP_TO if few else cores.LARGEST):
        return _lapack(call, capturable=False)
    return _native(call)


def _lapack(call: Call, capturable: bool) -> Kernel:
    # The public functions, which wrap these, compute float32 in float64.
    solve = getattr(_umath_linalg, f"{call.op.name}_lo")
    careful = eigh.guarded(np, call, solve)

    def run(x: HostArray, *outputs: HostArray) -> None:
        if cmath.isfinite(np.vdot(x, x)):
            quiet().run(solve, x, *outputs)
            return
        results = quiet().run(careful, x)
        for output, result in zip(outputs, results if outputs[1:] else [results], strict=True):
            output[...] = result

    return Kernel(run, "lapack", capturable=capturable, library=True)


def _native(call: Call) -> Kernel:
    from crosswire_cpu.device import launch, target
    from crosswire_cpu.device.compile import compiled
    from crosswire_cpu.linalg import eigh_code

    real = call.outputs[0].dtype
    plan = cores.plan(call, target.lanes(real))
    function = compiled(eigh_code.module, plan.code)
    args: list[launch.Argument] = [*eigh.extents(call), *launch.operands(call)]
    args.append(launch.Workspace(real, plan.workspace))
    stage = launch.Stage(function, args, plan.items, plan.nanoseconds)
    return launch.native_kernel(plan.code.method, call, stage)
