"""``numpy.fft`` on every device."""

from crosswire.numpy.namespaces import functions_of, missing_from

globals().update(_functions := functions_of("numpy.fft"))
__all__ = [*_functions]
__getattr__ = missing_from("numpy.fft")
