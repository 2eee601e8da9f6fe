from crosswire.plugin import Answer, Call
from crosswire_sycl import eigh


def kernel(call: Call) -> Answer:
    return eigh.kernel(call) if call.op.name in ("eigh", "eigvalsh") else None
