"""``numpy.random`` on every device. The distributions are NumPy's, and the stream Crosswire's."""

from numpy.random import SeedSequence

from crosswire.numpy.namespaces import missing_from
from crosswire.numpy.random.generator import Generator, default_rng
from crosswire.numpy.random.legacy import RandomState
from crosswire.runtime.dispatch import EAGER

with EAGER.installed():  # A generator that is made under `jit` would restart at each replay.
    _shared = RandomState()
_functions = {name: getattr(_shared, name) for name in dir(_shared) if not name.startswith("_")}
globals().update(_functions)
__all__ = ["Generator", "RandomState", "SeedSequence", "default_rng"]
__all__.extend(_functions)
__getattr__ = missing_from("numpy.random")
