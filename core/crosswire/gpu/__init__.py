"""The kernels that every GPU shares, and the backend that gives them to a bare driver."""

from crosswire.gpu.backend import GpuBackend
from crosswire.gpu.launching import Operand, kernel, launch, operands
from crosswire.gpu.limits import Limits, limits
from crosswire.gpu.memory import Region
from crosswire.lang import dialects
from crosswire.lang.dialects import Dialect
from crosswire.lang.render import Source

__all__ = [
    "Dialect",
    "GpuBackend",
    "Limits",
    "Operand",
    "Region",
    "Source",
    "dialects",
    "kernel",
    "launch",
    "limits",
    "operands",
]
