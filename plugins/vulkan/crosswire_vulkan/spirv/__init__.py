"""Writes a kernel's IR as SPIR-V assembly, and assembles that."""

from crosswire_vulkan.spirv.assembly import assemble
from crosswire_vulkan.spirv.language import Spirv
from crosswire_vulkan.spirv.module import Abilities

__all__ = ["Abilities", "Spirv", "assemble"]
