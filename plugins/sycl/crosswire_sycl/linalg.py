"""Decompositions and solvers: the core's kernels for small systems, and oneMKL through dpnp."""

from typing import Any

from crosswire.plugin import Answer, Call, dtypes, library_kernel, matrices, solvers
from crosswire.plugin.single import densified
from crosswire_sycl import compile, eigh, recipes


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name in ("eigh", "eigvalsh"):
        return eigh.kernel(call)
    if not compile.refusal(call.device) and (recipe := solvers.recipe(call)):
        return densified(call) or recipes.kernel(call.device, recipe)
    if name != "solve" or call.inputs[0].dtype in dtypes.HALVES:
        return None
    dpnp = call.device.runtime.namespace

    def solve(a: Any, b: Any) -> Any:
        try:
            return dpnp.linalg.solve(a, b)
        except RuntimeError as error:
            # For a batch, dpnp passes oneMKL's report on untranslated.
            if "singular" in str(error):
                raise dpnp.linalg.LinAlgError(str(error)) from None
            raise

    return library_kernel(call, matrices.guarded(dpnp, call, solve), "dpnp.linalg.solve")
