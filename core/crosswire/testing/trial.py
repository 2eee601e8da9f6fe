"""Runs one case on one device."""

import traceback
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from crosswire.errors import PluginWarning
from crosswire.plugin import Device, DType, HostArray, dtypes
from crosswire.runtime import policy, selection
from crosswire.runtime.dispatch import Dispatcher
from crosswire.runtime.reference import REFERENCE
from crosswire.runtime.routing import Route
from crosswire.runtime.selection import DeviceLike
from crosswire.testing.case import Case
from crosswire.testing.compare import Fault, Underflow, compare, of_inputs
from crosswire.testing.guards import Guarding, Watching
from crosswire.testing.samples import Sample, bits, fetch

# NaN and -1, then large finite values. No element that was left unwritten equals both.
_POISONS = (0xFF, 0x5A)
_ASSUMED_MEMORY = 2**30  # Of a device that does not say.


@dataclass(frozen=True)
class Outcome:
    """How a case went. ``routes`` says who ran each of its ops."""

    case: Case
    device: Device
    status: Literal["passed", "failed", "skipped"]
    reason: str = ""
    routes: tuple[Route, ...] = ()

    @property
    def on_host(self) -> list[str]:
        """The ops that left the device. A case that has any shows nothing about its kernels."""
        return sorted({route.call.op.name for route in self.routes if route.kind == "host"})

    def __str__(self) -> str:
        lines = [f"{self.status.upper()} on {self.device}: {self.case}", self.reason]
        if self.status == "failed":
            kernels = (f"{r.kernel.name} ({r.plugin})" for r in self.routes if r.kernel)
            lines.append(f"kernels: {', '.join(dict.fromkeys(kernels)) or 'none'}")
            lines += ["to make the call again:", self.case.script(self.device)]
        return "\n".join(filter(None, lines))


def check(case: Case, device: DeviceLike | None = None) -> Outcome:
    """Run a case as eager code does, and twice more with guards and poison in each output."""
    place, watching = selection.device(device), Watching()
    if reason := _obstacle(case, place):
        return Outcome(case, place, "skipped", reason)
    try:
        with policy.fallback("allow"), warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            warnings.simplefilter("error", PluginWarning)
            _try(case, place, watching)
    except Exception as error:
        if case.memory and isinstance(error, MemoryError):
            return Outcome(case, place, "skipped", str(error))
        if isinstance(error, Underflow) and not place.info.subnormals:
            return Outcome(case, place, "skipped", f"{place} has no subnormal numbers: {error}")
        reason = str(error) if isinstance(error, Fault) else traceback.format_exc(-3).rstrip()
        return Outcome(case, place, "failed", reason, tuple(watching.routes))
    return Outcome(case, place, "passed", "", tuple(watching.routes))


def _obstacle(case: Case, device: Device) -> str:
    used = {str(sample.dtype) for sample in case.inputs.values()}
    for dtype in set(dtypes.ALL) - set(device.info.dtypes):
        if dtype.name in used or f"cw.{dtype}" in case.code:
            return f"{device} has no {dtype}"
    if case.memory > (device.memory().free if device.info.memory else _ASSUMED_MEMORY):
        return f"it needs {case.memory >> 20} MiB free"
    if not device.info.subnormals and any(map(_has_subnormals, case.inputs.values())):
        return f"{device} has no subnormal numbers"
    return ""


def _has_subnormals(sample: Sample) -> bool:
    if dtypes.as_dtype(sample.dtype) not in (dtypes.float32, dtypes.float64):
        return False
    with np.errstate(all="ignore"):
        sizes = abs(sample.host())
    return bool(((sizes > 0) & (sizes < np.finfo(sizes.dtype).smallest_normal)).any())


def _try(case: Case, device: Device, watching: Watching) -> None:
    with np.errstate(all="ignore"):
        inputs = [sample.host() for sample in case.inputs.values()]
        right, scale = of_inputs(case.expect, inputs), of_inputs(case.scale, inputs)
    got = _results(case, inputs, device, watching)
    if right is None:
        right = _results(case, inputs, REFERENCE, Dispatcher())
        _require_like(got, right, device)
    elif not isinstance(right, tuple):
        right = (right,)

    underflows: list[Underflow] = []

    def judge(results: Sequence[HostArray]) -> None:
        try:
            with np.errstate(all="ignore"):
                compare(case, results, right, scale)
        except Underflow as underflow:  # It must not hide what the guards would find.
            underflows.append(underflow)

    judge(got)
    if not case.memory:
        guarding = Guarding()
        first, second = (_guarded(case, inputs, device, guarding, byte) for byte in _POISONS)
        if not _identical(first, second):
            raise Fault(
                "two runs gave different bits: an output is left unwritten, scratch is read "
                "before it is written, or there is a race"
            )
        if not _identical(first, got):
            judge(first)
    if underflows:
        raise underflows[0]


def _guarded(
    case: Case, inputs: Sequence[HostArray], device: Device, guarding: Guarding, poison: int
) -> list[HostArray]:
    guarding.poison, guarding.fenced = poison, []
    results = _results(case, inputs, device, guarding)
    for fenced in guarding.fenced:
        if (at := fenced.stray_write()) is not None:
            spec = fenced.array._spec
            raise Fault(f"a kernel wrote outside its output or scratch {spec}, at element {at}")
    return results


def _results(
    case: Case, inputs: Sequence[HostArray], device: Device, dispatcher: Dispatcher
) -> list[HostArray]:
    """The results on the host, once the inputs are seen to be intact."""
    placed = {
        name: sample.placed(values, device)
        for (name, sample), values in zip(case.inputs.items(), inputs, strict=True)
    }
    results: Sequence[Any] = ()
    try:
        with selection.use(device), dispatcher.installed():
            results = case.evaluate({name: fenced.array for name, fenced in placed.items()})
        device.runtime.synchronize(device)
    except case.raises:
        results = ()
    else:
        if case.raises:
            raise Fault(f"{case.raises.__name__} was not raised")
    written = case.written
    for name, fenced in placed.items():
        if (at := fenced.stray_write(inside_too=name not in written)) is not None:
            raise Fault(f"the memory of {name} was changed, at element {at}")
    return [fetch(result) for result in results]


def _require_like(got: Sequence[HostArray], right: Sequence[HostArray], device: Device) -> None:
    for ours, theirs in zip(got, right, strict=True):
        if (ours.dtype, ours.shape) != (_held(theirs.dtype, device), theirs.shape):
            raise Fault(
                f"the result is {ours.dtype}{list(ours.shape)}, "
                f"not {theirs.dtype}{list(theirs.shape)}"
            )


def _held(dtype: DType, device: Device) -> DType:
    """What a result of this dtype is on a device that may lack float64."""
    if dtype in device.info.dtypes:
        return dtype
    return dtypes.complex64 if dtype.kind == "c" else dtypes.float32


def _identical(these: Sequence[HostArray], those: Sequence[HostArray]) -> bool:
    return all(np.array_equal(bits(a), bits(b)) for a, b in zip(these, those, strict=True))
