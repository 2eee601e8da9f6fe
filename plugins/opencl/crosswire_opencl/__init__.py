"""Crosswire on any GPU with an OpenCL driver, through PyOpenCL. It has no kernel of its own."""

from crosswire.plugin import Backend, hookimpl


@hookimpl
def crosswire_backend() -> Backend:
    from crosswire_opencl.backend import OpenclBackend

    return OpenclBackend()
