"""Decompositions and solvers: the core's kernels for small systems, and oneMKL through dpnp."""

from typing import Any

from crosswire.kernels import solvers
from crosswire.kernels.single import densified
from crosswire.plugin import Answer, Call, dtypes, library_kernel, matrices
from crosswire_sycl.common import recipes
from crosswire_sycl.device.card import refusal
from crosswire_sycl.linalg import eigh

MOST_COPIED_BY_HOST = 1 << 20
"""Elements of a matrix. Beyond, cubic work hides dpnp's copies, and Ctrl-C must end the wait."""
_DIRECT = frozenset({"cholesky", "inv", "solve", "det", "slogdet", "qr", "svd", "svdvals"})


def kernel(call: Call) -> Answer:
    name, x = call.op.name, call.inputs[0]
    if name in ("eigh", "eigvalsh"):
        return eigh.kernel(call)
    if not refusal(call.device) and (recipe := solvers.recipe(call)):
        return densified(call) or recipes.kernel(call.device, recipe)
    if x.dtype in dtypes.HALVES:
        return None
    few = max(spec.size for spec in (x, *call.outputs)) <= MOST_COPIED_BY_HOST
    if name in _DIRECT and call.device.info.kind == "cpu" and x.ndim == 2 and few:
        from crosswire_sycl.linalg import lapack

        return lapack.kernel(call)
    if name != "solve":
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
