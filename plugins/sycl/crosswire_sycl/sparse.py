from crosswire.plugin import Answer, Call, csr
from crosswire.plugin.products import sparse
from crosswire_sycl import compile, recipes


def kernel(call: Call) -> Answer:
    if call.op.name == "csr_rmatmul":
        return None
    return (
        compile.refusal(call.device)
        or csr.conversion(call)
        or recipes.kernel(call.device, sparse.recipe(call))
    )
