"""NumPy on every device: ``import crosswire.numpy as np``.

The functions have NumPy's names, arguments, defaults, promotion and errors, and their arrays are
`crosswire.Array`. NumPy's own functions, called on an `Array`, run the same code.

>>> import crosswire.numpy as np
>>> print(np.median(np.pad([[1, 9], [4, 2]], 1, "edge"), axis=0))
[2.5 2.5 5.5 5.5]
"""

from importlib import import_module
from typing import Any

import numpy as _numpy

from crosswire.numpy import fft, lib, linalg, ufuncs
from crosswire.numpy.grids import c_, mgrid, ogrid, r_
from crosswire.numpy.methods import flatiter
from crosswire.numpy.namespaces import functions_of, missing_from
from crosswire.numpy.ufuncs import ufunc
from crosswire.numpy.vectorizing import vectorize
from crosswire.runtime.array import Array
from crosswire.schedule.static.data import trust

_SHARED = """
    e euler_gamma inf nan newaxis pi little_endian True_ False_ ScalarType sctypeDict typecodes
    dtype dtypes finfo iinfo exceptions __version__
    broadcast_shapes isdtype issubdtype iterable mintypecode promote_types typename
    base_repr binary_repr index_exp s_ ndindex poly1d
    errstate geterr seterr geterrcall seterrcall getbufsize setbufsize
    get_printoptions set_printoptions printoptions info show_config show_runtime
"""
"""NumPy's own, as they hold no array. So are its scalar types."""


class _IsArray(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Array)

    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is cls or issubclass(kind, Array)

    def __getattr__(cls, name: str) -> Any:
        return getattr(Array, name)


class ndarray(metaclass=_IsArray):
    """`crosswire.Array`, for ``isinstance`` and annotations. Calling it gives an unset array."""

    __class_getitem__ = classmethod(lambda cls, parameters: cls)

    def __init_subclass__(cls) -> None:
        raise TypeError("a Crosswire array has no subclasses: hold one in an attribute")

    def __new__(cls, shape: Any, dtype: Any = None, *, order: Any = "C") -> Any:
        return _names["empty"](shape, dtype, order)


_names: dict[str, Any] = functions_of("numpy")
for _name, _value in vars(_numpy).items():
    if isinstance(_value, _numpy.ufunc) and _value in ufuncs.UFUNCS:
        _names[_name] = _ours = ufuncs.UFUNCS[_value]
        trust([_ours, _ours.reduce, _ours.accumulate, _ours.reduceat, _ours.outer, _ours.at])
    elif isinstance(_value, type) and issubclass(_value, _numpy.generic):
        _names[_name] = _value
_names |= {name: getattr(_numpy, name) for name in _SHARED.split()}
globals().update(_names)
trust([ndarray, mgrid, ogrid, r_, c_])

__all__ = ["c_", "fft", "flatiter", "lib", "linalg", "mgrid", "ndarray", "ogrid", "r_", "random"]
__all__ += ["ufunc", "vectorize"]
__all__.extend(name for name in _names if not name.startswith("_"))
_missing = missing_from("numpy")
_LAZY = {"random": "crosswire.numpy.random", "testing": "numpy.testing", "typing": "numpy.typing"}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return import_module(_LAZY[name])
    return _missing(name)
