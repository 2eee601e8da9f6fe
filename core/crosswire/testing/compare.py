"""Whether results are right, within what rounding allows."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from crosswire.plugin import DType, HostArray, dtypes
from crosswire.testing.case import Case


class Fault(AssertionError):
    """A device broke the contract."""


class Underflow(Fault):
    """Every wrong element is a zero, where the right one is a subnormal number."""


def wide(values: Any) -> HostArray:
    """Floats in 64 bits, and other values as they are."""
    array = np.asarray(values)
    if dtypes.kind(array.dtype) not in "fc":
        return array
    return array.astype(dtypes.promote(array.dtype, dtypes.float64))


def of_inputs(given: Any, inputs: Sequence[HostArray]) -> Any:
    """A case's ``expect`` or ``scale``, which may be a function of its inputs."""
    return given(*map(wide, inputs)) if callable(given) else given


def compare(case: Case, got: Sequence[HostArray], right: Sequence[Any], scale: Any) -> None:
    """Raise `Fault` at the first element that is wrong, and `Underflow` only if no other is."""
    underflow = None
    precisions = [result.dtype for result in got]
    if case.invariants:
        got = case.invariants(*map(wide, got))
        right = right if case.expect is not None else case.invariants(*map(wide, right))
        precisions = precisions[:1] * len(got)
    scales = scale if isinstance(scale, tuple) else (scale,) * len(got)
    for number, parts in enumerate(zip(got, right, scales, precisions, strict=True)):
        ours, theirs = wide(parts[0]), wide(parts[1])
        theirs = np.broadcast_to(theirs, ours.shape)
        wrong = _wrong(case, ours, theirs, *parts[2:])
        if wrong.any():
            grave = wrong & ~_underflowed(ours, theirs, parts[3])
            at = np.unravel_index((grave if grave.any() else wrong).argmax(), wrong.shape)
            message = (
                f"{'invariant' if case.invariants else 'result'} {number} is wrong in "
                f"{wrong.sum()} of {wrong.size} elements: at {list(map(int, at))} it is "
                f"{ours[at]}, not {theirs[at]}"
            )
            if grave.any():
                raise Fault(message)
            underflow = underflow or Underflow(message)
    if underflow:
        raise underflow


def _underflowed(got: HostArray, right: HostArray, dtype: DType) -> HostArray:
    if dtypes.kind(dtype) not in "fc":
        return np.zeros(got.shape, bool)
    bound = float(ml_dtypes.finfo(dtypes.widened(dtype)).smallest_normal)
    return np.asarray((got == 0) & (right != 0) & (abs(right) < bound))


def _wrong(case: Case, got: HostArray, right: HostArray, scale: Any, dtype: DType) -> HostArray:
    if dtypes.kind(dtype) not in "fc":
        return np.asarray(got != right)
    fine = (got == right) | (np.isnan(got) & np.isnan(right))
    if case.slack:
        stored = ml_dtypes.finfo(dtype)
        working = stored if case.invariants else ml_dtypes.finfo(dtypes.widened(dtype))
        allowed = float(stored.eps) * abs(right) + float(stored.smallest_subnormal)
        allowed += case.slack * float(working.eps) * (abs(right) + scale)
        allowed += float(ml_dtypes.finfo(dtypes.widened(dtype)).smallest_normal)
        fine |= np.isfinite(right) & (abs(got - right) <= allowed)
    if case.signed_zeros and dtypes.kind(dtype) == "f":
        fine &= (right != 0) | (np.signbit(got) == np.signbit(right))
    return np.asarray(~fine)
