"""Keeps Intel's OpenCL runtime for the CPU, release 2026.2, from compiling wrong code.

That release has a pass that moves chains of scalar integer operations into vector registers. To
set a register to all ones, as for -1, the pass compares the register with itself. But with AVX-512
it picks the form of that instruction that writes a mask register, so the kernel goes on with a
stale value, or dies of an illegal instruction.

`start` turns the pass off for the whole process, and so for a library's kernels too. That comes too
late if other code has already used the runtime, so `is_miscompiled` also looks at each binary.
"""

import os
import re
from collections.abc import Callable

from crosswire.errors import UnsupportedError
from crosswire.plugin import Device

VARIABLE, OPTION = "CL_CONFIG_LLVM_OPTIONS", "-disable-x86-scalar-to-vector"

_HAS_THE_PASS = re.compile(r"2026\.22\.1\d\.")
"""The driver's versions in 2026.2. One that does not know the option ends the process."""
_CODE_SECTION = b".ocl.obj"
"""The runtime's binaries have a section of this name."""
_VECTOR_COMPARISON = re.compile(rb"\x62(.)(.)([\x00\x08\x20\x28])[\x76\x29]([\xc0-\xff])", re.S)
"""The three bytes of an EVEX prefix, ``vpcmpeqd`` or ``vpcmpeqq`` without a mask, and ModRM."""


def start(driver_version: str, create_context: Callable[[], object]) -> None:
    """Call this for each OpenCL device as soon as it is found. Other drivers are left alone.

    The runtime reads its options once, with the process's first context. The variable is set for
    no longer than that, since another release may be loaded here or in a child process.
    """
    if not _HAS_THE_PASS.match(driver_version):
        return
    before = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = f"{before or ''} {OPTION}".strip()
    try:
        create_context()
    finally:
        if before is None:
            del os.environ[VARIABLE]
        else:
            os.environ[VARIABLE] = before


def is_miscompiled(binary: bytes) -> bool:
    """Whether it is this runtime's, and compares a vector register with itself into a mask."""
    if _CODE_SECTION not in binary:
        return False
    return any(_has_one_register(*match[0][1:]) for match in _VECTOR_COMPARISON.finditer(binary))


def check(binary: bytes, device: Device, name: str) -> None:
    """Raise `UnsupportedError` for a kernel that must not run."""
    if is_miscompiled(binary):
        raise UnsupportedError(
            f"on {device}, Intel's OpenCL runtime ({device.info.driver}) compiled the kernel "
            f"{name} wrongly. Crosswire prevents that in release 2026.2, if it is the first to use "
            "the runtime: call cw.device() for this device before other code uses dpnp, dpctl or "
            "PyOpenCL. Otherwise set CL_CONFIG_CPU_TARGET_ARCH=core-avx2, which is slower"
        )


def _has_one_register(p0: int, p1: int, p2: int, opcode: int, modrm: int) -> bool:
    """The prefix holds the high bits of the three registers' numbers, inverted."""
    target = modrm >> 3 & 7 | ~p0 >> 4 & 8 | ~p0 & 16
    left = ~p1 >> 3 & 15 | ~p2 << 1 & 16
    right = modrm & 7 | ~p0 >> 2 & 24
    opcode_map = 1 if opcode == 0x76 else 2
    return target == left == right and p0 & 15 == opcode_map and p1 & 7 == 5
