"""A new op: pairwise squared distances, with a portable definition and one native kernel."""

from collections.abc import Iterator

import numpy as np

import crosswire as cw
from crosswire.plugin import Answer, Call, HostArray, Kernel, Spec, Unsupported, define_op, hookimpl


def _result(a: Spec, b: Spec) -> Spec:
    """The check and the typing of a call, which are the same for every device."""
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1] or a.dtype != b.dtype:
        raise ValueError(f"squared_distances takes rows of one length and dtype, not {a} and {b}")
    return Spec(a.device, a.dtype, (a.shape[0], b.shape[0]))


def _samples() -> Iterator[tuple[HostArray, HostArray]]:
    """Arguments for ``crosswire check``, which compares each kernel with the definition."""
    rng = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        yield rng.normal(size=(40, 7)).astype(dtype), rng.normal(size=(33, 7)).astype(dtype)


@define_op("squared_distances", result=_result, samples=_samples)
def squared_distances(a: cw.Array, b: cw.Array) -> cw.Array:
    """The squared distance from each row of ``a`` to each row of ``b``."""
    return cw.sum(cw.square(a[:, None, :] - b[None, :, :]), axis=-1)


@hookimpl
def crosswire_custom(call: Call) -> Answer:
    if call.op.name != "squared_distances" or call.device.backend != "cpu":
        return None
    if call.inputs[0].dtype != np.float64:
        return Unsupported("SciPy's cdist writes float64 alone")
    from scipy.spatial.distance import cdist

    return Kernel(lambda a, b, out: cdist(a, b, "sqeuclidean", out=out), "cdist")
