"""The op that runs any program, and the op that counts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.plugin import Call, Device, Op, Program, Shape, Spec, Step, dtypes


def _fused(
    op: Op,
    device: Device,
    *specs: Spec,
    program: Program,
    shape: Shape,
    axis: int | None = None,
    per_row: tuple[int, ...] = (),
) -> Call:
    """``per_row`` lists the values that are stored once for each row, not for each element."""
    inputs = [s.dense(d) if s.scalar else s for s, d in zip(specs, program.inputs, strict=True)]
    rows = tuple(1 if i == axis else length for i, length in enumerate(shape))
    outputs = [
        Spec(device, program.dtypes[value], rows if value in per_row else shape)
        for value in program.outputs
    ]
    params = {"program": program, "shape": shape, "axis": axis, "per_row": per_row}
    operations = math.prod(shape) * len(program.steps)
    return Call(op, device, tuple(inputs), tuple(outputs), params, program, shape, operations)


def _merged(op: Op, device: Device, *specs: Spec, **params: Any) -> Call:
    raise TypeError("only jit makes calls of loop programs")


_COUNT = Program((), (Step("index", (), dtypes.int64),), (0,))


def _index(op: Op, device: Device, *, shape: Shape) -> Call:
    out = Spec(device, dtypes.int64, shape)
    return Call(op, device, (), (out,), {"shape": shape}, _COUNT, shape, out.size)


def _index_library(xp: Any, call: Call) -> Callable[[], Any]:
    device, size = call.device, math.prod(call.shape)
    place = device.runtime.from_numpy(np.zeros(0, np.int64), device)
    return lambda: xp.reshape(xp.arange(size, dtype=place.dtype, device=place.device), call.shape)


FUSED = Op("fused", "fused", _fused, exact=True)
LOOPS = Op("loops", "loops", _merged, exact=True)
"""Its ``params["programs"]`` are independent loop programs: see `crosswire.fusion.launches`."""
INDEX = Op("index", "elementwise", _index, _index_library)
