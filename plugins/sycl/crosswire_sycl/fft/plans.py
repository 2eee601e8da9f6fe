"""Transforms by oneMKL's plans, kept between calls.

dpnp's own functions make a plan at each call, and divide the result even where that is by 1.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

from dpctl.utils import SequentialOrderManager
from dpnp.backend.extensions.fft import _fft_impl as routines

from crosswire.plugin import Call, Handle, Kernel, Shape, Spec, dtypes
from crosswire.plugin.call import OPS
from crosswire.plugin.layout import fold_program
from crosswire.plugin.spec import row_major
from crosswire_sycl.fused import elementwise

PLANS_KEPT = 32
MOST_AXES = 3
"""Of one plan."""

_Pass = Callable[[Any, Any], None]


def kernel(call: Call) -> Kernel | None:
    """For a contiguous array, where each pass is one plan and none cuts or pads."""
    (x,), (out,), name, backend = call.inputs, call.outputs, call.op.name, call.device.runtime
    s, axes = call.params["s"], call.params["axes"]
    real, forward = name in ("rfftn", "irfftn"), not name.startswith("i")
    given = (*s[:-1], s[-1] // 2 + 1) if name == "irfftn" else s
    if given != tuple([x.shape[axis] for axis in axes]) or min(s) < 2:
        return None
    if real and axes[-1] != x.ndim - 1:
        return None
    others = sorted(axes[:-1] if real else axes)
    if others and others != [0] and not len(others) == x.ndim - others[0] <= MOST_AXES:
        return None
    passes: list[_Pass] = [partial(_complex, others[0], len(others), forward)] if others else []
    between = [out if forward else x] if real and others else []
    if name == "rfftn":
        passes.insert(0, _from_real)
    elif name == "irfftn":
        passes += [_padded, _to_real]
        between.append(out.dense(x.dtype))
    specs, scale = (x, *between, out), _scaler(call, forward)

    def run(source: Handle, target: Handle, *scratch: Handle) -> None:
        arrays = list(map(backend.read, (source, *scratch, target), specs))
        for one, pair in zip(passes, pairwise(arrays), strict=True):
            one(*pair)
        scale(target)

    bound = backend.bind(run, call.device)
    return Kernel(bound, f"oneMKL {name}", scratch=tuple(between), library=True)


def _scaler(call: Call, forward: bool) -> Callable[[Handle], object]:
    """What divides the result as ``norm`` asks."""
    (out,), norm, device = call.outputs, call.params["norm"], call.device
    power = 0.5 if norm == "ortho" else float((norm == "forward") == forward)
    if not power:
        return lambda handle: None
    part, op = dtypes.real_of(out.dtype), OPS["multiply"]
    parts, number = (
        Spec(device, part, (out.nbytes // part.itemsize,)),
        Spec(device, part, (), None, True),
    )
    product = op.rule(op, device, parts, number, out=parts)
    multiply = elementwise.kernel(product, fold_program(product)[0]).run
    factor = part.type(math.prod(call.params["s"]) ** -power)
    return lambda handle: multiply(handle, factor, handle)


def _complex(first: int, count: int, forward: bool, x: Any, out: Any) -> None:
    """Along neighbouring axes, which are the first or the last."""
    axes = slice(first, first + count)
    lengths, strides = x.shape[axes], row_major(x.shape)[axes]
    size = math.prod(lengths)
    distance = size if strides[-1] == 1 else 1
    kind = f"Complex{8 * x.itemsize}"
    plan = _plan(x.sycl_queue, kind, lengths, strides, x.size // size, distance, distance)
    _compute(plan, x, out, forward)


def _from_real(x: Any, out: Any) -> None:
    _compute(_real_plan(x, out.shape[-1]), x, out, True)


def _padded(x: Any, rows: Any) -> None:
    """`_to_real` wants rows as long as the signal's, and no imaginary part that it cannot have."""
    length = rows.shape[-1]
    rows[..., : x.shape[-1]] = x
    rows.imag[..., slice(1) if length % 2 else slice(0, None, length // 2)] = 0


def _to_real(rows: Any, out: Any) -> None:
    _compute(_real_plan(out, out.shape[-1]), rows, out, False)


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


def _compute(plan: Any, x: Any, out: Any, forward: bool) -> None:
    order = SequentialOrderManager[x.sycl_queue]
    arrays, earlier = (x.get_array(), out.get_array()), order.submitted_events
    order.add_event_pair(*routines._fft_out_of_place(plan, *arrays, forward, depends=earlier))
