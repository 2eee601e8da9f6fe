"""``numpy.linalg`` on every device."""

from numpy.linalg import LinAlgError

from crosswire.numpy.namespaces import functions_of, missing_from

globals().update(_functions := functions_of("numpy.linalg"))
__all__ = ["LinAlgError", *_functions]
__getattr__ = missing_from("numpy.linalg")
