"""The C-like languages that kernels are written in, each as a table."""

from crosswire.lang.dialects.cuda_cpp import cuda
from crosswire.lang.dialects.dialect import Dialect
from crosswire.lang.dialects.opencl_c import opencl

__all__ = ["Dialect", "cuda", "opencl"]
