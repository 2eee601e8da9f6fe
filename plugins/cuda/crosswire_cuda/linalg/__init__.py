"""Decompositions and solvers: kernels for the matrices that fit a block, and else cuSOLVER."""

from crosswire.kernels import solvers
from crosswire.kernels.single import densified
from crosswire.plugin import Answer, Call, dtypes
from crosswire_cuda.common import recipes
from crosswire_cuda.linalg import eigh, elimination, factors, lapack


def kernel(call: Call) -> Answer:
    if call.op.name in ("eigh", "eigvalsh"):
        return eigh.kernel(call)
    if call.inputs[0].dtype in dtypes.HALVES:
        return None
    if recipe := solvers.recipe(call):
        return densified(call) or recipes.kernel(call.device, recipe)
    return elimination.kernel(call) or factors.kernel(call) or lapack.kernel(call)
