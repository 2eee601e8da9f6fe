"""Which device gets which layers."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import psutil

import crosswire as cw
from crosswire_llama.checkpoint import Checkpoint, ModelError
from crosswire_llama.model import CHUNK, cache_for

USABLE = 0.95
"""The share of a device's free memory that a model may plan for."""


def place(
    checkpoint: Checkpoint,
    context: int,
    dtype: Any = None,
    devices: Sequence[str | cw.Device] | None = None,
    split: Sequence[float] | None = None,
) -> list[cw.Device]:
    """The device of each layer: by the shares of ``split``, or else the fastest first."""
    chosen = [cw.device(d) for d in devices] if devices else cw.devices()
    if len(set(chosen)) < len(chosen):
        raise ModelError(f"a device is named twice in {', '.join(map(str, chosen))}")
    needs = _Needs(checkpoint, context, dtype)
    if split is None:
        chosen = _fastest_first(chosen)
    ends = None if split is None else _ends(split, len(chosen), len(needs.layers))
    placed: list[cw.Device] = []
    host = psutil.virtual_memory().total
    for index, device in enumerate(chosen):
        start, on_host = len(placed), device.info.in_host_memory
        free, total = device.memory()
        # Several drivers of one CPU each report the same memory. A total of 0 means unknown.
        room = USABLE * min(free if total else math.inf, host if on_host else math.inf)
        stop = ends[index] if ends else len(needs.layers)
        while stop > start and needs.of(start, stop) > room:
            if ends:
                raise ModelError(
                    f"{device} has room for {_size(room)}, but its {stop - start} layers need "
                    f"{_size(needs.of(start, stop))}: change --split, or leave it out"
                )
            stop -= 1
        placed += [device] * (stop - start)
        host -= needs.of(start, stop) if on_host else 0
    if len(placed) < len(needs.layers):
        rooms = ", ".join(f"{d} has {_size(d.memory().free)} free" for d in chosen)
        raise ModelError(
            f"the model does not fit: it needs {_size(needs.of(0, len(needs.layers)))} with a "
            f"context of {context}, and {rooms}. Use a smaller file or context, or more devices"
        )
    return placed


class _Needs:
    """The bytes that a model takes."""

    def __init__(self, checkpoint: Checkpoint, context: int, dtype: Any) -> None:
        config = checkpoint.config
        sizes = {name: t.loaded_bytes(dtype) for name, t in checkpoint.tensors.items()}
        shape, cached = cache_for(config, context, dtype)
        weights = [sum(map(sizes.pop, config.layer_shapes(i))) for i in range(config.layers)]
        self.layers = [n + math.prod(shape) * np.dtype(cached).itemsize for n in weights]
        self._outer = sum(sizes.values())
        # A chunk's activations, and matrices that are being joined or widened to 16 bits.
        activations = 4 * min(CHUNK, context) * (4 * config.feed_forward + 8 * config.width)
        self._working = activations + 4 * config.feed_forward * config.width

    def of(self, start: int, stop: int) -> int:
        """On the device of these layers."""
        besides = self._working + (0 if start else self._outer)
        return sum(self.layers[start:stop]) + besides if stop > start else 0


def _fastest_first(devices: list[cw.Device]) -> list[cw.Device]:
    """GPUs by their measured bandwidth, which bounds generation; then ``cpu``; then the rest."""
    gpus = [d for d in devices if d.info.kind == "gpu" and not d.info.after_cpu]
    if len(gpus) > 1:
        gpus.sort(key=_bandwidth, reverse=True)
    return gpus + sorted((d for d in devices if d not in gpus), key=lambda d: d.backend != "cpu")


def _bandwidth(device: cw.Device) -> float:
    """In arbitrary units, from the rates that the scheduler has measured and stored."""
    x = cw.broadcast_to(cw.zeros((), dtype=cw.float32, device=device), (1 << 24,))
    return 1 / cw.jit(cw.negative).plan(x).seconds


def _ends(split: Sequence[float], devices: int, layers: int) -> list[int]:
    if len(split) != devices:
        raise ModelError(f"--split needs a share for each of {devices} devices, not {len(split)}")
    if min(split) < 0 or not 0 < sum(split) < math.inf:
        raise ModelError(f"the shares of --split must be 0 or more, and not all 0: {list(split)}")
    return [round(layers * share / sum(split)) for share in accumulate(split)]


def _size(nbytes: float) -> str:
    return f"{nbytes / 2**30:.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:.1f} MiB"
