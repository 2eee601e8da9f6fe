"""The part of ``numpy.lib`` that works on arrays."""

from numpy.lib import NumpyVersion

from crosswire.numpy.lib import stride_tricks
from crosswire.numpy.namespaces import missing_from

__all__ = ["NumpyVersion", "stride_tricks"]
__getattr__ = missing_from("numpy.lib")
