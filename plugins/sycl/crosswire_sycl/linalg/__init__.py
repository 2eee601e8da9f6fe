"""Decompositions and solvers: the shared kernels for small systems, and oneMKL through dpnp."""

from typing import Any

from crosswire.gpu import families
from crosswire.plugin import Answer, Call, dtypes, library_kernel, matrices
from crosswire_sycl.linalg import eigh

MOST_COPIED_BY_HOST = 1 << 20
"""Elements of a matrix. Beyond, cubic work hides dpnp's copies, and Ctrl-C must end the wait."""
MOST_ROWS_ALONE, MOST_SIDES_ALONE = 8, 32
"""A real system of up to this size fits one work-item's registers, and needs no barrier."""
_SYSTEMS = frozenset({"cholesky", "inv", "solve", "det", "slogdet"})
_DIRECT = _SYSTEMS | {"qr", "svd", "svdvals"}


def kernel(call: Call) -> Answer:
    name, x = call.op.name, call.inputs[0]
    if name in ("eigh", "eigvalsh"):
        return eigh.kernel(call)
    if _is_small_system(call) and not call.device.info.drawback:
        return families.kernel(call)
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


def _is_small_system(call: Call) -> bool:
    x, sides = call.inputs[0], call.inputs[-1]
    if call.op.name not in _SYSTEMS or x.dtype not in (dtypes.float32, dtypes.float64):
        return False
    return x.shape[-1] <= MOST_ROWS_ALONE and sides.shape[-1] <= MOST_SIDES_ALONE
