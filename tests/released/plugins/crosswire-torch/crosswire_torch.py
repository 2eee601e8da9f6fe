"""A whole backend over PyTorch: whatever GPUs it was built for, and its CPU device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as xp

from crosswire.errors import OutOfMemoryError
from crosswire.plugin import Backend, Call, Device, DeviceInfo, HostArray, Spec, dtypes, hookimpl

# PyTorch stores and casts these, but has almost no arithmetic on them.
STORED_ONLY = {dtypes.uint16, dtypes.uint32, dtypes.uint64}
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
# For each op, the kinds of dtype on which PyTorch raises or differs from the standard.
WRONG = {"floor_divide": "iu", "remainder": "iuf", "searchsorted": "f"}
WRONG |= dict.fromkeys(["abs", "argmax", "argmin", "ceil", "clip", "floor", "trunc"], "b")


@hookimpl
def crosswire_backend() -> Backend:
    return TorchBackend()


def _found() -> Iterator[tuple[torch.device, DeviceInfo]]:
    for kind, vendor in (("cuda", "AMD" if torch.version.hip else "NVIDIA"), ("xpu", "Intel")):
        module = getattr(torch, kind)
        for index in range(module.device_count()):
            card = module.get_device_properties(index)
            # By its UUID, a card that a native plugin has too is listed once, under that plugin.
            info = DeviceInfo(card.name, vendor, "gpu", str(card.uuid), card.total_memory)
            yield torch.device(kind, index), info
    if torch.backends.mps.is_available():
        single = tuple(d for d in dtypes.ALL if d not in (dtypes.float64, dtypes.complex128))
        yield torch.device("mps"), DeviceInfo("Metal", "Apple", "gpu", dtypes=single)
    yield torch.device("cpu"), DeviceInfo("PyTorch's CPU device")


class TorchBackend(Backend):
    name = "torch"
    namespace = xp

    def devices(self) -> Sequence[DeviceInfo]:
        self.places, infos = zip(*_found(), strict=True)
        return [replace(info, driver=f"PyTorch {torch.__version__}") for info in infos]

    def from_numpy(self, host: HostArray, device: Device) -> torch.Tensor:
        # NumPy's bfloat16 is unknown to PyTorch, so it travels as integers.
        bits = host.view(np.int16) if host.dtype == dtypes.bfloat16 else host
        tensor = torch.tensor(bits, device=self.places[device.index])
        return tensor.view(self.library_dtype(host.dtype))

    def to_numpy(self, array: torch.Tensor) -> HostArray:
        if array.dtype == torch.bfloat16:
            return array.view(torch.int16).numpy(force=True).view(dtypes.bfloat16)
        return array.numpy(force=True)

    def synchronize(self, device: Device) -> None:
        if device.info.kind == "gpu":
            torch.accelerator.synchronize(self.places[device.index])

    def declines(self, call: Call) -> str | None:
        used = {spec.dtype for spec in (*call.inputs, *call.outputs)}
        if used & STORED_ONLY and call.op.name != "astype" and call.op.family != "sparse":
            return "PyTorch does not compute with unsigned integers of over 8 bits"
        if any(dtypes.kind(spec.dtype) in WRONG.get(call.op.name, "") for spec in call.inputs):
            return f"PyTorch's {call.op.name} differs from the standard's on this dtype"
        if call.device.info.kind == "gpu":
            if call.op.name == "matmul" and call.outputs[0].dtype.kind in "iu":
                return "PyTorch has no integer products on a GPU"
            if call.op.name in ("eigh", "eigvalsh") and prod(call.inputs[0].shape[:-2]) >= 2**16:
                return "cuSOLVER fails on huge batches"
            if call.op.name in ("eig", "eigvals") and not call.inputs[0].contiguous:
                return "PyTorch's eig overwrites a column-major input on a GPU"
            if call.op.name == "hypot" and call.outputs[0].dtype == dtypes.float64:
                return "CUDA's hypot overflows at the largest float64"
        return None

    def bind(self, function: Callable[..., Any], device: Device) -> Callable[..., Any]:
        def bound(*args: Any) -> Any:
            try:
                return function(*args)
            except torch.OutOfMemoryError as error:
                raise OutOfMemoryError(f"{device}: {error}") from None

        return bound

    # The rest saves copies, or fills a gap in PyTorch.

    def strided(self, flat: torch.Tensor, spec: Spec, offset: int) -> torch.Tensor | None:
        if min(spec.strides, default=0) < 0:
            return None  # PyTorch has no such view, so Crosswire gathers and scatters.
        return flat.as_strided(spec.shape, spec.strides, int(flat.storage_offset()) + offset)

    def set_items(self, array: torch.Tensor, key: Any, values: torch.Tensor) -> torch.Tensor:
        signed = SIGNED.get(array.dtype, array.dtype)
        array.view(signed)[key] = values.view(signed)
        return array

    def join_complex(self, real: torch.Tensor, imag: torch.Tensor, dtype: Any) -> torch.Tensor:
        return torch.complex(real, imag)

    def shares_memory(self, a: torch.Tensor, b: torch.Tensor) -> bool:
        return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()

    def adopt(self, value: torch.Tensor, spec: Spec) -> Any:
        return super().adopt(value.resolve_conj().contiguous(), spec)
