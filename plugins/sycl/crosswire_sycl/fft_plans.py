"""Transforms by oneMKL's plans, kept between calls.

dpnp's own functions make a plan at each call, and divide the result even where that is by 1.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import dpnp
from dpctl.utils import SequentialOrderManager
from dpnp.backend.extensions.fft import _fft_impl as routines

from crosswire.plugin import Call, Shape, dtypes
from crosswire.plugin.spec import row_major

PLANS_KEPT = 32
MOST_AXES = 3
"""Of one plan."""


def transform(call: Call) -> Callable[[Any], Any] | None:
    """The function of a contiguous array, where each pass is one plan and none cuts or pads."""
    (x,), name, last = call.inputs, call.op.name, call.inputs[0].ndim - 1
    s, axes, norm = (call.params[key] for key in ("s", "axes", "norm"))
    real, forward = name in ("rfftn", "irfftn"), not name.startswith("i")
    given = (*s[:-1], s[-1] // 2 + 1) if name == "irfftn" else s
    if (
        given != tuple([x.shape[axis] for axis in axes])
        or min(s) < 2
        or (real and axes[-1] != last)
    ):
        return None
    others = sorted(axes[:-1] if real else axes)
    passes: list[Callable[[Any], Any]] = []
    if others and (others == [0] or len(others) == x.ndim - others[0] <= MOST_AXES):
        passes.append(partial(_complex, others[0], len(others), forward))
    elif others:
        return None
    if real:
        passes = [_from_real, *passes] if forward else [*passes, partial(_to_real, s[-1])]
    power = 0.5 if norm == "ortho" else float((norm == "forward") == forward)
    scale, part = math.prod(s) ** -power, dtypes.real_of(x.dtype)

    def run(array: Any) -> Any:
        for one in passes:
            array = one(array)
        if power:
            parts = array.view(part)
            parts *= scale
        return array

    return run


def _complex(first: int, count: int, forward: bool, x: Any) -> Any:
    """Along neighbouring axes, which are the first or the last."""
    axes = slice(first, first + count)
    lengths, strides = x.shape[axes], row_major(x.shape)[axes]
    size = math.prod(lengths)
    distance = size if strides[-1] == 1 else 1
    kind = f"Complex{8 * x.itemsize}"
    plan = _plan(x.sycl_queue, kind, lengths, strides, x.size // size, distance, distance)
    return _computed(plan, x, dpnp.empty_like(x), forward)


def _from_real(x: Any) -> Any:
    shape = (*x.shape[:-1], x.shape[-1] // 2 + 1)
    out = dpnp.empty_like(x, shape=shape, dtype=dtypes.promote(x.dtype, dtypes.complex64))
    return _computed(_real_plan(x, shape[-1]), x, out, True)


def _to_real(length: int, x: Any) -> Any:
    """The routine wants rows as long as the signal's, and no imaginary part that it cannot have."""
    rows = dpnp.empty_like(x, shape=(*x.shape[:-1], length))
    rows[..., : x.shape[-1]] = x
    rows.imag[..., slice(1) if length % 2 else slice(0, None, length // 2)] = 0
    out = dpnp.empty_like(rows, dtype=dtypes.real_of(x.dtype))
    return _computed(_real_plan(out, length), rows, out, False)


def _real_plan(signal: Any, distance: int) -> Any:
    length, kind = signal.shape[-1], f"Real{8 * signal.itemsize}"
    return _plan(signal.sycl_queue, kind, (length,), (1,), signal.size // length, length, distance)


@lru_cache(maxsize=PLANS_KEPT)
def _plan(
    queue: Any, kind: str, lengths: Shape, strides: Shape, count: int, *distances: int
) -> Any:
    plan = getattr(routines, f"{kind}Descriptor")(lengths)
    plan.fwd_strides = plan.bwd_strides = (0, *strides)
    plan.fwd_distance, plan.bwd_distance = distances
    plan.number_of_transforms, plan.transform_in_place = count, False
    plan.commit(queue)
    return plan


def _computed(plan: Any, x: Any, out: Any, forward: bool) -> Any:
    order = SequentialOrderManager[x.sycl_queue]
    arrays, earlier = (x.get_array(), out.get_array()), order.submitted_events
    order.add_event_pair(*routines._fft_out_of_place(plan, *arrays, forward, depends=earlier))
    return out
