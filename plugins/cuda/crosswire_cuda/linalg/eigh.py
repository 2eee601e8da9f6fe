"""`eigh` and `eigvalsh`: the core's kernels, and cuSOLVER for a few large matrices."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import cupy

from crosswire.kernels import eigh
from crosswire.kernels.eigh import groups
from crosswire.plugin import Answer, Call, Device, library_kernel
from crosswire.plugin.layout import ceil_div
from crosswire_cuda.common import recipes
from crosswire_cuda.device import card, compile

LARGEST_CLUSTER, CLUSTERS_FROM_UNITS = 8, 32
"""What every card from sm_90 on allows, unless it is a small slice of one."""

# Fitted on an H200, to sizes from 256 to 2,048.
OWN_NS_PER_ROW, OWN_NS_PER_BYTE_AND_ROW = 3300, 0.02
CUSOLVER_NS_PER_ROW = 10_000
STREAMS, OVERLAP = 4, 1.25
"""How many of cuSOLVER's calls take the time of one, on so many streams."""


def kernel(call: Call) -> Answer:
    if conversion := eigh.conversion(call):
        return conversion
    info = call.device.info
    hopper_or_later = int(info.architecture.removeprefix("sm_")) >= 90
    clusters = hopper_or_later and info.compute_units >= CLUSTERS_FROM_UNITS
    team = groups.team_size(call, LARGEST_CLUSTER if clusters else 1)
    recipe = groups.recipe(call, compile.source("linalg/eigh.cuh"), team)
    if recipe and not _cusolver_wins(call, team):
        return recipes.kernel(call.device, recipe)
    return library_kernel(call, eigh.guarded(cupy, call, partial(_one_by_one, call)), "cusolver")


def _cusolver_wins(call: Call, team: int) -> bool:
    """It gives the whole card to each matrix, where the core's kernels give one team."""
    (batch, n), size = eigh.extents(call), call.inputs[0].dtype.itemsize
    own = OWN_NS_PER_ROW + OWN_NS_PER_BYTE_AND_ROW * n * n * size / team
    waves = ceil_div(batch * team, call.device.info.compute_units)
    return CUSOLVER_NS_PER_ROW * max(1, batch / OVERLAP) < own * waves


def _one_by_one(call: Call, x: Any) -> Any:
    """For a batch CuPy would use Jacobi's method, which here is slower and far less accurate."""
    (batch, n), solve = eigh.extents(call), getattr(cupy.linalg, call.op.name)
    matrices, vectors = x.reshape(batch, n, n), eigh.wants_vectors(call)
    outputs = [cupy.empty(spec.shape, spec.dtype) for spec in call.outputs]

    def solve_one(index: int) -> None:
        results = solve(matrices[index])
        for output, result in zip(outputs, results if vectors else [results], strict=True):
            output.reshape(batch, *result.shape)[index] = result

    if batch == 1:
        solve_one(0)
    else:
        bound = call.device.runtime.bind(solve_one, call.device)
        list(_workers(call.device).map(bound, range(batch)))
    return outputs if vectors else outputs[0]


@cache
def _workers(device: Device) -> ThreadPoolExecutor:
    """Threads with a stream each, as cuSOLVER waits for the card many times in a call."""

    def start() -> None:
        # A blocking stream keeps its order with the default one, both ways.
        card.thread.stream = cupy.cuda.Stream()

    return ThreadPoolExecutor(STREAMS, "crosswire-eigh", card.on(device, start))
