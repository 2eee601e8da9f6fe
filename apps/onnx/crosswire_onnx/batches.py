"""Shares a batch among devices, each of which has the whole model."""

import contextvars
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_onnx.errors import FeedError, ModelError
from crosswire_onnx.program import Program
from crosswire_onnx.signatures import NodeArg
from crosswire_onnx.values import Value, download, upload


class Replicas:
    """Cuts each input whose first axis is not fixed, and joins each output along its first."""

    def __init__(
        self, programs: Sequence[Program], shares: Sequence[float], inputs: Sequence[NodeArg]
    ) -> None:
        self._programs, self._shares = programs, shares
        self._cut = [i for i, x in enumerate(inputs) if x.shape and type(x.shape[0]) is not int]
        if not self._cut:
            raise ModelError("the batch cannot be split: no input has a first axis of any length")

    def rehearse(self, feeds: Callable[[], Iterable[Sequence[Value]]]) -> None:
        for program in self._programs:
            program.rehearse(feeds)

    def __call__(self, *values: Value, report: Any = None) -> list[Value]:
        lengths = {len(values[i]) for i in self._cut if values[i] is not None}
        if len(lengths) != 1:
            raise FeedError(
                f"to split a batch, the feeds need one first length, not {sorted(lengths)}"
            )
        (batch,), total = lengths, sum(self._shares)
        ends = pairwise([0, *(round(batch * x / total) for x in accumulate(self._shares))])
        parts = [
            (p, slice(*pair))
            for p, pair in zip(self._programs, ends, strict=True)
            if pair[0] < pair[1]
        ]
        on_host = not any(isinstance(x, cw.Array) for x in values)

        def run(program: Program, rows: slice) -> list[Value]:
            own = [x[rows] if i in self._cut and x is not None else x for i, x in enumerate(values)]
            results = program(*own, report=report)
            count = rows.stop - rows.start
            for position, x in enumerate(results):
                if not isinstance(x, cw.Array | np.ndarray) or x.shape[:1] != (count,):
                    raise ModelError(
                        f"the batch cannot be split: it is not the first axis of output {position}"
                    )
            return download(results) if on_host else results

        if len(parts) < 2:
            return run(*(parts or [(self._programs[0], slice(0, 0))])[0])
        with ThreadPoolExecutor(1 if report else len(parts)) as threads:
            # Each thread has the caller's policies, such as `fallback`.
            futures = [
                threads.submit(contextvars.copy_context().run, partial(run, *x)) for x in parts
            ]
        columns = [list(column) for column in zip(*(f.result() for f in futures), strict=True)]
        if on_host:
            return [np.concatenate(column) for column in columns]
        return [cw.concat(upload(column, cw.device())) for column in columns]
