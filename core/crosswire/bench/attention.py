"""Attention over prompts and for batches that are decoding, beside PyTorch's own call."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crosswire.bench import cases, peers, race
from crosswire.bench.cases import Case
from crosswire.bench.timing import Row
from crosswire.plugin import Device, DType, HostArray, Shape, dtypes
from crosswire.plugin.dtypes import bfloat16, float16, float32
from crosswire.runtime.reference import REFERENCE


class Sizes(NamedTuple):
    dtype: DType
    batch: int
    heads: int
    kv_heads: int
    tokens: int
    keys: int
    width: int
    causal: bool = False


ON_A_GPU = (
    Sizes(float16, 1, 32, 32, 8192, 8192, 128, causal=True),
    Sizes(float16, 2, 16, 16, 4096, 4096, 128),
    Sizes(float16, 32, 8, 8, 512, 512, 64),
    Sizes(float16, 8, 32, 8, 1024, 1024, 80, causal=True),
    Sizes(bfloat16, 2, 8, 4, 4096, 4096, 256, causal=True),
    Sizes(float32, 8, 12, 12, 1024, 1024, 64),
    Sizes(float32, 1, 32, 32, 2048, 2048, 128, causal=True),
    Sizes(float32, 2, 8, 8, 2048, 2048, 256),
    Sizes(float16, 16, 32, 8, 1, 4096, 128),
    Sizes(float16, 16, 32, 32, 1, 2048, 64),
    Sizes(bfloat16, 8, 16, 8, 4, 4096, 256),
    Sizes(float32, 8, 32, 8, 1, 4096, 128),
)
ON_A_CPU = (
    Sizes(float32, 1, 8, 8, 1024, 1024, 128, causal=True),
    Sizes(float32, 4, 8, 8, 512, 512, 64),
    Sizes(float32, 1, 4, 2, 1024, 1024, 256, causal=True),
    Sizes(float32, 2, 32, 8, 1, 4096, 128),
    Sizes(float32, 4, 16, 16, 4, 1024, 80),
)
CHECKED = np.s_[-1:, -1:, -64:]
"""The last tokens of the last head."""


def _inputs(shapes: Sequence[Shape], dtype: DType) -> list[HostArray]:
    """Repeating some noise as bytes is far quicker than rounding a whole cache to 16 bits."""
    noise, skip = cases.values((2**20 + 17,), dtype), 1001
    size = max(map(math.prod, shapes)) + skip * len(shapes)
    flat = np.resize(noise.view(np.uint8), size * dtype.itemsize).view(dtype)
    return [flat[skip * i :][: math.prod(shape)].reshape(shape) for i, shape in enumerate(shapes)]


def case(sizes: Sizes) -> Case:
    dtype, batch, heads, kv_heads, tokens, keys, width, causal = sizes
    shapes = [(batch, heads, tokens, width), *[(batch, kv_heads, keys, width)] * 2]

    def truth(inputs: Sequence[Any]) -> HostArray:
        parts = inputs[0][CHECKED], *[x[CHECKED[:2]] for x in inputs[1:]]
        attention = peers.Library(REFERENCE).function("attention", causal=causal)
        return attention(*[x.astype(dtypes.float64) for x in parts])

    work = "decoding" if tokens < keys else "causal" if causal else "prompt"
    shared = f"/{kv_heads}" * (kv_heads < heads)
    lengths = f"{tokens} of {keys:,}" if tokens < keys else f"{keys:,}"
    return Case(
        "grouped decoding" if shared and tokens < keys else "attention",
        f"{work}, {batch} × {heads}{shared} heads × {lengths} × {width}, {dtype}",
        "attention",
        partial(_inputs, shapes, dtype),
        truth,
        # The weights may be rounded too.
        2 * cases.tolerance(dtype, 32),
        {"causal": causal},
        checked=CHECKED,
        dtype=dtype,
    )


def rows(device: Device) -> Iterator[Row]:
    libraries = peers.contestants(device, ("torch",))
    for sizes in ON_A_GPU if device.info.kind == "gpu" else ON_A_CPU:
        yield race.race(case(sizes), libraries)
