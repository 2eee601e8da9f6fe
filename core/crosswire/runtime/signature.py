"""From the operands of a call to a checked `Call`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from crosswire.errors import DeviceMismatchError
from crosswire.plugin import Call, Device, DType, Op, Spec, dtypes
from crosswire.plugin.pool import out_of_memory


def typed_call(op: Op, operands: Sequence[Any], params: Mapping[str, Any]) -> Call:
    """Apply the op's rule. A call without arrays names its device by the parameter ``device``."""
    params = dict(params)
    device = _device_of(op, operands, params)
    call = op.rule(op, device, *[_spec_of(op, x, device) for x in operands], **params)
    for spec in call.outputs:
        device.require(spec.dtype)
        if spec.nbytes > sys.maxsize:  # Kernels count in 64 bits.
            raise out_of_memory(device, spec.nbytes)
    return call


def _device_of(op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Device:
    """The one device of a call. It takes ``device`` out of the parameters."""
    found: list[Device] = [
        x._spec.device for x in operands if hasattr(x, "_spec") and not x._spec.scalar
    ]
    if "out" in params:
        found.append(params["out"].device)
    if "device" in params:
        found.append(params.pop("device"))
    if not found:
        raise _not_an_operand(op, operands[0])
    device = found[0]
    for other in found:
        if other is not device:
            raise DeviceMismatchError(
                f"{op} got arrays of {device} and of {other}: move one with "
                f".to_device('{device}'), or let jit(devices=...) place the work"
            )
    return device


def _spec_of(op: Op, operand: Any, device: Device) -> Spec:
    spec: Spec | None = getattr(operand, "_spec", None)
    if spec is not None and not spec.scalar:
        return spec
    if spec is None and not isinstance(operand, int | float | complex | np.generic):
        raise _not_an_operand(op, operand)
    given = spec.dtype if spec else getattr(operand, "dtype", None)
    if given is None:
        given = next(t for t in (bool, int, float, complex) if isinstance(operand, t))
    return Spec(device, default_dtype(device, dtypes.kind(dtypes.as_dtype(given))), (), None, True)


def default_dtype(device: Device, kind: str) -> DType:
    """The dtype that Python's numbers of this kind get on a device."""
    if kind == "c":
        return dtypes.promote(device.default_float, dtypes.complex64)
    return {"b": dtypes.bool_, "f": device.default_float}.get(kind, dtypes.int64)


def _not_an_operand(op: Op, operand: Any) -> TypeError:
    kind = type(operand)
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    return TypeError(f"{op} needs a Crosswire array, not {name}: make one with asarray()")
