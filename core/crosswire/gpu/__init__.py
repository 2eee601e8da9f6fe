"""The kernels that every GPU shares, and the backend that gives them to a bare driver."""

from crosswire.gpu.backend import GpuBackend
from crosswire.gpu.launching import Operand, kernel, launch, operands
from crosswire.gpu.limits import Limits, limits, shortfall
from crosswire.gpu.memory import Region
from crosswire.gpu.replay import Dispatch
from crosswire.lang import dialects
from crosswire.lang.dialects import Dialect
from crosswire.lang.render import Language, Source

__all__ = [
    "Dialect",
    "Dispatch",
    "GpuBackend",
    "Language",
    "Limits",
    "Operand",
    "Region",
    "Source",
    "dialects",
    "kernel",
    "launch",
    "limits",
    "operands",
    "shortfall",
]
