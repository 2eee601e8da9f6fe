"""Made-up shapes for which a model's kernels are compiled at its first run, without running them.

With `cw.varying_lengths`, these few lead to the kernels of nearly all others.
"""

from collections.abc import Iterator, Sequence

import crosswire as cw
from crosswire_onnx.signatures import NodeArg
from crosswire_onnx.values import CARRIERS, Value, is_text

SIZES = (1, 1), (1, 7), (1, 200), (1, 201), (2, 7), (2, 8), (24, 200), (24, 201)
"""Batches and lengths: single, short and long ones, which vectors divide and do not."""


def feeds_like(values: Sequence[Value], inputs: Sequence[NodeArg]) -> Iterator[list[Value]]:
    """Feeds whose free axes have each of `SIZES`, if one that is not the batch is free."""
    if any(type(n) is not int for each in inputs for n in each.shape[1:]):
        yield list(values)
        for sizes in SIZES:
            yield [_blank(x, each, *sizes) for x, each in zip(values, inputs, strict=True)]


def _blank(x: Value, declared: NodeArg, batch: int, length: int) -> Value:
    if x is None or not declared.has_rank or is_text(x) or x.dtype in CARRIERS:
        return x
    shape = [n if type(n) is int else length if i else batch for i, n in enumerate(declared.shape)]
    return cw.empty(tuple(shape), dtype=x.dtype)
