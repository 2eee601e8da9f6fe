from crosswire.plugin import Answer, Call
from crosswire.plugin.gemm import folded
from crosswire.plugin.products import dense
from crosswire_sycl import compile, recipes


def kernel(call: Call) -> Answer:
    gemm = folded(call)
    return (
        compile.refusal(call.device)
        or dense.conversion(call, gemm)
        or recipes.kernel(call.device, dense.recipe(call, gemm))
    )
