"""Products with sparse matrices, by the core's kernels for GPUs."""

from crosswire.kernels.products import sparse
from crosswire.plugin import Answer, Call, csr
from crosswire_cuda.common import recipes


def kernel(call: Call) -> Answer:
    if call.op.name == "csr_rmatmul":
        return None
    if call.op.name == "csr_columns":
        return recipes.kernel(call.device, sparse.columns(call))
    return csr.conversion(call) or recipes.kernel(call.device, sparse.recipe(call))
