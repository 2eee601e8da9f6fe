"""Attention over prompts and for batches that are decoding, beside PyTorch's own call.

That call takes no pages. Where Crosswire reads a paged cache, PyTorch gets the same keys in order.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crosswire.bench import cases, peers, race
from crosswire.bench.cases import Case
from crosswire.bench.timing import OURS, Row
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
    paged: bool = False


ON_A_GPU = (
    Sizes(float16, 1, 32, 32, 8192, 8192, 128, causal=True),
    Sizes(float16, 2, 16, 16, 4096, 4096, 128),
    Sizes(float16, 32, 8, 8, 512, 512, 64),
    Sizes(float16, 8, 32, 8, 1024, 1024, 80, causal=True),
    Sizes(bfloat16, 2, 8, 4, 4096, 4096, 256, causal=True),
    Sizes(float32, 8, 12, 12, 1024, 1024, 64),
    Sizes(float32, 1, 32, 32, 2048, 2048, 128, causal=True),
    Sizes(float32, 2, 8, 8, 2048, 2048, 256),
    Sizes(float32, 16, 16, 16, 100, 100, 256),
    Sizes(float16, 16, 32, 8, 1, 4096, 128),
    Sizes(float16, 16, 32, 32, 1, 2048, 64),
    Sizes(bfloat16, 8, 16, 8, 4, 4096, 256),
    Sizes(float32, 8, 32, 8, 1, 4096, 128),
    Sizes(float16, 4, 32, 8, 2048, 2048, 128, causal=True, paged=True),
    Sizes(float16, 16, 32, 8, 1, 4096, 128, paged=True),
    Sizes(float16, 256, 32, 8, 1, 192, 128, paged=True),
)
ON_A_CPU = (
    Sizes(float32, 1, 8, 8, 1024, 1024, 128, causal=True),
    Sizes(float32, 4, 8, 8, 512, 512, 64),
    Sizes(float32, 1, 4, 2, 1024, 1024, 256, causal=True),
    Sizes(float32, 2, 32, 8, 1, 4096, 128),
    Sizes(float32, 4, 16, 16, 4, 1024, 80),
    Sizes(float32, 16, 15, 5, 1, 512, 64, paged=True),
)
PAGE_SIZE, ENTRIES = 64, 512
CHECKED = np.s_[-1:, -1:, -64:]
"""The last tokens of the last head."""


def _inputs(shapes: Sequence[Shape], dtype: DType) -> list[HostArray]:
    """Repeating some noise as bytes is far quicker than rounding a whole cache to 16 bits."""
    noise, skip = cases.values((2**20 + 17,), dtype), 1001
    size = max(map(math.prod, shapes)) + skip * len(shapes)
    flat = np.resize(noise.view(np.uint8), size * dtype.itemsize).view(dtype)
    return [flat[skip * i :][: math.prod(shape)].reshape(shape) for i, shape in enumerate(shapes)]


def case(sizes: Sizes) -> Case:
    dtype, batch, heads, kv_heads, tokens, keys, width, causal, paged = sizes
    shapes = [(batch, heads, tokens, width), *[(batch, kv_heads, keys, width)] * 2]

    def truth(inputs: Sequence[Any]) -> HostArray:
        parts = inputs[0][CHECKED], *[x[CHECKED[:2]] for x in inputs[1:]]
        attention = peers.Library(REFERENCE).function("attention", causal=causal)
        return attention(*[x.astype(dtypes.float64) for x in parts])

    work = "decoding" if tokens < keys else "causal" if causal else "prompt"
    work = f"paged {work}" if paged else work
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


def _in_pages(plain: Case) -> Case:
    """The same work, with the pages shuffled, and a table that is mostly unused."""
    q, k, v = given = plain.inputs()
    batch, kv_heads, keys, width = k.shape
    order = np.random.default_rng(0).permutation(batch * keys // PAGE_SIZE)
    in_order = [x.reshape(batch, kv_heads, -1, PAGE_SIZE, width).swapaxes(1, 2) for x in (k, v)]
    pools = [x.reshape(-1, kv_heads, PAGE_SIZE, width)[order] for x in in_order]
    pages = np.zeros((batch, ENTRIES), np.int32)
    pages[:, : keys // PAGE_SIZE] = np.argsort(order).reshape(batch, -1)
    inputs = q, *pools, np.full(batch, keys, np.int32), pages
    return replace(
        plain, function="paged_attention", inputs=lambda: inputs, truth=lambda _: plain.truth(given)
    )


def rows(device: Device) -> Iterator[Row]:
    libraries = peers.contestants(device, ("torch",))
    for sizes in ON_A_GPU if device.info.kind == "gpu" else ON_A_CPU:
        plain = case(sizes)
        row = race.race(plain, libraries)
        if sizes.paged:
            own = race.race(_in_pages(plain), libraries[:1])
            row.seconds.pop(OURS, None)
            row = replace(
                own, seconds=own.seconds | row.seconds, failures=row.failures | own.failures
            )
        yield row
