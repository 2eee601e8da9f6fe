"""``scipy.ndimage`` on every device: filters, morphology, interpolation and measurements."""

from crosswire.scipy.namespaces import functions_of, missing_from
from crosswire.scipy.ndimage import (
    distances,
    interpolation,
    labelling,
    linear,
    measurements,
    morphology,
    ranks,
)

_TOPICS = distances, interpolation, labelling, linear, measurements, morphology, ranks
_TABLE = {name: ours for topic in _TOPICS for name, ours in topic.FUNCTIONS.items()}
_functions = functions_of(
    "ndimage",
    _TABLE,
    impure=("generic_laplace", "generic_gradient_magnitude"),
    kernels=[n for n in _TABLE if n not in measurements.FUNCTIONS and not n.endswith("_structure")],
)
globals().update(_functions)
__all__ = [*_functions]
__getattr__ = missing_from("ndimage")
