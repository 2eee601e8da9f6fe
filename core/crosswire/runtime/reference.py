"""The built-in backend: NumPy in float64, rounded once. It is the oracle and the host fallback."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from crosswire.plugin import Answer, Call, Device, DeviceInfo, DType, Kernel, NumpyBackend, dtypes


class ReferenceBackend(NumpyBackend):
    name = "reference"

    def devices(self) -> Sequence[DeviceInfo]:
        return [DeviceInfo("NumPy in float64", "Crosswire", driver=f"NumPy {np.__version__}")]

    def kernel(self, call: Call) -> Answer:
        if call.op.family != "kernel":
            return None
        from crosswire.lang.loops import interpreter

        return Kernel(partial(interpreter.run, call.op.body), "in Python")

    def working_dtype(self, dtype: DType) -> DType:
        return dtypes.promote(dtype, dtypes.float64) if dtypes.kind(dtype) in "fc" else dtype


_BACKEND = ReferenceBackend()
REFERENCE = Device(_BACKEND, 0, _BACKEND.devices()[0])
