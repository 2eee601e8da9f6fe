"""Which device gets which nodes: a run of them each, in the order in which devices are named."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

import crosswire as cw
from crosswire_onnx.graph import Constants, Graph
from crosswire_onnx.values import CARRIERS, Host

WEIGHTS_SHARE = 0.75
"""Of a device's free memory. The rest is for results, whose size is not known before a run."""


def place(
    graph: Graph, constants: Constants, devices: Sequence[cw.Device], shares: Sequence[float] | None
) -> list[cw.Device]:
    """The device of each node: by its share of the weights, or else the first that has room."""
    sizes = {name: _bytes(value) for name, value in constants.items()}
    needs = [{name for name in node.needs if name in sizes} for node in graph.nodes]
    if shares is not None:
        # A weight counts for the first node that uses it, and a node is where its middle falls.
        weights = [sum(sizes.pop(name, 0) for name in names) for names in needs]
        weights = weights if any(weights) else [1] * len(weights)
        ends = np.cumsum(shares) / sum(shares) * sum(weights)
        middles = [end - size / 2 for end, size in zip(accumulate(weights), weights, strict=True)]
        last = max(i for i, share in enumerate(shares) if share)
        return [devices[min(i, last)] for i in np.searchsorted(ends, middles, side="right")]
    placed: list[cw.Device] = []
    for device in devices:
        free, total = device.memory()
        # A total of 0 means unknown. The last device has no other to leave room to.
        room = free * (1 if device is devices[-1] else WEIGHTS_SHARE) if total else math.inf
        held: set[str] = set()
        for names in needs[len(placed) :]:
            if (room := room - sum(sizes[name] for name in names - held)) < 0:
                break
            held |= names
            placed.append(device)
    if len(placed) < len(needs):
        rooms = ", ".join(f"{d} has {mebibytes(d.memory().free)} free" for d in devices)
        raise cw.OutOfMemoryError(
            f"the model does not fit: its weights take {mebibytes(sum(sizes.values()))}, and "
            f"{rooms}. Name more devices"
        )
    return placed


def _bytes(value: Host) -> int:
    count = math.prod(n for n, step in zip(value.shape, value.strides, strict=True) if step)
    return count * np.dtype(CARRIERS.get(value.dtype, value.dtype)).itemsize


def mebibytes(nbytes: float) -> str:
    return f"{nbytes / 2**20:.1f} MiB"
