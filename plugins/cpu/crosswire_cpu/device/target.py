"""The processor that kernels are compiled for: this one, or less of it, by ``CROSSWIRE_CPU``."""

import llvmlite.binding as llvm
import numpy as np

from crosswire import settings
from crosswire.plugin import DType, dtypes
from crosswire.plugin.abilities import Processor

_HOST = llvm.get_host_cpu_features()
# LLVM does not look for Arm's dot products of bytes, and NumPy does.
_SIMD = np.show_config("dicts").get("SIMD Extensions", {})
if "ASIMDDP" in (*_SIMD.get("baseline", ()), *_SIMD.get("found", ())):
    _HOST["dotprod"] = True
_LEVELS = {
    "native": (llvm.get_host_cpu_name(), _HOST.flatten()),
    **({"avx2": ("haswell", "+avx2,+fma,+f16c")} if _HOST.get("avx2") else {}),
    "baseline": ("generic", ""),
}

TRIPLE: str = llvm.get_process_triple()
NAME, FEATURES = _LEVELS[settings.choice("CPU", list(_LEVELS), "native")]
X86 = TRIPLE.startswith("x86_64")
ARM = TRIPLE.startswith(("aarch64", "arm64"))


def has(feature: str) -> bool:
    """Whether the processor has a feature, by LLVM's name for it: ``avx512vnni``, say."""
    return f"+{feature}" in FEATURES.split(",")


VECTOR_BYTES = 64 if has("avx512bw") else 32 if has("avx2") else 16
VECTOR_NS = 0.2
"""For one multiply-add of vectors."""
_CALLED = "pow tan asin acos atan atan2 sinh cosh asinh acosh atanh log2 log10"
NOMINAL_CORES = 8
"""Loop programs are scheduled for so many cores, so that their bits are the same on any number."""
PROCESSOR = Processor(
    lanes=VECTOR_BYTES // 4,
    group=VECTOR_BYTES // 4,
    items=NOMINAL_CORES * VECTOR_BYTES // 4,
    operations_per_us=NOMINAL_CORES * VECTOR_BYTES // 4 * 6000,
    bytes_per_us=NOMINAL_CORES * 18_000,
    launch_us=0.3,
    float64_cost=2,
    in_vectors=True,
    has_fma=ARM or has("fma"),
    called=frozenset(_CALLED.split()),
    complex_cost=NOMINAL_CORES / 2,  # NumPy runs those, on one core.
)


def lanes(dtype: DType) -> int:
    """How many values of a dtype one register holds. The 16-bit floats are held as float32."""
    return VECTOR_BYTES // dtypes.widened(dtype).itemsize
