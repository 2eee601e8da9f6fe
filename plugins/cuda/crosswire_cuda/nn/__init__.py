"""Attention, where a card has more than the shared kernels can reach."""

from crosswire.plugin import Answer, Call, lengths
from crosswire.plugin.attention import OPS
from crosswire_cuda.device.compile import HOPPER, generation
from crosswire_cuda.nn import attention, plans, short


def kernel(call: Call) -> Answer:
    if call.op.name not in OPS or generation(call.device) != HOPPER or lengths.vary():
        return None
    if plans.is_short(call):
        return short.kernel(call)
    plan = plans.plan(call)
    return plan and attention.kernel(call, plan)
