"""``scipy.spatial.distance.cdist`` on every device."""

from crosswire.scipy.namespaces import functions_of, missing_from
from crosswire.scipy.spatial import metrics

cdist = functions_of("spatial.distance", {"cdist": metrics.cdist}, kernels=["cdist"])["cdist"]

__all__ = ["cdist"]
__getattr__ = missing_from("spatial.distance")
