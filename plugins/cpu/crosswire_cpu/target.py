"""The processor that kernels are compiled for.

Numba's own variables, ``NUMBA_CPU_NAME`` and ``NUMBA_CPU_FEATURES``, name an older one.
"""

import os

import llvmlite.binding as llvm

from crosswire.plugin import DType, dtypes

TRIPLE: str = llvm.get_process_triple()
NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES: str = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if NAME == "generic" else llvm.get_host_cpu_features().flatten()
)
X86 = TRIPLE.startswith("x86_64")
ARM = TRIPLE.startswith(("aarch64", "arm64"))


def has(feature: str) -> bool:
    """Whether the processor has a feature, by LLVM's name for it: ``avx512vnni``, say."""
    return f"+{feature}" in FEATURES.split(",")


VECTOR_BYTES = 64 if has("avx512bw") else 32 if has("avx2") else 16


def lanes(dtype: DType) -> int:
    """How many values of a dtype one register holds. The 16-bit floats are held as float32."""
    return VECTOR_BYTES // dtypes.widened(dtype).itemsize
