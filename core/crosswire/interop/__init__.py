"""The protocols through which other libraries use an `Array`."""

import copyreg
from functools import partial

from crosswire.interop import exporting, numpy_methods, numpy_protocols
from crosswire.plugin import Device
from crosswire.plugin.exchange import INTERFACES
from crosswire.runtime import selection
from crosswire.runtime.array import Array

_PROTOCOLS = {
    "__array__": exporting.as_numpy,
    "__dlpack__": exporting.dlpack,
    "__dlpack_device__": exporting.dlpack_device,
    "__reduce__": exporting.pickled,
    "__dask_tokenize__": exporting.token,
    "flags": property(exporting.flags_of),
    "__array_ufunc__": numpy_protocols.array_ufunc,
    "__array_function__": numpy_protocols.array_function,
    # Above NumPy's arrays and below Dask's, which joins chunks by the function of the highest.
    "__array_priority__": 10,
    **{name: property(partial(exporting.interface, name=name)) for name in INTERFACES},
}


def bind() -> None:
    """Give `Array` these protocols, and the methods that NumPy's arrays have."""
    for name, member in (_PROTOCOLS | numpy_methods.METHODS).items():
        setattr(Array, name, member)
    copyreg.pickle(Device, lambda device: (selection.device, (str(device),)))
