"""``numpy.lib.stride_tricks`` on every device. A view whose elements overlap is read-only."""

from crosswire.numpy.namespaces import functions_of, missing_from

globals().update(_functions := functions_of("numpy.lib.stride_tricks"))
__all__ = [*_functions]
__getattr__ = missing_from("numpy.lib.stride_tricks")
