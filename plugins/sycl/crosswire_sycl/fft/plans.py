"""Transforms by oneMKL's plans, kept between calls.

dpnp's own functions make a plan at each call, and divide the result even where that is by 1.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from dpctl.utils import SequentialOrderManager
from dpnp.backend.extensions.fft import _fft_impl as routines

from crosswire.gpu import families
from crosswire.plugin import Answer, Call, Handle, Kernel, Shape, Spec, fourier
from crosswire.plugin.call import OPS
from crosswire.plugin.layout import densified
from crosswire.plugin.spec import row_major
from crosswire_sycl import fused
from crosswire_sycl.device.card import card
from crosswire_sycl.device.library import raw

PLANS_KEPT = 32
MOST_AXES = 3
"""Of one plan."""

_Pass = Callable[..., object]
"""Takes the handles of an input, an output and any workspace."""


class _Layout(NamedTuple):
    """What a plan transforms."""

    kind: str
    lengths: Shape
    strides: Shape
    transforms: int
    distances: tuple[int, int]
    """From one signal to the next, and from one spectrum to the next."""


def kernel(call: Call) -> Answer:
    """For a transform that neither cuts nor pads, and is one complex plan and one real at most."""
    (x,), (out,), name, axes = call.inputs, call.outputs, call.op.name, call.params["axes"]
    real = name in ("rfftn", "irfftn")
    others = sorted(axes[:-1] if real else axes)
    if not fourier.is_whole(call) or (real and axes[-1] != x.ndim - 1):
        return None
    if others and others != [0] and not len(others) == x.ndim - others[0] <= MOST_AXES:
        return None
    if name == "rfftn" and (conversion := densified(call)):
        return conversion
    scratch: tuple[Spec, ...] = ()
    if name == "irfftn":
        transform = _to_real(x, out, others)
        scratch = (Spec(call.device, x.dtype, (x.size + out.shape[-1],)),)
    elif name == "rfftn":
        transform = _from_real(x, out, others)
    else:
        transform = _complex(x, out, others, fourier.is_forward(call))
    scale = fourier.scaler(call, _elementwise)

    def run(given: Handle, result: Handle, *workspace: Handle) -> None:
        transform(given, result, *workspace)
        if scale:
            scale(result)

    return Kernel(run, f"oneMKL {name}", scratch=scratch, library=True)


def _complex(x: Spec, out: Spec, axes: list[int], forward: bool) -> _Pass:
    """Along neighbouring axes, which are the first or the last, or none.

    A real or strided input is copied to the output, and transformed there.
    """
    lengths = tuple([out.shape[axis] for axis in axes])
    strides = tuple([row_major(out.shape)[axis] for axis in axes])
    size, kind = math.prod(lengths), f"Complex{8 * out.dtype.itemsize}"
    distance = size if 1 in strides else 1
    layout = _Layout(kind, lengths, strides, out.size // size, (distance, distance))
    if not axes:
        return _copier(x, out)
    if x is out:
        return _executor(layout, forward, x, out)
    copy, execute = _copier(x, out), _executor(layout, forward, out, out)

    def run(given: Handle, result: Handle) -> None:
        copy(given, result)
        execute(result, result)

    return run


def _from_real(x: Spec, out: Spec, others: list[int]) -> _Pass:
    first = _executor(_real_layout(x), True, x, out)
    if not others:
        return first
    rest = _complex(out, out, others, True)

    def run(given: Handle, result: Handle) -> None:
        first(given, result)
        rest(result, result)

    return run


def _to_real(x: Spec, out: Spec, others: list[int]) -> _Pass:
    """Through a copy of the spectrum, without the imaginary parts that it cannot have."""
    dense, length, real = x.dense(), out.shape[-1], out.dtype
    # dpnp insists on rows as long as the signal's. The plan reads only half, so they may overlap.
    rows = Spec(x.device, x.dtype, out.shape, dense.strides)
    first, last = _complex(x, dense, others, False), _executor(_real_layout(out), False, rows, out)
    ends = Spec(x.device, real, (out.size // length, 2 - length % 2), (2 * x.shape[-1], length))
    clear, view = _copier(Spec(x.device, real, (), scalar=True), ends), x.device.runtime.view

    def run(given: Handle, result: Handle, spectrum: Handle) -> None:
        first(given, spectrum)
        clear(real.type(0), view(spectrum, ends, 1))
        last(spectrum, result)

    return run


def _elementwise(call: Call) -> Answer:
    return (fused if call.device.info.kind == "cpu" else families).kernel(call)


def _copier(x: Spec, out: Spec) -> _Pass:
    op = OPS["astype"]
    answer = _elementwise(op.rule(op, x.device, x, dtype=out.dtype, out=out))
    assert isinstance(answer, Kernel)
    return answer.run


def _real_layout(signal: Spec) -> _Layout:
    length, kind = signal.shape[-1], f"Real{8 * signal.dtype.itemsize}"
    return _Layout(kind, (length,), (1,), signal.size // length, (length, length // 2 + 1))


@lru_cache(maxsize=PLANS_KEPT)
def _plan(queue: Any, layout: _Layout, in_place: bool) -> Any:
    plan = getattr(routines, f"{layout.kind}Descriptor")(layout.lengths)
    plan.fwd_strides = plan.bwd_strides = (0, *layout.strides)
    plan.fwd_distance, plan.bwd_distance = layout.distances
    plan.number_of_transforms, plan.transform_in_place = layout.transforms, in_place
    plan.commit(queue)
    return plan


def _executor(layout: _Layout, forward: bool, x: Spec, out: Spec) -> _Pass:
    """From one array to another, or in place if both handles are one."""

    def execute(given: Handle, result: Handle) -> None:
        in_place = given is result
        arrays = [raw(given, x)] if in_place else [raw(given, x), raw(result, out)]
        routine = routines._fft_in_place if in_place else routines._fft_out_of_place
        queue = card(x.device).queue
        plan, order = _plan(queue, layout, in_place), SequentialOrderManager[queue]
        order.add_event_pair(*routine(plan, *arrays, forward, depends=order.submitted_events))

    return x.device.runtime.bind(execute, x.device)
