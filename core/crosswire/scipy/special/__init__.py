"""``scipy.special`` on every device, for real arguments."""

from crosswire.scipy.namespaces import functions_of, missing_from
from crosswire.scipy.special import logarithms, ufuncs

globals().update(_functions := functions_of("special", ufuncs.FUNCTIONS | logarithms.FUNCTIONS))
__all__ = [*_functions]
__getattr__ = missing_from("special")
