"""The protocols through which other libraries use an `Array`."""

from functools import partial

from crosswire.interop import exporting, numpy_hooks, pickling
from crosswire.interop.flags import Flags
from crosswire.plugin.exchange import INTERFACES
from crosswire.runtime.array import Array

_PROTOCOLS = {
    "__array__": exporting.as_numpy,
    "__dlpack__": exporting.dlpack,
    "__dlpack_device__": exporting.dlpack_device,
    "__dask_tokenize__": exporting.token,
    "to_numpy": exporting.on_request,
    "flags": property(Flags),
    # Above NumPy's arrays and below Dask's, which joins chunks by the function of the highest.
    "__array_priority__": 10,
    **{name: property(partial(exporting.interface, name=name)) for name in INTERFACES},
}


def bind() -> None:
    """Give `Array` these protocols, and the methods that NumPy's arrays have."""
    for name, member in (_PROTOCOLS | numpy_hooks.stand_ins()).items():
        setattr(Array, name, member)
    pickling.bind()
