"""``scipy.special`` on every device, for real arguments."""

from crosswire.scipy.namespaces import functions_of, missing_from
from crosswire.scipy.special import logarithms, ufuncs

_TABLE = ufuncs.FUNCTIONS | logarithms.FUNCTIONS
globals().update(_functions := functions_of("special", _TABLE, kernels=ufuncs.KERNELS))
__all__ = [*_functions]
__getattr__ = missing_from("special")
