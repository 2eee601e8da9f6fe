"""``scipy.spatial``, of which there is only `distance`."""

from crosswire.scipy.namespaces import missing_from
from crosswire.scipy.spatial import distance

__all__ = ["distance"]
__getattr__ = missing_from("spatial")
