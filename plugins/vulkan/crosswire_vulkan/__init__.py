"""Crosswire on any GPU with a Vulkan driver. It has no kernel of its own."""

from crosswire.plugin import Backend, hookimpl


@hookimpl
def crosswire_backend() -> Backend:
    from crosswire_vulkan.backend import VulkanBackend

    return VulkanBackend()
