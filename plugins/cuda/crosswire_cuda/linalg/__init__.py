"""Decompositions and solvers: the core's kernels for small systems, and cuSOLVER through CuPy."""

from functools import partial

import cupy

from crosswire.kernels import solvers
from crosswire.kernels.single import densified
from crosswire.plugin import Answer, Call, dtypes, library_kernel, matrices
from crosswire_cuda.common import recipes
from crosswire_cuda.linalg import eigh, factors


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name in ("eigh", "eigvalsh"):
        return eigh.kernel(call)
    if recipe := solvers.recipe(call):
        return densified(call) or recipes.kernel(call.device, recipe)
    if small := factors.kernel(call):
        return small
    if call.inputs[0].dtype in dtypes.HALVES:
        return None
    if name == "svdvals":
        function = matrices.guarded(cupy, call, partial(cupy.linalg.svd, compute_uv=False))
    elif name in matrices.PIVOTING:
        # cuSOLVER reports no failure here and does not wait, so neither does the check.
        function = matrices.masked(cupy, call, getattr(cupy.linalg, name))
    else:
        return None
    return library_kernel(call, function, f"cupy.linalg.{name}")
