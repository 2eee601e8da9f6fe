"""What a call costs at a shape that it has not seen."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import crosswire as cw
from crosswire.bench.timing import OURS, Function, Row
from crosswire.plugin import Device

NEW_SHAPES = 400


def rows(device: Device) -> Iterator[Row]:
    """A call at a shape never seen before, whose kernel is compiled, beside its second call."""
    base = cw.ones((NEW_SHAPES + 64, 64), dtype=cw.float32, device=device)
    calls: dict[str, Function] = {
        "a + b": lambda x: x + x,
        "sum": partial(cw.sum, axis=1),
        "softmax": cw.nn.softmax,
        "matmul": lambda x, weight=base[:64]: x @ weight,
    }
    for label, function in calls.items():
        row = Row("shapes", f"{label} at a new shape", str(device))
        for length in range(64, len(base), 2):
            function(base[:length])
        fresh = [base[:length] for length in range(65, len(base), 2)]
        times = [[_call_seconds(function, x) for _ in range(2)] for x in fresh]
        row.seconds[OURS], row.seconds["its second call"] = np.median(times, axis=0).tolist()
        yield row


def _call_seconds(function: Function, x: cw.Array) -> float:
    cw.synchronize(x)
    start = time.perf_counter()
    function(x)
    return time.perf_counter() - start
