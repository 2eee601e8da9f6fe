"""Decompositions and solvers, on batches of matrices."""

from importlib import import_module

from crosswire.plugin import Answer, Call


def kernel(call: Call) -> Answer:
    if call.op.name in ("eigh", "eigvalsh"):
        return import_module("crosswire.gpu.linalg.eigh").kernel(call)
    return None
