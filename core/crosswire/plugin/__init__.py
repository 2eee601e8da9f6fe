"""The contract between Crosswire and its plugins."""

from crosswire.plugin.backend import Backend, HostArray
from crosswire.plugin.call import Answer, Call, Convert, Handle, Kernel, Op, Unsupported
from crosswire.plugin.custom import define_op
from crosswire.plugin.device import Device, DeviceInfo, Memory
from crosswire.plugin.dtypes import DType
from crosswire.plugin.hooks import hookimpl
from crosswire.plugin.library import library_kernel
from crosswire.plugin.numpy_backend import NumpyBackend
from crosswire.plugin.program import Program, Step
from crosswire.plugin.spec import Shape, Spec

__all__ = [
    "Answer",
    "Backend",
    "Call",
    "Convert",
    "DType",
    "Device",
    "DeviceInfo",
    "Handle",
    "HostArray",
    "Kernel",
    "Memory",
    "NumpyBackend",
    "Op",
    "Program",
    "Shape",
    "Spec",
    "Step",
    "Unsupported",
    "define_op",
    "hookimpl",
    "library_kernel",
]
