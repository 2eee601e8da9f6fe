"""Dense matrix products."""

from crosswire.plugin import Answer, Call


def kernel(call: Call) -> Answer:
    return None
